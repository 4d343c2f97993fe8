"""`verify-kernel`: hold finished loops to the chip's rules. It shares no code with the passes that made them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from npu.dialects.index import Index
from npu.dialects.ir import OpError
from npu.dialects.nki import DmaTranspose, Indirect, KernelOp, RangeSelect
from npu.dialects.nki.instruction import RAMP, check_use
from npu.dialects.nki.program import BufferSlice, Kernel, Loop, Ramp, Span, Stage, statements_of, weighted_issues
from npu.dialects.nki.tiles import HBM, check_capacity
from npu.dialects.syntax import require
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip


@dataclass(frozen=True)
class VerifyKernel(ModulePass):
    """Check capacity, and each instruction's bounds and operands in the first, a middle and the last round."""

    name = "verify-kernel"
    takes = "nki"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = target_of(op, TrainiumChip)
        for call in op.walk():
            if isinstance(call, KernelOp):
                kernel, first = call.kernel, dict[object, int]()
                for index, stage in enumerate(kernel.stages):
                    try:
                        _check_ports(kernel, stage)
                        if first.setdefault((stage.tiles, stage.body, stage.shard), index) == index:
                            _check_stage(chip, stage)
                    except VerifyException as error:
                        raise OpError(call, f"stage {index}: {error}") from None


def _check_ports(kernel: Kernel, stage: Stage) -> None:
    declared = {buffer.name: buffer for buffer in (*kernel.arguments, *kernel.tensors)}
    for port, name in zip(stage.tensors, stage.sources, strict=True):
        same = (prod(port.shape), port.dtype) == (prod(declared[name].shape), declared[name].dtype)
        require(same, f"{port.name} is no reshape of {name}")
    for name in stage.written:
        is_seen = name in kernel.results or declared[name] in kernel.tensors
        require(is_seen, f"writes to the argument {name}, which the kernel must then return")


def _check_stage(chip: TrainiumChip, stage: Stage) -> None:
    check_capacity(chip, stage.sbuf_bytes, stage.banks(chip))
    if stage.shard:
        require(chip.cores > 1, f"{chip.name} launches a kernel on one core, so no stage can be sharded")
        _check_shards(stage)
    for tile in stage.tiles:
        require(tile.shape[0] <= chip.partitions, f"{tile.name} has {tile.shape[0]} partitions of {chip.partitions}")
    for issue, values, _ in weighted_issues(stage, ends=True):
        try:
            for view in (*issue.reads, *issue.writes):
                _check_bounds(view, values)
            for slot, x in zip(issue.instruction.slots(chip), issue.operands, strict=False):
                is_ramp = RAMP in slot.kinds
                require(isinstance(x, Ramp) == is_ramp, f"{slot.keyword} {'must' if is_ramp else 'cannot'} be a ramp")
                if isinstance(x, Ramp) and isinstance(issue.instruction, RangeSelect):
                    require((x.per_partition, x.per_column) == (0, 1), f"{slot.keyword} must count the columns")
            require(issue.row_sums or not issue.instruction.is_pair, "needs a second target, for its rows' reductions")
            numbers = [0.0 if isinstance(x, Ramp) else x for x in issue.operands]
            operands = [x.tile(values) if isinstance(x, BufferSlice) else x for x in numbers]
            check_use(chip, issue.instruction, dst := issue.dst.tile(values), operands)
            if isinstance(issue.instruction, Indirect):
                _check_matrix(next(x for x in (issue.dst, *issue.reads) if x.buffer.memory == HBM))
            if isinstance(issue.instruction, DmaTranspose):
                start, unit = dst.offset * dst.dtype.itemsize, DmaTranspose.ALIGNMENT
                require(start % unit == 0, f"dst starts {start} bytes into its tile, which is no multiple of {unit}")
        except VerifyException as error:
            raise VerifyException(f"{issue.instruction.name}: {error}") from None


def _check_matrix(view: BufferSlice) -> None:
    is_whole = len(view.indices) == 2 and view.rows == Span(Index(), Index(view.buffer.shape[0]))
    require(is_whole, f"needs {view.buffer.name} to be a matrix, and a slice that has all of its rows")


def _check_shards(stage: Stage) -> None:
    for issue, values, _ in weighted_issues(stage, ends=True):
        is_private = stage.shard in values or issue.dst.buffer.memory != HBM
        require(is_private, f"both cores would write {issue.dst.buffer.name}, outside the loop {stage.shard}")
    for loop in (x for x in statements_of(stage.body) if isinstance(x, Loop) and x.name == stage.shard):
        is_short = bool(loop.extent.terms) or loop.rounds({}) <= stage.cores
        require(is_short, f"the loop {loop.name} has more rounds than there are cores")


def _check_bounds(view: BufferSlice, values: Mapping[str, int]) -> None:
    name, rows = view.buffer.name, view.indices[0]
    on_partitions = isinstance(rows, Span) and rows.step == 1
    require(view.buffer.memory == HBM or on_partitions, f"the partitions of {name} must be a range without a stride")
    for index, size in zip(view.indices, view.buffer.shape, strict=True):
        first = (index.start if isinstance(index, Span) else index).at(values)
        last = first + (index.step * (index.size.at(values) - 1) if isinstance(index, Span) else 0)
        require(0 <= first <= last < size, f"positions {first} to {last} lie outside an axis of {name}, of {size}")
