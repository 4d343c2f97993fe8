"""The `nugraph` dialect: equivalent variants of a computation, side by side in one block.

    %y = nugraph.graph(%x, %w) -> (tensor<8x4xbf16>) matrix bf16 {
    ^bb0(%a: tensor<8x6xf32>, %b: tensor<6x4xf32>):
      ...
      nugraph.variant %5
      nugraph.variant %7 by ["div past matmul"]
    }

Variants share the ops that they have in common. The first is the program as it was written. Inside, every tensor
is f32 and all but scalars have one rank: operands are widened and given leading axes on the way in, and results
are rounded and reshaped on the way out. Integers and truth values are f32 too. Matrix products round their operands to
the `matrix` type.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, LocationAttr, StringAttr, TensorType
from xdsl.ir import Block, Dialect, Region, SSAValue, TypeAttribute
from xdsl.irdl import base, irdl_op_definition, prop_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from npu.dialects import nn
from npu.dialects.ir import Op
from npu.dialects.nn.operator import Kind, register, same_dtype
from npu.dialects.nn.space import Access, Space, any_index
from npu.dialects.syntax import parse_list, parse_operand, require
from npu.dialects.tensors import F32, I32, Array, DType, Spec, dtype_of, is_float, is_integer, spec_of, tensor_type


@dataclass(frozen=True)
class Marker(nn.Elementwise):
    """Leaves its operand as it is, and says how it is to be computed."""

    dialect = "nugraph"

    def body(self, x: Any) -> Any:
        return x


@register
@dataclass(frozen=True)
class Spill(Marker):
    """The value goes through HBM. Every other value stays in SBUF or PSUM."""

    name = "spill"


@register
@dataclass(frozen=True)
class Running(Marker):
    """Sums may use this maximum before it is final, if each rise by `d` multiplies them by `exp(rate * d)`."""

    name = "running"
    rate: float


@dataclass(frozen=True)
class Conditional(nn.Elementwise):
    """It is not continuous, so the least change in rounding can show, and no rewrite moves anything past it."""

    dialect = "nugraph"
    primitive = True


@register
@dataclass(frozen=True)
class Compare(Conditional):
    """1 or 0, by the predicates of `nn.compare`."""

    name = "compare"
    arity = (2,)
    predicate: str

    def result_dtype(self, *operands: Spec) -> DType:
        nn.Compare(self.predicate).result_dtype(*operands)
        return super().result_dtype(*operands)

    def body(self, a: Any, b: Any) -> Any:
        return nn.Compare(self.predicate).body(a, b) * np.float32(1)


@register
@dataclass(frozen=True)
class Select(Conditional):
    """The second operand where the first is not 0, else the third."""

    name = "select"
    arity = (3,)

    def body(self, condition: Any, a: Any, b: Any) -> Any:
        return np.where(np.not_equal(condition, 0), a, b)


@register
@dataclass(frozen=True)
class Mask(Conditional):
    """The second operand where the first is at least 0, else the third, which is one number.

    The first is a constant that is affine in its indices, so what is hidden is known when compiling.
    """

    name = "mask"
    arity = (3,)

    def result_dtype(self, *operands: Spec) -> DType:
        require(not operands[2].shape, f"fills with one number, not {operands[2]}")
        return operands[1].dtype

    def body(self, ramp: Any, x: Any, fill: Any) -> Any:
        return np.where(np.greater_equal(ramp, 0), x, fill)


@register
@dataclass(frozen=True)
class Narrow(nn.Elementwise):
    """A cast of values that the type `to` is known to hold. It stands only outside a graph."""

    dialect = "nugraph"
    name = "narrow"
    primitive = True
    to: DType

    def result_dtype(self, *operands: Spec) -> DType:
        return self.to

    def body(self, x: Any) -> Any:
        return x


@dataclass(frozen=True)
class Standalone(nn.Operator):
    """It stands only outside a graph, and becomes a stage of its own."""

    dialect = "nugraph"
    kind = Kind.REDUCTION
    primitive = True


def _count(rows: Spec) -> int:
    require(is_integer(rows.dtype) and rows.rank == 1, f"rows must be a vector of integers, not {rows}")
    return rows.size


@register
@dataclass(frozen=True)
class TakeRows(Standalone):
    """Rows of `table`, read as a matrix of `width` columns. A negative one counts from the end; one outside is 0."""

    name = "take_rows"
    operand_names = ("table", "rows")
    arity = (2,)
    width: int

    def infer(self, *operands: Spec) -> Spec:
        table, rows = operands
        require(self.width > 0 and table.size % self.width == 0, f"{table} is not made of rows of {self.width}")
        return Spec((_count(rows), self.width), table.dtype)

    def space(self, *operands: Spec) -> Space:
        return Space.parallel(self.infer(*operands).shape, [list(map(any_index, operands[0].shape)), [Access(0)]])

    def compute(self, *operands: Array) -> Array:
        table, rows = operands[0].reshape(-1, self.width), operands[1].astype(np.int64)
        inside = (-len(table) <= rows) & (rows < len(table))
        return np.where(inside[:, None], table[rows * inside], np.zeros((), table.dtype))


@register
@dataclass(frozen=True)
class PutRows(Standalone):
    """`input` with the rows of `update` at `rows`, which differ unless they lie outside and so are dropped.

    The result takes the place of `input` in HBM, so nothing may read that afterwards.
    """

    name = "put_rows"
    operand_names = ("input", "update", "rows")
    arity = (3,)

    def infer(self, *operands: Spec) -> Spec:
        x, update, rows = operands
        same_dtype(x, update)
        count = _count(rows)
        require(x.rank == 2 and update.shape == (count, x.shape[1]), f"{update} is not {count} rows of a matrix {x}")
        return x

    def space(self, *operands: Spec) -> Space:
        entry = any_index(operands[2].size)
        return Space.parallel(operands[0].shape, [[Access(0), Access(1)], [entry, Access(1)], [entry]])

    def compute(self, *operands: Array) -> Array:
        result, update, rows = operands[0].copy(), *operands[1:]
        inside = (rows >= 0) & (rows < len(result))
        result[rows[inside]] = update[inside]
        return result


@register
@dataclass(frozen=True)
class Largest(Standalone):
    """The places of the `k` largest in each row of a matrix, as `nn.top_k` gives them, or else their values."""

    name = "largest"
    FLOOR: ClassVar[float] = -3.39e38
    """Anything lower may count as this, so that what has been picked can be put below all else."""
    k: int
    gives_values: bool = False

    @staticmethod
    def partition_bytes(length: int, picks: int) -> int:
        """For a row, and the values and places of its picks."""
        return (length + 2 * picks) * F32.itemsize

    def infer(self, *operands: Spec) -> Spec:
        require(operands[0].rank == 2, f"takes a matrix, not {operands[0]}")
        return Spec(nn.TopK(1, self.k).infer(*operands).shape, F32 if self.gives_values else I32)

    def space(self, *operands: Spec) -> Space:
        return nn.TopK(1, self.k).space(*operands)

    def compute(self, *operands: Array) -> Array:
        places = nn.TopK(1, self.k).compute(*operands)
        return np.take_along_axis(operands[0], places, 1).astype(F32) if self.gives_values else places


@irdl_op_definition
class VariantOp(Op):
    """One way to the graph's results, with the steps that derived it.

    It is not declared free of effects: like a terminator, it keeps its operands alive.
    """

    name = "nugraph.variant"

    values = var_operand_def(TensorType)
    steps_attr = prop_def(ArrayAttr[StringAttr], prop_name="steps")

    @classmethod
    def of(cls, results: Sequence[SSAValue], steps: Sequence[str]) -> Self:
        return cls.create(operands=results, properties={"steps": ArrayAttr(map(StringAttr, steps))})

    @property
    def steps(self) -> tuple[str, ...]:
        return tuple(step.data for step in self.steps_attr)

    def verify_(self) -> None:
        require(all(step.isprintable() for step in self.steps), "needs each step to be one line of text")
        require(isinstance(self.parent_op(), GraphOp), "must be inside nugraph.graph")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        results = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))
        return cls.of(
            results, parse_list(parser, parser.parse_str_literal) if parser.parse_optional_keyword("by") else ()
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value)
        if self.steps:
            printer.print_string(" by ")
            printer.print_attribute(self.properties["steps"])


@irdl_op_definition
class GraphOp(Op):
    """Equivalent variants of one computation, which share the ops that they have in common."""

    name = "nugraph.graph"

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    matrix_type = prop_def(base(TypeAttribute), prop_name="matrix")
    region = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), Pure())

    @classmethod
    def of(
        cls, operands: Sequence[SSAValue], results: Sequence[Spec], matrix: DType, body: Block, at: LocationAttr | None
    ) -> Self:
        return cls.create(
            operands=operands,
            result_types=[tensor_type(spec) for spec in results],
            properties={"matrix": tensor_type(Spec((), matrix)).element_type},
            regions=[Region(body)],
            location=at,
        )

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def matrix(self) -> DType:
        return dtype_of(self.matrix_type)

    @property
    def variants(self) -> list[VariantOp]:
        return [op for op in self.body.ops if isinstance(op, VariantOp)]

    def verify_(self) -> None:
        require(self.variants, "must have one block, with at least one variant")
        require(is_float(self.matrix), f"cannot multiply matrices of {self.matrix}")
        _require_same_sizes("operands", self.operands, self.body.args)
        for variant in self.variants:
            _require_same_sizes("results", self.results, variant.operands)
            require(variant.operand_types == self.variants[0].operand_types, "has variants of different shapes")
        for op in self.body.ops:
            require(isinstance(op, nn.ComputeOp | nn.ConstantOp | VariantOp), f"cannot hold '{op.name}'")
            require(not isinstance(op, nn.ConstantOp) or op.spec.rank == 0, "takes constant tensors as operands")
        specs = [spec_of(value.type) for value in self.body.args]
        specs += [op.spec for op in self.body.ops if isinstance(op, nn.ComputeOp)]
        require(all(spec.dtype == F32 for spec in specs), "holds only f32 tensors")
        ranks = {spec.rank for spec in specs}
        require(len(ranks) <= 1 and ranks.isdisjoint((0, 1)), "needs its tensors to have one rank, of 2 or more")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_operand(parser))
        parser.parse_punctuation("->")
        types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        parser.parse_keyword("matrix")
        properties = {"matrix": parser.parse_type()}
        return cls.create(operands=operands, result_types=types, properties=properties, regions=[parser.parse_region()])

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(" -> ")
        with printer.in_parens():
            printer.print_list(self.result_types, printer.print_attribute)
        printer.print_string(f" matrix {self.properties['matrix']} ")
        printer.print_region(self.regions[0])


def _require_same_sizes(what: str, outside: Sequence[SSAValue], inside: Sequence[SSAValue]) -> None:
    outer, inner = ([[n for n in spec_of(value.type).shape if n > 1] for value in side] for side in (outside, inside))
    require(outer == inner, f"has {what} of shapes {outer} outside, but {inner} inside")


def dialect() -> Dialect:
    operators = Spill, Running, Compare, Select, Mask, Narrow, TakeRows, PutRows, Largest
    return Dialect("nugraph", [GraphOp, VariantOp, *map(nn.op_class, operators)])
