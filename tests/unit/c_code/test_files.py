"""`--emit c` and `--on qemu` as a user meets them."""

import subprocess

import numpy as np
import pytest

from npu.compiler import NpuError, load
from npu.compiler.simulate.runners import qemu
from npu.dialects import nn, vtcm
from npu.dialects.tensors import F32, F64
from npu.tools import cli
from support.programs import ops_of
from support.qemu import assert_equal_on_qemu, compiled, module_of, need_qemu, source_of
from support.random_graphs import random_graph

C_FILES = {"model.c", "model.h", "model.weights", "harness.c", "npu_scalar.h", "npu_hvx.h", "npu_dma.h"}
MOST_FRAME_BYTES = 4096
X = {"x": np.linspace(-1, 1, 40, dtype=F32)}


def relu(folder, inputs=X, names=None):
    return compiled(module_of(lambda emit, x: [emit(nn.Relu(), x)], inputs, names), folder)


@pytest.fixture
def quantised(tmp_path, monkeypatch):
    """Works in a folder that has model.mlir and in.npz."""
    module, inputs = random_graph(3, np.uint8, size=0.3, layers=5)
    np.savez(tmp_path / "in.npz", **inputs)
    monkeypatch.chdir(tmp_path)
    return compiled(module, tmp_path)


def test_the_commands_write_c_and_run_it(quantised, tmp_path):
    need_qemu()
    for folder in ("out", "again"):
        assert cli.run(["compile", "model.mlir", "--target=sm8650", "--emit=c", "-o", folder]) == 0
    for name in C_FILES:
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "again" / name).read_bytes()
    for runner in ("simulator", "qemu"):
        assert cli.run(["run", "out", "--inputs=in.npz", f"--on={runner}", "-o", f"{runner}.npz"]) == 0
    assert (tmp_path / "qemu.npz").read_bytes() == (tmp_path / "simulator.npz").read_bytes()


def test_qemu_executes_vrmpy(quantised, tmp_path, monkeypatch):
    need_qemu()
    monkeypatch.setenv("QEMU_LOG", "in_asm")
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(tmp_path / "executed.txt"))
    quantised.run("in.npz", on="qemu")
    assert "vrmpy" in (tmp_path / "executed.txt").read_text()


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_the_c_has_no_warnings_and_no_buffers_but_the_arena(tmp_path, dtype):
    tools = need_qemu()
    program = compiled(random_graph(4, dtype, layers=6)[0], tmp_path)
    program.save(tmp_path, emit="c")
    strict = "-Wall", "-Wextra", "-Wvla", f"-Wframe-larger-than={MOST_FRAME_BYTES}", "-Werror"
    subprocess.run([tools.compiler, *qemu.C_FLAGS, *strict, "-S", "model.c", "harness.c"], cwd=tmp_path, check=True)
    statics = [
        line.split()[1].split(",")
        for line in (tmp_path / "model.s").read_text().splitlines()
        if line.startswith("\t.lcomm")
    ]
    large = {name: int(size) for name, size, *_ in statics if int(size) > MOST_FRAME_BYTES}
    assert large == {"vtcm": program.report["peak_bytes"]}


@pytest.mark.parametrize("name", ["*/ #error", "a\n#error", "??/", "{ports} %s \\", "größe \u202e", "int"])
def test_names_stay_text(tmp_path, name):
    inputs = {name: X["x"]}
    program = relu(tmp_path, inputs, [name + "'"])
    assert source_of(program).isascii()
    assert_equal_on_qemu(program, inputs)


def test_an_output_may_repeat_or_be_an_input(tmp_path):
    def function(emit, x):
        return [y := emit(nn.Abs(), x), x, y, emit.constant(np.arange(5))]

    assert_equal_on_qemu(compiled(module_of(function, X), tmp_path), X)


@pytest.mark.parametrize("rows", [6, 500], ids=["in a kernel", "by DMA"])
def test_an_index_outside_its_table_is_an_error(tmp_path, rows):
    table, inputs = np.arange(rows * 16, dtype=F32).reshape(rows, 16), {"ids": np.array([[0, -rows, 3], [-1, 2, 2]])}
    program = compiled(module_of(lambda emit, ids: [emit(nn.Gather(), emit.constant(table), ids)], inputs), tmp_path)
    assert_equal_on_qemu(program, inputs)
    with pytest.raises(NpuError, match="an index is outside its table"):
        program.run({"ids": inputs["ids"] - 1}, on="qemu")


def test_missing_programs_are_named(quantised, tmp_path, monkeypatch, capsys):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "clang").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    quantised.save("out", emit="c")
    assert cli.run(["run", "out", "--inputs=in.npz", "--on=qemu", "-o", "out.npz"]) == 1
    message = capsys.readouterr().err
    assert "needs ld.lld-19, qemu-hexagon on the PATH" in message and "apt-get install lld-19 qemu-user" in message
    assert not (tmp_path / "out.npz").exists()


def test_a_failing_compiler_is_quoted(tmp_path, monkeypatch):
    program = relu(tmp_path)
    for name in ("clang", "ld.lld", "qemu-hexagon"):
        (tmp_path / name).write_text("#!/bin/sh\necho no such target >&2\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NpuError, match=r"clang failed with status 1 .*: no such target"):
        program.run(X, on="qemu")


def test_qemu_has_no_counters(quantised, capsys):
    quantised.save("out")
    assert cli.run(["run", "out", "--inputs=in.npz", "--on=qemu", "--counters=c.json", "-o", "out.npz"]) == 1
    assert "only the simulator counts traffic" in capsys.readouterr().err


def test_only_a_hexagon_program_has_c(quantised):
    with pytest.raises(NpuError, match="only a program compiled for a Hexagon chip"):
        load("model.mlir").run("in.npz", on="qemu")


def test_an_edited_program_is_checked_first(tmp_path):
    program = relu(tmp_path)
    ops_of(program.module, vtcm.AllocOp)[0].offset = 1 << 30
    with pytest.raises(NpuError, match="budget"):
        source_of(program)


def test_f64_arithmetic_is_refused_and_nothing_is_written(tmp_path):
    program = relu(tmp_path, {"x": X["x"].astype(F64)})
    with pytest.raises(NpuError, match=r"'nn\.relu' computes in f64"):
        program.save(tmp_path / "out", emit="c")
    assert not (tmp_path / "out").exists()


def test_unknown_choices_are_refused(tmp_path):
    program = relu(tmp_path)
    with pytest.raises(NpuError, match="did you mean 'qemu'"):
        program.run(X, on="qmu")
    with pytest.raises(NpuError, match="cannot emit 'rust'"):
        program.save(tmp_path / "out", emit="rust")
