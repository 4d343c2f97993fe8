"""A `dense_resource` keeps its data, however often and beside whatever it is read."""

import numpy as np
import pytest

from npu.compiler import NpuError, load
from npu.compiler.text.modules import parse_module, print_module
from npu.tools import opt


def adding(values, name="w"):
    blob = np.array(values, "<f4").tobytes().hex().upper()
    return f"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %w = arith.constant dense_resource<{name}> : tensor<2xf32>
      %v = arith.constant dense_resource<{name}> : tensor<2xf32>
      %y = arith.addf %x, %w : tensor<2xf32>
      %z = arith.addf %y, %v : tensor<2xf32>
      return %z : tensor<2xf32>
    }}
    {{-# dialect_resources: {{ builtin: {{ {name}: "0x04000000{blob}" }} }} #-}}"""


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"]])
@pytest.mark.parametrize("name", ["w", '"a weight"'])
def test_round_trips(name, flags, tmp_path):
    path, texts = tmp_path / "model.mlir", []
    path.write_text(adding([1, 2], name))
    for _ in range(3):
        assert opt.main([str(path), *flags, "-o", str(path)]) == 0
        texts.append(path.read_text())
        assert load(path).run({"input0": np.ones(2, np.float32)})["output0"].tolist() == [3, 5]
    assert len(set(texts)) == 1 and f"dense_resource<{name}>" in texts[0]


def test_modules_that_use_one_name_keep_their_own_data():
    first, second = parse_module(adding([1, 2])), parse_module(adding([2, 1]))
    assert '"0x040000000000803F00000040"' in print_module(first.clone())
    assert '"0x04000000000000400000803F"' in print_module(second)


def test_elided_data_is_not_taken_from_another_file(tmp_path):
    parse_module(adding([1, 2]))
    (tmp_path / "elided.mlir").write_text(adding([1, 2]).partition("{-#")[0])
    with pytest.raises(NpuError, match="has no data for the resource 'w'"):
        load(tmp_path / "elided.mlir")


@pytest.mark.parametrize(("start", "cause"), [('"0xZ', "pairs of hex digits"), ('"0x04000000", w: "0x', "given twice")])
def test_damaged_data(start, cause):
    with pytest.raises(NpuError, match=cause):
        parse_module(adding([1, 2]).replace('"0x', start))
