"""The op of every instruction. As in `linalg`, it gives a tensor from tensors, or else writes to buffers.

%y = nki.nc_matmul %a, %b : tensor<64x32xf32>
nki.nc_matmul %a, %b -> %psum accumulate %k
nki.activation %x, %scale, %bias <op = exp> -> %y, %row_sums
"""

from collections.abc import Sequence, Set
from typing import Self

from xdsl.dialects.builtin import I64, IndexType, IntegerAttr, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import opt_prop_def, opt_result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect

from npu.dialects import nn
from npu.dialects.effects import effects
from npu.dialects.nki.instruction import Instruction
from npu.dialects.nki.loops import loop_name, verify_in_stage
from npu.dialects.nki.operands import RampOp, SliceOp
from npu.dialects.nki.program import Argument, BufferSlice, Issue
from npu.dialects.nn.ops import BASES
from npu.dialects.nn.parameters import format_parameters, parse_parameters
from npu.dialects.properties import INTEGER, to_properties
from npu.dialects.syntax import checked, parse_operand, require
from npu.dialects.tensors import is_float


class WritesTargets(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        assert isinstance(op, InstructionOp)
        sources, targets, _ = op.parts
        return effects([*sources, *targets], targets) if targets else set()


class InstructionOp(nn.ComputeOp):
    arguments = var_operand_def()
    """The sources, then the targets, then any round from which on the instruction adds to its target."""
    result = opt_result_def(TensorType)  # type: ignore[assignment]
    writes = opt_prop_def(IntegerAttr[I64])
    """How many of the arguments are targets."""
    traits = traits_def(WritesTargets())

    @staticmethod
    def issuing(
        instruction: nn.Operator, sources: Sequence[SSAValue], targets: Sequence[SSAValue], rounds: Sequence[SSAValue]
    ) -> nn.ComputeOp:
        properties = {**to_properties(instruction), "writes": INTEGER.encode(len(targets))}
        return nn.op_class(type(instruction)).create(operands=[*sources, *targets, *rounds], properties=properties)

    @property
    def parts(self) -> tuple[Sequence[SSAValue], Sequence[SSAValue], Sequence[SSAValue]]:
        operands, written = tuple(self.operands), self.writes.value.data if self.writes else 0
        end = len(operands) - bool(operands and isinstance(operands[-1].type, IndexType))
        return operands[: end - written], operands[end - written : end], operands[end:]

    @property
    def issue(self) -> Issue:
        sources, targets, rounds = self.parts
        views = [view for view in map(_argument, targets) if isinstance(view, BufferSlice)]
        require(len(views) == len(targets), "can write only to slices")
        assert isinstance(self.operator, Instruction)
        return Issue(
            self.operator, views[0], tuple(map(_argument, sources)), next(map(loop_name, rounds), None), *views[1:]
        )

    def verify_(self) -> None:
        if self.writes is None:
            require(self.results, "needs a result, or else a target")
            super().verify_()
            return
        verify_in_stage(self)
        count = self.writes.value.data
        require(count in (1, 2) and count == len(self.parts[1]) and not self.results, "writes one or two targets")
        _ = self.issue

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def operands() -> list[SSAValue]:
            return parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))

        sources, start = operands(), parser.pos
        instruction = parse_parameters(parser, cls.OPERATOR)
        if not parser.parse_optional_punctuation("->"):
            return cls.parse_result(parser, sources, instruction, start)
        targets, rounds = operands(), [parse_operand(parser)] if parser.parse_optional_keyword("accumulate") else []
        op = checked(parser, lambda: cls.issuing(instruction, sources, targets, rounds), start)
        assert isinstance(op, cls)
        return op

    def print(self, printer: Printer) -> None:
        if self.results:
            super().print(printer)
            return
        arrow = f" {format_parameters(self.operator)}".rstrip() + " -> "
        for text, values in zip((" ", arrow, " accumulate "), self.parts, strict=True):
            printer.print_string(text * bool(values))
            printer.print_list(values, printer.print_ssa_value)


def _argument(value: SSAValue) -> Argument:
    if isinstance(value.owner, SliceOp | RampOp):
        return value.owner.value
    constant = nn.constant_value(value)
    number = constant.splat() if constant and not constant.spec.rank and is_float(constant.spec.dtype) else None
    require(number is not None, "takes only slices, ramps and constant floats in a kernel")
    assert number is not None
    return float(number)


BASES[Instruction.dialect] = InstructionOp
