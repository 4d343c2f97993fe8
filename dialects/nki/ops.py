"""`nki.kernel`: a whole NKI program, applied to tensors in HBM."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Data, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from npu.dialects.errors import NpuError
from npu.dialects.ir import PlainOp
from npu.dialects.nki.program import Kernel
from npu.dialects.nki.syntax import KernelReader, format_kernel
from npu.dialects.nki.tiles import held_dtype
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tensors import Spec, spec_of, tensor_type


@irdl_attr_definition
class KernelAttr(Data[Kernel]):
    name = "nki.loops"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Kernel:
        with parser.in_angle_brackets():
            return KernelReader(parser).kernel()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{' '.join(map(str.strip, format_kernel(self.data)))}>")


def _result_specs(kernel: Kernel) -> list[Spec]:
    specs = {buffer.name: Spec(buffer.shape, buffer.dtype) for buffer in (*kernel.arguments, *kernel.tensors)}
    return [specs[name] for name in kernel.results]


class KernelOp(PlainOp):
    """A whole program of loops and instructions on tiles, applied to tensors in HBM."""

    name = "nki.kernel"

    @classmethod
    def of(cls, kernel: Kernel, operands: Sequence[SSAValue], types: Sequence[Attribute] = ()) -> Self:
        """`types` are needed only for a result that the kernel holds otherwise: a scalar, or 64-bit integers."""
        types = types or [tensor_type(spec) for spec in _result_specs(kernel)]
        return cls.create(operands=operands, result_types=types, properties={"loops": KernelAttr(kernel)})

    @property
    def kernel(self) -> Kernel:
        return self.required("loops", KernelAttr).data

    def verify_(self) -> None:
        kernel = self.kernel
        self.verify_shape((len(kernel.arguments),), len(kernel.results), ("loops",))
        held = [Spec(shape or (1,), held_dtype(dtype)) for shape, dtype in map(spec_of, self.result_types)]
        require(held == _result_specs(kernel), "has results of the wrong types")
        for operand, argument in zip(self.operands, kernel.arguments, strict=True):
            given = spec_of(operand.type)
            require(given.size == Spec(argument.shape, argument.dtype).size, f"cannot pass {given} as {argument.name}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_operand(parser))
        parser.parse_punctuation("{")
        kernel = KernelReader(parser).kernel()
        parser.parse_punctuation("}")
        if not parser.parse_optional_punctuation(":"):
            return cls.of(kernel, operands)
        return cls.of(kernel, operands, parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type))

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(" {")
        with printer.indented():
            for line in format_kernel(self.kernel):
                printer.print_string(f"\n{line}")
        printer.print_string("\n}")
        if list(map(spec_of, self.result_types)) != _result_specs(self.kernel):
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)


def kernel_op(function: FuncOp) -> KernelOp:
    calls = [op for op in function.body.block.ops if isinstance(op, KernelOp)]
    if len(calls) != 1:
        raise NpuError(f"@{function.sym_name.data} must hold one nki.kernel, not {len(calls)}; use nki-pipeline")
    return calls[0]
