"""Decides which intermediate buffers stay in L2, and gives addresses there and in scratch, by the shared solvers.

A task can read and write DRAM itself, so a buffer that the planner would spill simply lives in DRAM. Its readers
then need windows in L2, which changes the problem; the planner is asked again until it spills nothing.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from npu.dialects.ane.image import ELEMENT_BYTES, L2_ALIGNMENT
from npu.dialects.errors import NpuError
from npu.dialects.sizes import round_up
from npu.passes.ane.lowering.steps import TaskSpec, TaskView
from npu.passes.ane.lowering.tiling import GRANULE, window_bytes
from npu.passes.ane.lowering.views import PitchedBuffer, Role, pitch
from npu.passes.solvers.packing.blocks import Block, pack
from npu.passes.solvers.packing.lifetimes import lifetimes
from npu.passes.solvers.placement import plan as planning
from npu.passes.solvers.placement.addresses import assign_addresses
from npu.passes.solvers.placement.planner import place

_MAX_SCRATCH_BYTES = 1 << 31


@dataclass
class Placement:
    l2: dict[PitchedBuffer, int]
    windows: list[int]
    """Where each step's windows start in L2."""
    window_sizes: list[int]
    scratch: dict[PitchedBuffer, int]
    scratch_bytes: int
    peak_bytes: int
    rounds: int


def root(view: TaskView) -> PitchedBuffer:
    return view.buffer.located()[0]


def in_l2(buffer: PitchedBuffer, dram_bytes: int) -> int:
    """An offset or a stride in L2, where rows are padded to 16 bytes and not to 64."""
    rows, rest = divmod(dram_bytes, pitch(buffer.width))
    return rows * round_up(buffer.width * ELEMENT_BYTES, L2_ALIGNMENT) + rest


def l2_size(buffer: PitchedBuffer) -> int:
    return round_up(in_l2(buffer, buffer.nbytes), GRANULE)


def place_buffers(steps: Sequence[TaskSpec], capacity: int, effort: int) -> Placement:
    kernels = {root(step.kernel) for step in steps if step.kernel}
    written = dict.fromkeys(root(step.result) for step in steps)
    kept = {x: None for x in written if x.role is Role.INTERMEDIATE and x not in kernels and l2_size(x) < capacity}
    rounds = 0
    while True:
        _make_steps_fit(steps, kept, capacity)
        buffers, rounds = list(kept), rounds + 1
        plan = place(_problem(steps, buffers, capacity), effort, addresses=False)
        leaving = [spill.buffer for spill in plan.spills]
        leaving = leaving or _give_addresses(plan, effort)
        if not leaving:
            break
        for index in leaving:
            kept.pop(buffers[index], None)
    offsets = {live_range.buffer: live_range.offset or 0 for live_range in plan.live_ranges}
    peak = max(offset + plan.problem.buffers[index].size for index, offset in offsets.items())
    windows = [offsets.get(len(buffers) + index, 0) for index in range(len(steps))]
    l2 = {buffer: offsets[index] for index, buffer in enumerate(buffers)}
    scratch = _pack_scratch(steps, [x for x in written if x.role is Role.INTERMEDIATE and x not in kept])
    size = max((offset + buffer.nbytes for buffer, offset in scratch.items()), default=0)
    return Placement(l2, windows, [_windows(step, kept) for step in steps], scratch, size, peak, rounds)


def _give_addresses(plan: planning.PlacementPlan, effort: int) -> list[int]:
    """Gives the buffers that would have to move. Packing is tried first, as it keeps to low addresses."""
    problem = plan.problem
    blocks = [
        Block(live_range.first, live_range.last + 1, problem.buffers[live_range.buffer].size)
        for live_range in plan.live_ranges
    ]
    if (offsets := pack(blocks, problem.capacity, budget=0).offsets) is None:
        assign_addresses(plan, effort)
    for live_range, offset in zip(plan.live_ranges, offsets or (), strict=False):
        live_range.offset = offset
    return [move.buffer for move in plan.moves]


def _windows(step: TaskSpec, kept: Container[PitchedBuffer]) -> int:
    return window_bytes(step, [root(x) not in kept for x in step.sources], root(step.result) not in kept)


def _make_steps_fit(steps: Sequence[TaskSpec], kept: dict[PitchedBuffer, None], capacity: int) -> None:
    """Tiling has made sure that a step fits once all of its operands are in DRAM."""
    while crowded := list(_crowding(steps, kept, capacity)):
        for buffer in crowded:
            kept.pop(buffer, None)


def _crowding(steps: Sequence[TaskSpec], kept: dict[PitchedBuffer, None], capacity: int) -> Iterator[PitchedBuffer]:
    for step in steps:
        touched = [x for x in dict.fromkeys(map(root, (step.result, *step.sources))) if x in kept]
        if sum(map(l2_size, touched)) + _windows(step, kept) > capacity:
            yield max(touched, key=l2_size)


def _problem(steps: Sequence[TaskSpec], buffers: Sequence[PitchedBuffer], capacity: int) -> planning.Problem:
    """The buffers come first, and then one for the windows of each step."""
    numbers = {buffer: index for index, buffer in enumerate(buffers)}
    sizes = [*map(l2_size, buffers), *(_windows(step, numbers) for step in steps)]

    def among(*views: TaskView) -> tuple[int, ...]:
        return tuple(numbers[root(view)] for view in views if root(view) in numbers)

    jobs = [
        planning.Step(among(*step.sources), among(step.result) + (window,) * bool(sizes[window]))
        for window, step in enumerate(steps, len(buffers))
    ]
    return planning.Problem([planning.Buffer(size) for size in sizes], jobs, capacity, GRANULE)


def _pack_scratch(steps: Sequence[TaskSpec], buffers: Sequence[PitchedBuffer]) -> dict[PitchedBuffer, int]:
    spans = lifetimes(map(root, filter(None, (step.result, step.kernel, *step.sources))) for step in steps)
    offsets = pack([Block(*spans[x], x.nbytes) for x in buffers], _MAX_SCRATCH_BYTES, budget=0).offsets
    if offsets is None:
        raise NpuError("the intermediate values need more than 2 GiB of scratch; compile for smaller inputs")
    return dict(zip(buffers, offsets, strict=True))
