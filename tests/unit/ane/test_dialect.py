"""The register table, and the way from a model's text to the same program."""

from collections import Counter

import numpy as np
import onnx
import pytest

from npu.compiler import load
from npu.dialects.ane.registers import BLOCKS, FIELDS, HEADER
from npu.dialects.ane.task import FULL, SHORT, Task, decode, encode
from npu.tools import cli, opt
from support.onnx_graphs import Net


def test_every_bit_belongs_to_one_field():
    owners = Counter((at, bit) for x in FIELDS.values() for at in x.addresses for bit in range(x.low, x.high + 1))
    assert set(owners.values()) == {1} and len(owners) == 32 * sum(block.words for block in BLOCKS)


@pytest.mark.parametrize("packets", [FULL, SHORT, ((0x4800, 3), (0x0, 16))])
def test_any_words_survive_decoding(packets):
    template = np.frombuffer(encode(Task.of({"TDE": 1}, packets)), "<u4")
    words = np.random.default_rng(0).integers(0, 1 << 32, template.size, np.uint32)
    starts = np.cumsum([11, *(1 + count for _, count in packets[:-1])])
    words[starts] = template[starts]
    words[(FIELDS["TDE"].address - HEADER) // 4] |= FIELDS["TDE"].mask
    assert encode(decode(words.tobytes())) == words.tobytes()


def test_the_reported_pipeline_reproduces_the_program(tmp_path):
    net = Net()
    onnx.save(net.model(net.op("Gelu", net.conv(net.input("x", (1, 16, 6, 6)), 16, 16))), tmp_path / "m.onnx")
    model, imported, folder, again = (str(tmp_path / name) for name in ("m.onnx", "m.mlir", "out", "again.mlir"))
    assert cli.run(["compile", model, "--target", "m3", "-o", folder, "--payload-offset", "0x800"]) == 0
    assert cli.run(["import", model, "-o", imported]) == 0
    pipeline = f"--pass-pipeline={load(folder).pipeline}"
    assert opt.main([imported, pipeline, "--mlir-print-debuginfo", "-o", again]) == 0
    assert (tmp_path / "again.mlir").read_text() == (tmp_path / "out" / "program.mlir").read_text()
