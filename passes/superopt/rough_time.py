"""A rough time for `nn` ops that are not yet cut into nuGraphs, by which to compare two ways of writing them.

Work shares a loop nest if a value passes between it on the chip, or if it loads the same view for the same rows.
A nest waits for its first load and its last store, and between them takes the longer of transfers and arithmetic.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from math import inf, prod

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import match, producer, shape_of, uniform
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, Shape, padded, spec_of, without_units
from npu.passes.superopt.patterns import UnionFind
from npu.passes.superopt.rows.costs import F32_PASSES
from npu.passes.superopt.storage import MOST_NODES, MOST_PRODUCTS, dense_base, is_addressing, is_relabelling, tiles

_RUN_BYTES = 216
"""What a run of adjacent elements costs DMA beyond its own bytes."""
_LEAST_PRODUCT_COLUMNS = 64
"""A narrower product takes as long."""
_MOST_FOLDED_COLUMNS = 8192


def rough_ns(
    chip: TrainiumChip, computed: Collection[SSAValue], read: Iterable[SSAValue], returned: Iterable[SSAValue]
) -> float:
    """Of results that other ops `read`, and others that are `returned`, back to where values are not `computed`."""
    flow = _Flow(chip, computed)
    for value in read:
        flow.nests["reader", value].may_fold = False
        flow.pending.append((("reader", value), shape_of(value), value))
    for value in returned:
        flow.store(dense_base(value))
    flow.follow()
    joined: dict[Hashable, _Nest] = defaultdict(_Nest)
    for key, nest in flow.nests.items():
        joined[flow.shared.find(key)].absorb(nest)
    return sum(nest.time_ns(chip) for nest in joined.values())


@dataclass
class _Nest:
    nodes: int = 0
    products: int = 0
    busy_ns: float = 0
    bytes_moved: int = 0
    runs: int = 0
    written: Counter[SSAValue] = field(default_factory=Counter)
    """How many elements of each tensor."""
    may_fold: bool = True
    """Whether nothing in it stands against moving whole rows, and slicing them on the chip."""

    def move(self, view: SSAValue, run: int) -> None:
        spec = spec_of(view.type)
        columns = padded(without_units(spec.shape), 1)[-1]
        self.bytes_moved += spec.nbytes
        self.runs += spec.size // min(run, columns)
        self.may_fold &= columns <= _MOST_FOLDED_COLUMNS

    def absorb(self, other: "_Nest") -> None:
        self.nodes += other.nodes
        self.products += other.products
        self.busy_ns += other.busy_ns
        self.bytes_moved += other.bytes_moved
        self.runs += other.runs
        self.written.update(other.written)
        self.may_fold &= other.may_fold

    def time_ns(self, chip: TrainiumChip) -> float:
        """One that no nuGraph holds would be cut at an arbitrary place, and spill every piece."""
        if self.products > MOST_PRODUCTS or self.nodes > MOST_NODES:
            return inf
        is_folded = self.may_fold and all(count == spec_of(x.type).size for x, count in self.written.items())
        moved = self.bytes_moved + (0 if is_folded else _RUN_BYTES * self.runs)
        return 2 * chip.dma_latency_ns + max(moved / chip.hbm_bytes_per_ns, self.busy_ns) / chip.cores


class _Flow:
    """Follows values back from their readers. Each op, load and store starts as a nest of its own."""

    def __init__(self, chip: TrainiumChip, computed: Collection[SSAValue]) -> None:
        self.chip, self.computed, self.shared = chip, computed, UnionFind()
        self.nests: dict[Hashable, _Nest] = defaultdict(_Nest)
        self.pending: list[tuple[Hashable, Shape, SSAValue]] = []
        """A reader, the shape that it works on, and what it reads."""

    def store(self, tensor: SSAValue) -> None:
        concat, parts = match(tensor, nn.Concat) or (None, (tensor,))
        for index, part in enumerate(parts):
            if (key := ("store", tensor, index)) not in self.nests:
                shape, nest = shape_of(part), self.nests[key]
                nest.move(part, prod(shape[concat.axis if concat else 0 :]))
                nest.written[tensor] = prod(shape)
                nest.may_fold &= len(without_units(shape_of(tensor))) > 1
                self.pending.append((key, shape, part))

    def follow(self) -> None:
        for reader, shape, operand in self.pending:
            value = operand
            while isinstance(op := value.owner, nn.ComputeOp) and is_relabelling(op):
                value = op.operands[0]
            is_loaded = is_addressing(op) or (_is_row(shape_of(operand), shape) and not producer(value, nn.Cast))
            if isinstance(op, nn.ComputeOp) and not is_loaded:
                self.shared.union(reader, value)
                self._compute(op)
            elif uniform(value) is None:
                self.shared.union(reader, key := (value, shape[:-1]))
                self._load(key, value)

    def _compute(self, op: nn.ComputeOp) -> None:
        """Elementwise work is the same however it is split, so only that of idle partitions counts."""
        if op.result in self.nests:
            return
        *outer, rows = sorted(padded(op.spec.shape, 2)[:-1])
        nest, columns, chip = self.nests[op.result], padded(op.spec.shape, 1)[-1], self.chip
        nest.nodes = 1
        if op.operator_class is nn.MatMul:
            x, nest.products, nest.may_fold = op.operand_specs[0], 1, False
            cycles = tiles(x.shape[-1]) * max(columns, _LEAST_PRODUCT_COLUMNS) * (F32_PASSES if x.dtype == F32 else 1)
            nest.busy_ns = prod(outer) * tiles(rows) * cycles * chip.cycle_ns("tensor")
        else:
            nest.busy_ns = prod(outer) * (tiles(rows) - rows / chip.partitions) * columns * chip.cycle_ns("vector")
        if op.result in self.computed:
            self.pending += [(op.result, op.spec.shape, x) for x in op.operands]

    def _load(self, key: Hashable, view: SSAValue) -> None:
        if key in self.nests:
            return
        self.nests[key].nodes = 1
        self.nests[key].move(view, _run(view))
        while op := producer(view, nn.Slice, nn.Transpose, nn.Reshape):
            view = op.operands[0]
        if isinstance(view.owner, nn.ComputeOp):
            self.store(view)


def _is_row(operand: Shape, reader: Shape) -> bool:
    """Whether it lacks the axis that lies on partitions, along which only a load can repeat it."""
    *outer, columns = padded(operand, len(reader) or 1)
    rows = max(reader[:-1], default=1)
    return columns > 1 < rows > max(outer, default=1) and all(a in (1, b) for a, b in zip(outer, reader, strict=False))


def _run(view: SSAValue) -> int:
    """How many elements lie side by side."""
    shape = shape_of(view)
    if found := match(view, nn.Slice):
        operator, (source,) = found
        for axis, taken in reversed(list(enumerate(operator.ranges()))):
            if len(taken) < shape_of(source)[axis]:
                return prod(shape[axis + (taken.step > 1) :])
    return prod(shape)
