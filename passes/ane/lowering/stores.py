"""A task can transpose or interleave its own result, which saves the copy that would do it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from npu.passes.ane.lowering.limits import fits
from npu.passes.ane.lowering.steps import Activation, Engine, Planar, TaskSpec, TaskView
from npu.passes.ane.lowering.views import PitchedBuffer, Role


def fuse_stores(steps: Sequence[TaskSpec], capacity: int) -> list[TaskSpec]:
    """Only where one step writes a buffer, and the copy alone reads it."""
    uses = Counter(view.buffer for step in steps for view in step.views)
    fused: list[TaskSpec] = []
    writers: dict[PitchedBuffer, int] = {}
    for step in steps:
        between = step.source.buffer
        if between.role is Role.INTERMEDIATE and uses[between] == 2 and between in writers:
            producer = fused[writers[between]]
            joined = replace(producer, result=step.result, transposes=step.transposes)
            if _can_store(producer, step) and fits(joined, capacity):
                fused[writers[between]] = joined
                continue
        writers[step.result.buffer] = len(fused)
        fused.append(step)
    return fused


def _can_store(producer: TaskSpec, copy: TaskSpec) -> bool:
    """Apple transposes the results of convolutions with one row, and interleaves those of the planar engine."""
    is_plain = copy.activation == Activation() and copy.planar == Planar() and copy.second is None
    if not is_plain or _elements(producer.result) != _elements(copy.source):
        return False
    if copy.engine is Engine.BYPASS and copy.transposes:
        return producer.engine is Engine.CONVOLUTION and not producer.transposes and _is_matrix_product(producer)
    return producer.engine is Engine.PLANAR and copy.result.interleave > 1


def _is_matrix_product(step: TaskSpec) -> bool:
    filters = step.filters
    is_pointwise = filters is None or (filters.groups, filters.stride, *step.kernel_size) == (1, 1, 1, 1)
    return is_pointwise and step.result.height == 1


def _elements(view: TaskView) -> TaskView:
    """Equal for views of the same elements in the same order."""
    return view._replace(plane=view.plane * (view.channels > 1), row=view.row * (view.height > 1))
