"""Things that differ only where `==` does not look must not be taken for each other."""

import numpy as np
import pytest
from xdsl.ir import Block

from npu.compiler import compile
from npu.dialects import nn
from npu.dialects.tensors import F32, F64, Spec, tensor_type
from npu.passes.graph.algebra import same
from support.onnx_graphs import Net


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        (nn.Pad((1, 1), 0.0), nn.Pad((1, 1), -0.0), False),
        (nn.Pad((1, 1), float("nan")), nn.Pad((1, 1), float("nan")), True),
        (nn.Pad((1, 1), 1), nn.Pad((1, 1), 1.0), True),
        (nn.Reduce("sum", (0,), to=F64), nn.Reduce("sum", (0,)), False),
        (nn.MatMul(to=F64), nn.MatMul(), False),
        (nn.LayerNorm((0,)), nn.RmsNorm((0,)), False),
    ],
)
def test_operators(a, b, equal):
    assert (a == b, b == a, len({a, b}) == 1) == (equal,) * 3


def test_pads_with_zeros_of_either_sign_get_their_own_kernels():
    net = Net()
    pads = [net.op("Pad", net.input(name, (4, 8)), [0, 1, 0, 1], np.float32(x)) for name, x in (("a", 0), ("b", -0.0))]
    outputs = compile(net.model(*pads), "sm8650", precision="keep").run(net.sample)
    assert [np.signbit(outputs[name][0, 0]) for name in pads] == [False, True]


def test_integer_arithmetic_is_not_the_same_when_widened():
    build = nn.Builder(Block(arg_types=[tensor_type(Spec((4,), np.dtype(np.int8)))]))
    (x,) = build.block.args
    wide = build.cast(x, F32)
    assert not same(build.cast(build(nn.Mul(), x, x), F32), build(nn.Mul(), wide, wide))
    assert same(build(nn.Mul(), wide, wide), build(nn.Mul(), build.cast(x, F32), wide))
