"""Work is never placed on a vector unit that lacks its type."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from support.onnx_graphs import Net


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "f32"), (np.int32, "i32"), (np.int8, "i8")])
def test_a_missing_type_is_refused_at_the_users_node(dtype, name, tmp_path):
    net, chip = Net(), tmp_path / "chip.toml"
    x = net.input("x", np.ones((4, 64), dtype))
    model = net.model(net.op("Mul", x, x, name="square"))
    chip.write_text('base = "sm8650"\nvector_types = ["f16"]\n')
    with pytest.raises(NpuError, match=f"square.* computes in {name}, .* add it to vector_types"):
        compile(model, chip, precision="keep")
    chip.write_text(f'base = "sm8650"\nvector_types = ["f16", "{name}"]\n')
    assert compile(model, chip, precision="keep").report["fits"]
