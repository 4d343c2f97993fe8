"""The ops of the `nn` dialect: `nn.constant`, and one op for each registered operator.

%y = nn.conv %x, %w, %bias <strides = [2, 2]> : tensor<1x64x112x112xf16>
"""

from functools import cache
from typing import ClassVar, Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Data, Operation, OpResult, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from npu.dialects.context import lookup_of
from npu.dialects.ir import PlainOp, traits
from npu.dialects.nn.data import Constant
from npu.dialects.nn.data_syntax import format_constant, parse_constant
from npu.dialects.nn.operator import OPERATORS, OTHER_OPERATORS, Operator, full_name, infer
from npu.dialects.nn.parameters import format_parameters, parse_parameters
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tensors import Spec, spec_of, tensor_type


@irdl_attr_definition
class OperatorAttr(Data[Operator]):
    name = "nn.operator"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Operator:
        with parser.in_angle_brackets():
            known = OPERATORS | OTHER_OPERATORS
            return parse_parameters(parser, known[parser.parse_keyword_in(known)])

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{full_name(self.data)}{format_parameters(self.data)}>")


@irdl_attr_definition
class ConstantAttr(Data[Constant]):
    name = "nn.data"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Constant:
        with parser.in_angle_brackets():
            return parse_constant(parser, lookup_of(parser.ctx))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_constant(self.data)}>")


class TensorOp(PlainOp):
    """An op with one tensor result and no effects."""

    traits = traits(Pure())

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def spec(self) -> Spec:
        return spec_of(self.results[0].type)


class ConstantOp(TensorOp):
    """A tensor that is written out, named by its digest, or made by a recipe from other constants."""

    name = "nn.constant"

    @classmethod
    def of(cls, value: Constant, location: LocationAttr | None = None) -> Self:
        properties = {"value": ConstantAttr(value)}
        return cls.create(result_types=[tensor_type(value.spec)], properties=properties, location=location)

    @property
    def value(self) -> Constant:
        return self.required("value", ConstantAttr).data

    def verify_(self) -> None:
        self.verify_shape(operands=(0,), results=1, properties=("value",))
        require(self.value.spec == self.spec, lambda: f"holds {self.value.spec} but gives {self.spec}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls.of(parse_constant(parser, lookup_of(parser.ctx)))
        op.attributes.update(parser.parse_optional_attr_dict())
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {format_constant(self.value)}")
        printer.print_op_attributes(self.attributes)


class ComputeOp(TensorOp):
    """Applies an operator. Match on `op.operator`; the subclasses only give each operator its op name."""

    operator_class: ClassVar[type[Operator]]

    @staticmethod
    def of(operator: Operator, *operands: SSAValue, location: LocationAttr | None = None) -> "ComputeOp":
        result = tensor_type(infer(operator, *[spec_of(operand.type) for operand in operands]))
        return op_class(type(operator)).create(
            operands=operands, result_types=[result], properties={"operator": OperatorAttr(operator)}, location=location
        )

    @property
    def operator(self) -> Operator:
        return self.required("operator", OperatorAttr).data

    @property
    def operand_specs(self) -> tuple[Spec, ...]:
        return tuple([spec_of(operand.type) for operand in self.operands])

    def verify_(self) -> None:
        self.verify_shape(operands=None, results=1, properties=("operator",))
        require(type(self.operator) is self.operator_class, lambda: f"cannot hold the operator '{self.operator.name}'")
        inferred = infer(self.operator, *self.operand_specs)
        require(inferred == self.spec, lambda: f"gives {inferred}, not {self.spec}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))
        properties = {"operator": OperatorAttr(parse_parameters(parser, cls.operator_class))}
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(
            operands=operands, result_types=[parser.parse_type()], properties=properties, attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value)
        if parameters := format_parameters(self.operator):
            printer.print_string(f" {parameters}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" : tensor<{self.spec}>")


@cache
def op_class(operator: type[Operator]) -> type[ComputeOp]:
    members = {"name": f"{operator.dialect}.{operator.name}", "operator_class": operator}
    return type(f"{operator.__name__}Op", (ComputeOp,), members)


def constant_value(value: SSAValue) -> Constant | None:
    return value.owner.value if isinstance(value.owner, ConstantOp) else None


def operator_of(item: SSAValue | Operation) -> Operator | None:
    """The operator of an op, or of the op that defines a value."""
    op = item.owner if isinstance(item, SSAValue) else item
    return op.operator if isinstance(op, ComputeOp) else None
