"""The nine architectures that ship with the onnx package, with seeded random weights."""

import pytest

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import nn, vtcm
from npu.dialects.ir import entry
from support.compiled import checked, steps
from support.light_models import NAMES, light_model


@pytest.mark.parametrize("name", NAMES)
def test_compiles_and_runs(name):
    checked(*light_model(name))


@pytest.mark.parametrize("name", ["densenet121", "inception_v1"])
def test_concatenations_are_made_in_place(name):
    """Every copy that the program makes counts against it, whatever the copy is for."""
    model, inputs = light_model(name)
    concats = [op for op in entry(import_onnx(model)).body.ops if isinstance(nn.operator_of(op), nn.Concat)]
    copied = sum(copy.targets[0].spec.size for copy in steps(checked(model, inputs), vtcm.Copy))
    assert copied <= 0.1 * sum(op.spec.size for op in concats)
