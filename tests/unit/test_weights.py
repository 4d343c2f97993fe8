import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.compiler.text.modules import print_module, read_module, write_module
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, new_module
from npu.dialects.nn.sample import attach_sample, sample_of
from npu.dialects.tensors import DTYPE_NAMES, F16, F32, Spec, tensor_type
from npu.tools.opt import main

MATRIX = np.arange(2048, dtype=F32).reshape(32, 64)


def module_of(*values):
    build = nn.Builder(Block(arg_types=[tensor_type(Spec(MATRIX.shape, F32))]))
    build.block.add_op(ReturnOp(*map(build.constant, values)))
    return new_module(build.block, ["x"], [f"y{i}" for i in range(len(values))])


def arrays_of(module):
    return [op.value.array() for op in module.walk() if isinstance(op, nn.ConstantOp)]


@pytest.fixture
def saved(tmp_path):
    write_module(module_of(MATRIX), tmp_path / "m.mlir")
    return tmp_path / "m.mlir", tmp_path / "m.safetensors"


def test_safetensors_library_reads_every_type(tmp_path):
    arrays = {dtype: (np.arange(1025) % 3).astype(dtype) for dtype in DTYPE_NAMES}
    write_module(module_of(*arrays.values()), tmp_path / "m.mlir")
    theirs = dict(safetensors.deserialize((tmp_path / "m.safetensors").read_bytes()))
    entries = [theirs[nn.constant_of(array).key] for array in arrays.values()]
    names = "BOOL F8_E4M3 F8_E5M2 F16 BF16 F32 F64 I8 I16 I32 I64 U8 U16 U32 U64"
    assert {each["dtype"] for each in entries} == set(names.split())
    for array, stored, ours in zip(arrays.values(), entries, arrays_of(read_module(tmp_path / "m.mlir")), strict=True):
        assert bytes(stored["data"]) == ours.tobytes() == array.tobytes()
        assert ours.dtype == array.dtype and ours.flags.aligned


def test_we_read_what_the_library_writes(saved, tmp_path):
    saved[1].unlink()
    safetensors.numpy.save_file({nn.constant_of(MATRIX).key: MATRIX}, tmp_path / "theirs")
    np.testing.assert_array_equal(arrays_of(read_module(saved[0], tmp_path / "theirs"))[0], MATRIX)


def test_each_constant_is_stored_once_in_program_order_with_recipes_carried_out(tmp_path):
    recipe = nn.derive(nn.Cast(F16), nn.derive(nn.Transpose((1, 0)), nn.constant_of(MATRIX)))
    module = module_of(recipe, MATRIX + 1, recipe, np.ones(4, F32), MATRIX + 1)
    attach_sample(entry(module), {"x": MATRIX + 2})
    write_module(module, tmp_path / "m.mlir")
    data = (tmp_path / "m.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert list(header)[1:] == [nn.constant_of(MATRIX + 2).key, recipe.key, nn.constant_of(MATRIX + 1).key, "digests"]
    again = read_module(tmp_path / "m.mlir")
    np.testing.assert_array_equal(arrays_of(again)[0], MATRIX.T.astype(F16))
    assert not arrays_of(again)[0].flags.writeable, "it should come from the mapped file"
    assert sample_of(entry(again)) is not None and print_module(again) == print_module(module)


def test_output_may_overwrite_the_input(saved):
    before = [path.read_bytes() for path in saved]
    assert main([str(saved[0]), "-o", str(saved[0])]) == 0
    assert [path.read_bytes() for path in saved] == before


def test_only_an_output_file_needs_the_weights(saved, tmp_path, capsys):
    saved[1].rename(tmp_path / "moved")
    assert main([str(saved[0])]) == 0
    assert main([str(saved[0]), "-o", str(tmp_path / "out.mlir")]) == 1
    assert "name it with --weights" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.mlir", "moved"]
    assert main([str(saved[0]), "-o", str(tmp_path / "out.mlir"), "--weights", str(tmp_path / "moved")]) == 0
    assert (tmp_path / "out.safetensors").read_bytes() == (tmp_path / "moved").read_bytes()


def test_a_checkpoint_is_never_overwritten(tmp_path):
    safetensors.numpy.save_file({"embedding": MATRIX}, tmp_path / "model.safetensors")
    with pytest.raises(NpuError, match="which npu-opt did not write"):
        write_module(module_of(MATRIX), tmp_path / "model.mlir")
    assert list(safetensors.numpy.load_file(tmp_path / "model.safetensors")) == ["embedding"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], "cut short, 5 bytes before the end of weight"),
        (lambda data: data[:20], "header is cut short"),
        (lambda data: b"", "header is cut short"),
        (lambda data: b"version https://git-lfs", "not in safetensors format"),
        (lambda data: data.replace(b"[32,64]", b"[64,32]"), r"is F32 \[64, 32\] here, but the IR expects 32x64xf32"),
        (lambda data: data.replace(b"[0,8192]", b"[4,8192]"), "has 8188 bytes"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "do not match its digest"),
        (lambda data: data.replace(b"dtype", b"dtypo"), "is malformed"),
    ],
)
def test_damaged_file(saved, damage, message):
    saved[1].write_bytes(damage(saved[1].read_bytes()))
    with pytest.raises(NpuError, match=message) as raised:
        arrays_of(read_module(saved[0]))
    assert raised.value.place == str(saved[1])
