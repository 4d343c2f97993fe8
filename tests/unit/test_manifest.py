"""Compiling into a folder again removes what the last compile left there, and nothing of the user's."""

import json
import os
from contextlib import nullcontext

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
    with pytest.raises(NpuError, match="did not write") if damage else nullcontext():
        save(tmp_path, "sm8650")
    assert (tmp_path / "model.ane").exists()
