import numpy as np
import pytest

from npu.compiler.frontends.inputs import bind_inputs
from npu.compiler.text.modules import parse_module
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry

FUNCTION = entry(
    parse_module("""
func.func @main(%a: tensor<2xf32> {nn.name = "pixels"}, %b: tensor<2xi32> {nn.name = "tokens"}) -> tensor<2xf32> {
  func.return %a : tensor<2xf32>
}""")
)
GOOD = {"tokens": np.array([1, 2], np.int32), "pixels": np.array([0.5, -np.inf], np.float32)}


def test_arguments_come_in_the_order_of_the_function():
    (pixels, tokens), notes = bind_inputs(FUNCTION, GOOD)
    assert pixels is GOOD["pixels"] and tokens is GOOD["tokens"] and not notes


def test_safe_conversions_are_made_and_noted():
    given = {"pixels": np.array([0.1, -np.inf]), "tokens": np.array([1, -2], np.int64), "label": np.array(3)}
    (pixels, tokens), notes = bind_inputs(FUNCTION, given)
    assert (pixels.dtype, tokens.dtype, tokens.tolist()) == (np.float32, np.int32, [1, -2])
    assert notes == [
        "ignored 'label', which is not an input of the model",
        "converted input 'pixels' from float64 to float32",
        "converted input 'tokens' from int64 to int32",
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pixels": GOOD["pixels"]}, r"no array was given for 'tokens' \(2xi32\)"),
        ({"pixels": GOOD["pixels"], "token": GOOD["tokens"]}, "no input 'token'; did you mean 'tokens'"),
        (GOOD | {"pixels": np.zeros((1, 2))}, r"'pixels' has the shape \[1, 2\], but the program takes \[2\]"),
        (GOOD | {"pixels": np.array([0, 1e300])}, r"holds 1e\+300, which does not fit float32"),
        (GOOD | {"pixels": np.array([0, 2**24 + 1])}, "holds 16777217"),
        (GOOD | {"tokens": np.array([0, 2**31])}, "holds 2147483648"),
        (GOOD | {"tokens": np.array([0, 2**31], np.uint32)}, "holds 2147483648"),
        (GOOD | {"tokens": np.array([1, 1.5])}, "holds 1.5"),
        (GOOD | {"tokens": np.array([1, np.nan])}, "holds nan"),
        (GOOD | {"tokens": np.array(["a", "b"])}, "holds <U1"),
    ],
)
def test_rejections(arrays, message):
    with pytest.raises(NpuError, match=message):
        bind_inputs(FUNCTION, arrays)


def test_a_function_of_buffers_cannot_run():
    function = entry(parse_module("func.func @main(%a: !vtcm.buffer<2xf32>) {\n  func.return\n}"))
    with pytest.raises(NpuError, match="only a function of static tensors can run"):
        bind_inputs(function, {"input0": GOOD["pixels"]})
