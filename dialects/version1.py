"""Reads the generic form of format version 1, whose attributes are gone from the dialects."""

from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from npu.dialects.nn.operator import OPERATORS, OTHER_OPERATORS, Operator, full_name
from npu.dialects.nn.ops import ComputeOp
from npu.dialects.nn.parameters import format_parameters, parse_parameters
from npu.dialects.properties import to_properties


@irdl_attr_definition
class OperatorAttr(Data[Operator]):
    """All of an op's parameters in one property, `operator`."""

    name = "nn.operator"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Operator:
        with parser.in_angle_brackets():
            known = OPERATORS | OTHER_OPERATORS
            return parse_parameters(parser, known[parser.parse_keyword_in(known)])

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{full_name(self.data)}{format_parameters(self.data)}>")


ATTRIBUTES: dict[str, type[Attribute]] = {cls.name: cls for cls in (OperatorAttr,)}


def upgrade(module: ModuleOp) -> None:
    """Give each op today's properties. What was wrong in version 1 is left for the verifier."""
    for op in module.walk():
        try:
            _upgrade(op)
        except VerifyException as error:
            raise OpError(op, f"'{op.name}' op {error}") from None


def _upgrade(op: Operation) -> None:
    old = op.properties.get("operator")
    if isinstance(op, ComputeOp) and isinstance(old, OperatorAttr) and type(old.data) is op.OPERATOR:
        del op.properties["operator"]
        op.properties.update(to_properties(old.data))
