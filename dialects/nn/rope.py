"""Rotary position embedding."""

from dataclasses import dataclass
from typing import TypeVar

from npu.dialects.nn.composites import Composite
from npu.dialects.nn.elementwise import Add, Cast, Mul, Neg
from npu.dialects.nn.movement import Concat, Reshape, Slice
from npu.dialects.nn.operator import Emitter, Kind, broadcast_shapes, register, same_dtype
from npu.dialects.nn.space import Space, broadcast_map
from npu.dialects.syntax import require
from npu.dialects.tensors import Spec, is_float, wide

V = TypeVar("V")


@register
@dataclass(frozen=True)
class Rope(Composite):
    """`x * cos + turned(x) * sin`, where `turned` takes each pair `(a, b)` of the last axis to `(-b, a)`.

    A pair has one element in each half of the axis, or is two neighbours if `interleaved`.
    """

    name = "rope"
    operand_names = ("input", "cos", "sin")
    kind = Kind.REDUCTION
    arity = (3,)
    interleaved: bool = False

    def infer(self, *operands: Spec) -> Spec:
        x = operands[0]
        require(is_float(same_dtype(*operands)), lambda: f"takes floats, not {x}")
        require(x.rank > 0 and x.shape[-1] % 2 == 0, lambda: f"the last axis of {x} does not divide into pairs")
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        require(shape == x.shape, lambda: f"the tables {operands[1]} and {operands[2]} must broadcast to {x}")
        return x

    def space(self, *operands: Spec) -> Space:
        shape = operands[0].shape
        maps = tuple(broadcast_map(operand.shape, shape) for operand in operands)
        return Space(shape, (*(1,) * (len(shape) - 1), shape[-1]), maps)

    def turned(self, emit: Emitter[V], x: V) -> V:
        *rows, depth = emit.spec(x).shape
        if self.interleaved:
            pairs = emit(Reshape((*rows, depth // 2, 2)), x)
            return emit(Reshape((*rows, depth)), Rope().turned(emit, pairs))
        first, second = (emit(Slice((*[0] * len(rows), start), (*rows, depth // 2)), x) for start in (0, depth // 2))
        return emit(Concat(len(rows)), emit(Neg(), second), first)

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        narrow = emit.spec(operands[0]).dtype
        rounds = wide(narrow) != narrow
        x, cos, sin = (emit(Cast(wide(narrow)), operand) if rounds else operand for operand in operands)
        y = emit(Add(), emit(Mul(), x, cos), emit(Mul(), self.turned(emit, x), sin))
        return emit(Cast(narrow), y) if rounds else y
