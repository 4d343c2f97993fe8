"""Strided views of any rank, cut down to the three axes of a task: merged where they can be, and else looped over."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from npu.passes.ane.lowering.steps import TaskView
from npu.passes.ane.lowering.views import PitchedView, pitch


class Run(NamedTuple):
    """One axis, or several that follow each other without a gap in every view."""

    size: int
    strides: tuple[int, ...]
    """In each view; 0 where it repeats."""


def run_of(views: Sequence[PitchedView], axis: int | None) -> Run:
    if axis is None:
        return Run(1, (0,) * len(views))
    return Run(views[0].shape[axis], tuple(view.strides[axis] for view in views))


def merged(views: Sequence[PitchedView], axes: Sequence[int]) -> list[Run]:
    """The fewest runs that cover these axes, longest first."""
    runs: list[Run] = []
    singles = [run_of(views, axis) for axis in axes if views[0].shape[axis] > 1]
    for run in sorted(singles, key=lambda run: run.strides):
        if runs and run.strides == tuple(stride * runs[-1].size for stride in runs[-1].strides):
            runs[-1] = Run(runs[-1].size * run.size, runs[-1].strides)
        else:
            runs.append(run)
    return sorted(runs, key=lambda run: -run.size)


def looped(views: Sequence[PitchedView], runs: Sequence[Run]) -> Iterator[list[PitchedView]]:
    """The views, moved to each position of the runs that one task cannot cover."""
    for position in product(*(range(run.size) for run in runs)):
        shifts = [
            sum(index * run.strides[i] for index, run in zip(position, runs, strict=True)) for i in range(len(views))
        ]
        yield [view._replace(offset=view.offset + shift) for view, shift in zip(views, shifts, strict=True)]


def task_view(view: PitchedView, channels: tuple[int, int], rows: tuple[int, int], width: int) -> TaskView:
    """`channels` and `rows` are a size and a stride. A stride of 0 means one of them, with Apple's usual stride."""
    height, row = rows if rows[1] else (1, pitch(width))
    count, plane = channels if channels[1] else (1, height * row)
    return TaskView(view.buffer, view.offset, count, height, width, plane, row)


def as_matrix(view: TaskView) -> TaskView:
    """Where the rows of a matrix are the channels, Apple gives the one row of each the stride of the whole matrix."""
    return view._replace(row=view.channels * view.plane) if view.height == 1 else view


def along(run: Run, index: int) -> tuple[int, int]:
    return run.size, run.strides[index]


def aligned_task_views(views: Sequence[PitchedView]) -> Iterator[list[TaskView]]:
    """For views that share the lane of the first, and its shape but for axes along which they repeat."""
    first = views[0]
    channels, rows, others = _choose_axes(views, [axis for axis in range(len(first.shape)) if axis != first.lane])
    lane = run_of(views, first.lane)
    for moved in looped(views, others):
        widths = [lane.size if stride else 1 for stride in lane.strides]
        yield [task_view(view, along(channels, i), along(rows, i), widths[i]) for i, view in enumerate(moved)]


def _choose_axes(views: Sequence[PitchedView], axes: Sequence[int]) -> tuple[Run, Run, list[Run]]:
    shape, none = views[0].shape, run_of(views, None)
    axes = [axis for axis in axes if shape[axis] > 1]
    if all(view.shape == shape for view in views) and len(axes) <= 2:
        # Apple keeps the model's own axes, and the last but one is the height.
        runs = [run_of(views, axis) for axis in axes]
        channels, rows, *_ = [none, *runs] if axes == [len(shape) - 2] else [*runs, none, none]
        return channels, rows, []
    runs = merged(views, axes)
    # A source is known to repeat along the channels alone, or along all else.
    lane_repeats = 0 in run_of(views, views[0].lane).strides
    two = sorted(runs[:2], key=lambda run: (0 in run.strides) == lane_repeats)
    if len(two) == 1 and (0 in two[0].strides) == lane_repeats:
        two = [none, *two]
    channels, rows, *_ = [*two, none, none]
    return channels, rows, runs[2:]
