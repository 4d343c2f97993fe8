"""Compiling into a folder again removes what the last compile left there, and nothing of the user's."""

import json
import os

import pytest

from npu.compiler import NpuError, compile
from npu.compiler.storage.manifest import MANIFEST_FILE
from support.onnx_graphs import Net


def save(folder, target, emit=None):
    net = Net()
    compile(net.model(net.op("Relu", net.input("x", (128, 128)))), target).save(folder, emit)
    return set(os.listdir(folder))


def test_a_folder_ends_up_as_a_fresh_one_would(tmp_path):
    for index, build in enumerate([("sm8650", "c"), ("m1",), ("trn1",), ("sm8650", "c"), ("sm8650",)]):
        assert save(tmp_path / "reused", *build) == save(tmp_path / str(index), *build)


def test_files_that_the_user_wrote_or_changed_stay(tmp_path):
    theirs = {"kernel.py", "model.c", "tasks.tds"}
    for name in theirs - {"tasks.tds"}:
        (tmp_path / name).write_text("mine")
    assert theirs <= save(tmp_path, "m1")
    (tmp_path / "tasks.tds").write_text("mine")
    assert save(tmp_path, "sm8650") & {*theirs, "model.ane", "kernels.bin"} == theirs


@pytest.mark.parametrize("used_before", [False, True])
def test_a_file_of_the_user_with_one_of_our_names_is_not_replaced(used_before, tmp_path):
    before = save(tmp_path, "m1") if used_before else set()
    (tmp_path / "kernel.py").write_text("mine")
    with pytest.raises(NpuError, match=r"kernel\.py: error: .* which npu did not write"):
        save(tmp_path, "trn1")
    assert (tmp_path / "kernel.py").read_text() == "mine" and set(os.listdir(tmp_path)) == {*before, "kernel.py"}


@pytest.mark.parametrize("damage", ["{", "3", "[1]", None])
def test_a_damaged_manifest_removes_nothing(damage, tmp_path):
    save(tmp_path, "m1")
    names = json.loads((tmp_path / MANIFEST_FILE).read_text())
    (tmp_path / MANIFEST_FILE).write_text(damage or json.dumps(dict.fromkeys(names)))
    with pytest.raises(NpuError, match="did not write" if damage else "has been changed"):
        save(tmp_path, "sm8650")
    assert (tmp_path / "model.ane").exists()


@pytest.mark.parametrize(
    ("name", "build"), [("npu_dma.h", ("sm8650", "c")), ("program.mlir", ("m1",)), ("kernel.py", ("trn1",))]
)
def test_an_edited_file_is_not_replaced(name, build, tmp_path):
    names = save(tmp_path, *build)
    (tmp_path / name).write_text("mine")
    with pytest.raises(NpuError, match=f"{name}: error: .* has been changed since"):
        save(tmp_path, *build)
    assert (tmp_path / name).read_text() == "mine" and set(os.listdir(tmp_path)) == names
    (tmp_path / name).rename(tmp_path / "mine")
    assert save(tmp_path, *build) == {*names, "mine"}


def test_a_changed_file_that_already_holds_the_new_contents_is_no_obstacle(tmp_path):
    save(tmp_path / "old", "sm8650")
    names = save(tmp_path / "new", "sm8550")
    (tmp_path / "new" / "program.mlir").replace(tmp_path / "old" / "program.mlir")
    assert save(tmp_path / "old", "sm8550") == names
