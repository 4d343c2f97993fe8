"""The operands of an instruction in a kernel, beside numbers.

%0 = nki.slice %t[0 for %i_size, %i mod 2, 1 for 16 by 2]
%1 = nki.ramp 128 * %i by [1, -1]
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    DenseArrayBase,
    IndexType,
    MemRefType,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from npu.dialects.index import Index, Variable
from npu.dialects.ir import Op
from npu.dialects.loop.indices import from_map, numbered, parse_index, parse_positive, print_index, to_map
from npu.dialects.nki.loops import AllocOp, BufferOp, CountOp, StageOp, variable_names, verify_in_stage
from npu.dialects.nki.program import BufferSlice, Ramp, Span
from npu.dialects.properties import INTEGERS
from npu.dialects.syntax import checked, format_ints, parse_ints, parse_list, parse_operand, require

_ANY_TILE = (DYNAMIC_INDEX,) * 2


def _slice_type(buffer: Attribute) -> MemRefType:
    require(isinstance(buffer, MemRefType), lambda: f"cannot slice {buffer}")
    assert isinstance(buffer, MemRefType)
    return _any_tile(buffer.element_type, buffer.memory_space)


@cache
def _any_tile(element: Attribute, memory: Attribute) -> MemRefType:
    return MemRefType(element, _ANY_TILE, memory_space=memory)


@irdl_op_definition
class SliceOp(Op):
    """Ranges of two axes of a buffer, and one entry of each other. The map has the starts, and then the two sizes.

    A step of 0 marks an axis that is no range.
    """

    name = "nki.slice"

    buffer = operand_def(MemRefType)
    variables = var_operand_def(IndexType)
    result = result_def(MemRefType)
    map = prop_def(AffineMapAttr)
    steps = prop_def(DenseArrayBase.constr(i64))
    traits = traits_def(Pure())

    @classmethod
    def of(cls, buffer: SSAValue, indices: Sequence[Index | Span], values: Mapping[str, SSAValue]) -> Self:
        starts = [x.start if isinstance(x, Span) else x for x in indices]
        index_map, operands = to_map(starts + [x.size for x in indices if isinstance(x, Span)], values)
        properties = {
            "map": index_map,
            "steps": INTEGERS.encode(tuple(x.step if isinstance(x, Span) else 0 for x in indices)),
        }
        return cls.create(operands=[buffer, *operands], result_types=[_slice_type(buffer.type)], properties=properties)

    def _indices(self, names: Sequence[str]) -> tuple[Index | Span, ...]:
        *starts, rows, columns = from_map(self.map, names)
        sizes = iter((rows, columns))
        pairs = zip(starts, self.steps.get_values(), strict=True)
        return tuple(Span(start, next(sizes), int(step)) if step else start for start, step in pairs)

    @property
    def value(self) -> BufferSlice:
        assert isinstance(self.buffer.owner, BufferOp)
        return BufferSlice(self.buffer.owner.buffer, self._indices(variable_names(self.variables)))

    def verify_(self) -> None:
        verify_in_stage(self)
        owner, steps = self.buffer.owner, self.steps.get_values()
        is_stages = isinstance(owner, BufferOp) and isinstance(owner.parent_op(), StageOp)
        require(is_stages, f"must slice an nki.view, or an {AllocOp.name} of its stage")
        assert isinstance(owner, BufferOp)
        rank = len(owner.buffer.shape)
        require(
            len(steps) == rank == len(self.map.data.results) - 2 and min(steps) >= 0 and sum(map(bool, steps)) == 2,
            f"needs {rank} indices for '{owner.buffer.name}', two of them ranges",
        )
        require(self.result.type == _slice_type(self.buffer.type), lambda: f"gives {_slice_type(self.buffer.type)}")
        names = variable_names(self.variables)
        counts = {Variable(name) for name, x in zip(names, self.variables, strict=True) if isinstance(x.owner, CountOp)}
        for x in self._indices(names):
            bare = x.start.variables | x.size.variables if isinstance(x, Span) else dict(x.terms).keys()
            require(counts.isdisjoint(bare), f"can take an {CountOp.name} only modulo a number, and not in a range")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def position() -> Index | Span:
            start = parse_index(parser, values)
            if not parser.parse_optional_keyword("for"):
                return start
            size = parse_index(parser, values)
            return Span(start, size, parse_positive(parser) if parser.parse_optional_keyword("by") else 1)

        start, buffer, values = parser.pos, parse_operand(parser), dict[str, SSAValue]()
        indices = parse_list(parser, position)
        return checked(parser, lambda: cls.of(buffer, indices, values), start)

    def print(self, printer: Printer) -> None:
        def position(x: Index | Span) -> None:
            print_index(printer, x.start if isinstance(x, Span) else x, values)
            if isinstance(x, Span):
                printer.print_string(" for ")
                print_index(printer, x.size, values)
                printer.print_string(f" by {x.step}" * (x.step != 1))

        values = numbered(self.variables)
        printer.print_string(" ")
        printer.print_ssa_value(self.buffer)
        with printer.in_square_brackets():
            printer.print_list(self._indices(list(values)), position)


@irdl_op_definition
class RampOp(Op):
    """An offset, plus a step for each partition and one for each column of an instruction's result."""

    name = "nki.ramp"

    variables = var_operand_def(IndexType)
    result = result_def(TensorType(i32, _ANY_TILE))
    offset = prop_def(AffineMapAttr)
    steps = prop_def(DenseArrayBase.constr(i64))
    traits = traits_def(Pure())

    @classmethod
    def of(cls, offset: Index, steps: tuple[int, ...], values: Mapping[str, SSAValue]) -> Self:
        offset_map, operands = to_map([offset], values)
        properties = {"offset": offset_map, "steps": INTEGERS.encode(steps)}
        return cls.create(operands=operands, result_types=[TensorType(i32, _ANY_TILE)], properties=properties)

    @property
    def value(self) -> Ramp:
        return Ramp(from_map(self.offset, variable_names(self.variables))[0], *map(int, self.steps.get_values()))

    def verify_(self) -> None:
        verify_in_stage(self)
        offsets = from_map(self.offset, variable_names(self.variables))
        require((len(offsets), len(self.steps)) == (1, 2), "needs one offset and two steps")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values: dict[str, SSAValue] = {}
        offset = parse_index(parser, values)
        parser.parse_keyword("by")
        steps = parse_ints(parser)
        return checked(parser, lambda: cls.of(offset, steps, values))

    def print(self, printer: Printer) -> None:
        values = numbered(self.variables)
        printer.print_string(" ")
        print_index(printer, from_map(self.offset, list(values))[0], values)
        printer.print_string(f" by {format_ints(tuple(map(int, self.steps.get_values())))}")
