"""Weights in files beside the model."""

import mmap

import numpy as np
import onnx
import pytest

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import ir
from npu.dialects.errors import NpuError
from support.onnx_graphs import Net, assert_imports_right


@pytest.fixture
def path(tmp_path):
    net = Net()
    y = net.op("MatMul", net.op("MatMul", net.input("x", (1, 32)), net.random(32, 32)), net.random(32, 32))
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(net.model(y), path, save_as_external_data=True, location="m.data")
    return path


def first_weight(path):
    return ir.entry(import_onnx(path)).body.block.first_op.value


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_weights_are_mapped_and_not_copied(path):
    assert_imports_right(path, {"x": Net().random(1, 32)})
    owner = first_weight(path).array()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)


def test_a_cache_of_links_to_blobs_loads(path, tmp_path):
    expected = first_weight(path)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate((path, path.with_name("m.data"))):
        file.rename(tmp_path / "blobs" / str(number))
        file.symlink_to(f"../blobs/{number}")
    assert first_weight(path) == expected


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_weights_may_not_come_from_outside_the_folder(path, tmp_path, way):
    outside = path.with_name("m.data").rename(tmp_path / "m.data")
    path.with_name("link").symlink_to(outside)
    relocate(path, {"parent": "../m.data", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(NpuError, match="outside the model's folder"):
        import_onnx(path)


def test_a_short_or_missing_file(path):
    data = path.with_name("m.data")
    data.write_bytes(data.read_bytes()[:5000])
    with pytest.raises(NpuError, match="has 5000 bytes, but the model reads up to byte 8192"):
        import_onnx(path)
    data.unlink()
    with pytest.raises(NpuError, match=r"'m\.data' was not found"):
        import_onnx(path)


def test_a_model_in_memory_has_no_folder(path):
    with pytest.raises(NpuError, match="give the model's path"):
        import_onnx(onnx.load(path, load_external_data=False))
