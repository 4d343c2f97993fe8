"""Attributes are equal when their bits are, which is what any pass that merges ops relies on."""

from dataclasses import MISSING, fields

import pytest
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from npu.compiler.text.modules import parse_module, print_module
from npu.dialects.context import NpuContext
from npu.dialects.nn.operator import OPERATORS
from npu.dialects.properties import to_properties

FLOATS = [(cls, field.name) for cls in OPERATORS.values() for field in fields(cls) if field.type is float]


@pytest.mark.parametrize(("cls", "name"), FLOATS)
def test_every_float_parameter(cls, name):
    required = {field.name: () for field in fields(cls) if field.default is MISSING}
    attributes = [to_properties(cls(**{**required, name: float(text)})).get(name) for text in ("0", "-0", "nan", "nan")]
    assert attributes[0] != attributes[1] and attributes[2] == attributes[3]
    assert len(set(attributes)) == 3


@pytest.mark.parametrize("op", ["nn.pad %x <pads = [1, 1], fill = {}>", "nn.constant {}"])
@pytest.mark.parametrize(("first", "second", "left"), [("0.0", "-0.0", 2), ("nan", "nan", 1), ("1.0", "1.0", 1)])
def test_upstream_cse(op, first, second, left):
    module = parse_module(f"""func.func @main(%x: tensor<2xf32>) -> (tensor<4xf32>, tensor<4xf32>) {{
      %a = {op.format(first)} : tensor<4xf32>
      %b = {op.format(second)} : tensor<4xf32>
      func.return %a, %b : tensor<4xf32>, tensor<4xf32>
    }}""")
    CommonSubexpressionElimination().apply(NpuContext(), module)
    assert print_module(module).count(op.split()[0]) == left
