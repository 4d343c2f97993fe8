"""How long the instructions of a graph keep each engine busy, before any tiling."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod

from npu.dialects import nki
from npu.dialects.nki.instruction import SCALAR, VECTOR, Operand
from npu.dialects.nki.tiles import SBUF, Tile
from npu.dialects.nn.graph import walk
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32
from npu.passes.superopt.expressions import Expr


@lru_cache(maxsize=1 << 14)
def _nanoseconds(node: Expr, chip: TrainiumChip) -> float:
    def operand(x: Expr) -> Operand:
        return 0.0 if x.is_scalar else Tile(SBUF, F32, chip.partitions, x.shape[-1], x.shape[-1])

    assert isinstance(node.operator, nki.Instruction)
    dst = Tile(SBUF, F32, chip.partitions, node.shape[-1], node.shape[-1])
    operands = [dst if isinstance(node.operator, nki.TensorTensorScan) else operand(x) for x in node.operands]
    return -(-prod(node.shape[:-1]) // chip.partitions) * node.operator.nanoseconds(chip, dst, operands)


def issued(results: Sequence[Expr], stop: Sequence[Expr] = ()) -> list[Expr]:
    """The Vector and Scalar instructions. An activation whose rows are summed is issued once, with the sum."""
    nodes = [x for x in walk(results, stop) if isinstance(x.operator, nki.Instruction) and x not in stop]
    summed = {(x.operator.op, x.operands) for x in nodes if isinstance(x.operator, nki.ActivationReduce)}
    return [
        node
        for node in nodes
        if getattr(node.operator, "engine", None) in (VECTOR, SCALAR)
        and not (isinstance(node.operator, nki.Activation) and (node.operator.op, node.operands) in summed)
    ]


def engine_load(results: Sequence[Expr], chip: TrainiumChip, stop: Sequence[Expr] = ()) -> float:
    """The sum of the squares of the two engines' times, which falls with less work and with better balance."""
    times: Counter[str] = Counter()
    for node in issued(results, stop):
        assert isinstance(node.operator, nki.Instruction)
        times[node.operator.engine] += round(_nanoseconds(node, chip))
    return sum(time * time for time in times.values())
