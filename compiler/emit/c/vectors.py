"""Integer kernels on HVX: 32 neighbours along one axis of the result are the 32-bit lanes of a vector.

The routines named here are in `npu_hvx.h`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from npu.compiler.emit.c.elements import Elements, Point
from npu.compiler.emit.c.expressions import U32, Call, Expression, Guard, Load
from npu.compiler.emit.c.writer import INDENT, Writer, for_loop
from npu.dialects import nn
from npu.dialects.index import Index, Variable
from npu.dialects.tensors import DTYPE_NAMES, F32, DType, Shape, is_integer

LANES = 32
_FORMS = {
    "cast": "{0}",
    "add": "Q6_Vw_vadd_VwVw({0}, {1})",
    "subtract": "Q6_Vw_vsub_VwVw({0}, {1})",
    "multiply": "hvx_multiply({0}, {1})",
    "maximum": "Q6_Vw_vmax_VwVw({0}, {1})",
    "minimum": "Q6_Vw_vmin_VwVw({0}, {1})",
    "negative": "Q6_Vw_vsub_VwVw(Q6_V_vzero(), {0})",
    "absolute": "Q6_Vw_vabs_Vw({0})",
    "requantize": "hvx_requantize({0}, {1}, {2}, {lowest}, {highest})",
}
_STAY_IN_RANGE = "maximum", "minimum", "requantize"


class Lanes(NamedTuple):
    """The loops over a result, one of whose axes goes by whole vectors."""

    loops: tuple[Variable, ...]
    """One for each axis. That of `axis` counts vectors."""
    axis: int
    size: int

    @staticmethod
    def along(shape: Shape, axis: int) -> "Lanes":
        loops = (Variable(f"i{n}", -(-size // LANES) if n == axis else size) for n, size in enumerate(shape))
        return Lanes(tuple(loops), axis, shape[axis])

    @property
    def vector(self) -> Variable:
        return self.loops[self.axis]

    @property
    def lane(self) -> Variable:
        return Variable("lane", min(self.size, LANES))

    @property
    def point(self) -> Point:
        return tuple(Index.of(x) * LANES + Index.of(self.lane) if x == self.vector else Index.of(x) for x in self.loops)

    @property
    def used(self) -> str:
        """How many lanes of the current vector lie within the result."""
        if self.size < LANES or self.size % LANES == 0:
            return str(self.lane.extent)
        return f"npu_least({LANES}, {self.size} - {self.vector} * {LANES})"

    def can_compute(self, value: Expression) -> bool:
        varying = [part for part in value.walk() if self.lane in part.variables]
        return _fits_lane(value.dtype) and all(map(self._has_form, varying))

    def _has_form(self, part: Expression) -> bool:
        if isinstance(part, Guard) and any(self.lane in value.variables for value in part.bindings.values()):
            return False
        if isinstance(part, Call):
            integers = part.operands[::2] if part.function == "requantize" else part.operands
            return part.function in _FORMS and all(_fits_lane(x.dtype) for x in (part, *integers))
        return _fits_lane(part.dtype) or (isinstance(part, Load) and part.dtype == F32)

    def is_scattered(self, offset: Index) -> bool:
        return offset.step(self.lane) not in (0, 1)


def _fits_lane(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.itemsize <= 4 and dtype != U32


class VectorElements(Elements):
    """Keeps a requantisation whole, since HVX has an integer routine for it and none for the floats in its body."""

    def apply(self, operator: nn.Elementwise, operands: Sequence[Expression]) -> Expression:
        varies = any(variable.name == "lane" for operand in operands for variable in operand.variables)
        if isinstance(operator, nn.Requantize) and varies and operands[2].dtype.itemsize <= 2:
            return Call("requantize", operands[2].dtype, *operands)
        return super().apply(operator, operands)


class VectorWriter(Writer):
    """What does not depend on the lane stays scalar, and is spread over a vector where it meets one."""

    def __init__(self, lanes: Lanes) -> None:
        super().__init__()
        self.lanes, self.lane = lanes, lanes.lane

    @contextmanager
    def loop(self, variable: Variable) -> Iterator[None]:
        if variable == self.lanes.vector:
            with self.block(for_loop(variable.name, variable.extent), [variable, self.lane]):
                yield
        else:
            with super().loop(variable):
                yield

    def type_of(self, expression: Expression) -> str:
        return "HVX_Vector" if self.lane in expression.variables else super().type_of(expression)

    def value_for(self, user: Expression, operand: Expression) -> str:
        return self._vector(operand) if self.lane in user.variables else self.value(operand)

    def _vector(self, expression: Expression) -> str:
        name = self.value(expression)
        return name if self.lane in expression.variables else f"Q6_V_vsplat_R({_bits(name, expression.dtype)})"

    def define(self, expression: Expression) -> str:
        if self.lane in expression.variables and isinstance(expression, Load):
            return self._load(expression)
        if self.lane in expression.variables and isinstance(expression, Call):
            return self._call(expression)
        return super().define(expression)

    def _call(self, call: Call) -> str:
        operands, limits = list(map(self._vector, call.operands)), np.iinfo(call.dtype)
        if call.function == "cast" and np.can_cast(call.operands[0].dtype, call.dtype):
            return operands[0]
        text = _FORMS[call.function].format(*operands, lowest=limits.min, highest=limits.max)
        wraps = call.dtype.itemsize < 4 and call.function not in _STAY_IN_RANGE
        return self.declare(call, f"hvx_wrap_{DTYPE_NAMES[call.dtype]}({text})" if wraps else text)

    def _load(self, load: Load) -> str:
        if not self.lanes.is_scattered(load.offset):
            start = self._first_lane(load.pointer, load.offset)
            suffix = DTYPE_NAMES[load.dtype] if load.dtype.itemsize < 4 else "32"
            return self.declare(load, f"hvx_load_{suffix}({start}, {self.lanes.used})")
        self.line(f"hvx_lanes {(name := self.temporary())};")
        self._each_lane(f"{name}.lanes[lane] = {_bits(f'{load.pointer}[{load.offset}]', load.dtype)};")
        return f"{name}.vector"

    def store(self, pointer: str, offset: Index, value: Expression) -> None:
        vector = self._vector(value)
        if self.lanes.is_scattered(offset):
            self.line(f"const hvx_lanes {(name := self.temporary())} = {{{vector}}};")
            self._each_lane(f"{pointer}[{offset}] = {name}.lanes[lane];")
        else:
            bits = 8 * value.dtype.itemsize
            self.line(f"hvx_store_{bits}({self._first_lane(pointer, offset)}, {self.lanes.used}, {vector});")

    def _first_lane(self, pointer: str, offset: Index) -> str:
        return f"&{pointer}[{offset.substitute({self.lane: Index()})}]"

    def _each_lane(self, statement: str) -> None:
        self.lines.extend([for_loop(self.lane.name, self.lanes.used), INDENT + statement])


def _bits(text: str, dtype: DType) -> str:
    return f"npu_bits({text})" if dtype == F32 else text
