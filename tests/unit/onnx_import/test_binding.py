"""`--bind`, sizes of 0, and arrays in a sample that are no input."""

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError, compile, load, retile
from npu.tools import cli
from support import case_graphs
from support.onnx_graphs import Net, reference, snr_db

KERNEL = "def f(x, twice, shift):\n    return (x * 2 if twice else x) + shift\n"


def npu(*arguments):
    cli.run(list(map(str, arguments)))


@pytest.fixture
def rated(tmp_path):
    model, sample = case_graphs.branch_on_rate()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **sample, label=np.array(["cat"]))
    return tmp_path / "model.onnx", sample


def assert_right(outputs, model, sample, least_db=40):
    for name, expected in reference(model, sample).items():
        assert snr_db(outputs[name], expected) > least_db


@pytest.mark.parametrize(("target", "rate"), [("sm8650", 16000), ("sm8650", 8000), ("m1", 8000), ("trn1", 16000)])
def test_a_bound_input_chooses_the_branch_and_no_run_can_contradict_it(rated, tmp_path, target, rate):
    model, sample = rated
    sample["rate"] = np.array(rate)
    npu("compile", model, "--bind", f"rate={rate}", "--target", target, "-o", tmp_path / "out")
    program = load(tmp_path / "out")
    assert_right(program.run({"x": sample["x"]}), model, sample)
    assert not program.simulate(sample).notes
    for other in 44100, rate + 0.5:
        with pytest.raises(NpuError, match=f"'rate' is bound to {rate}, but .* differs: {other}"):
            program.run(sample | {"rate": np.array(other)})


def test_the_refusal_suggests_the_samples_value(rated):
    model, sample = rated
    with pytest.raises(NpuError, match="--bind rate=16000,"):
        compile(model, "sm8650", inputs=sample)
    with pytest.raises(NpuError, match="--bind rate=VALUE,"):
        compile(model, "sm8650")


def test_retile_binds_and_ignores_an_extra_array(rated, tmp_path):
    model, sample = rated
    result = retile(model, tmp_path / "r.onnx", "sm8650", inputs=tmp_path / "sample.npz", bind={"rate": 16000})
    assert "ignored 'label'" in result.summary()
    assert_right(reference(tmp_path / "r.onnx", {"x": sample["x"]}), model, sample, 100)


def test_a_value_comes_from_a_file_and_an_extra_array_gets_a_note(rated, tmp_path, capsys):
    flags = "--inputs", tmp_path / "sample.npz", "--bind", f"rate={tmp_path / 'sample.npz'}"
    npu("import", rated[0], *flags, "-o", tmp_path / "model.mlir")
    assert "note: ignored 'label'" in capsys.readouterr().err
    npu("compile", rated[0], *flags, "--target", "sm8650", "-o", tmp_path / "out")
    assert "ignored 'label'" in capsys.readouterr().out


def test_a_list_decides_a_shape():
    net = Net()
    model = net.model(net.op("Reshape", net.input("x", (2, 6)), net.input("to", np.array([3, 4]), ["rank"])))
    assert_right(compile(model, "sm8650", bind={"to": [3, 4]}).run(net.sample), model, net.sample)


def test_an_argument_of_ir_is_bound(tmp_path):
    net = Net()
    model = net.model(net.op("Sub", net.input("a", np.full(4, 0.1, np.float32)), net.input("b", (4,))))
    onnx.save(model, tmp_path / "model.onnx")
    npu("import", tmp_path / "model.onnx", "-o", tmp_path / "model.mlir")
    program = compile(tmp_path / "model.mlir", "sm8650", bind={"a": 0.1})
    assert_right(program.run({"b": net.sample["b"]}), model, net.sample)
    assert_right(program.run(net.sample), model, net.sample)


def test_parameters_of_a_function_are_bound(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    kernel, x = f"{tmp_path / 'k.py'}:f", np.ones((4, 2), np.float32)
    program = compile(kernel, "sm8650", inputs={"x": x, "label": x}, bind={"twice": True, "shift": [1.0, 2.0]})
    assert program.run({"x": x})["out"].tolist() == [[3, 4]] * 4
    flags = "--shape", "x=4x2", "--bind", "twice=false", "--bind", "shift=0.5", "--no-cache"
    npu("superopt", kernel, *flags, "--target", "trn1", "-o", tmp_path / "out")
    assert (load(tmp_path / "out").run({"x": x})["out"] == 1.5).all()


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        ({"rat": 1}, "no input 'rat' to bind; did you mean 'rate'"),
        ({"rate": 1.5}, "does not fit int64"),
        ({"rate": [1, 2]}, r"cannot be \[2\]"),
        ({"rate": "fast"}, "cannot be bound to 'fast'"),
        ({"rate": [[1], []]}, "differ in length"),
    ],
)
def test_a_wrong_binding_is_refused(rated, bind, message):
    with pytest.raises(NpuError, match=message):
        compile(rated[0], "sm8650", bind=bind)


@pytest.mark.parametrize("flags", [("--shape", "past=1x0x4"), ("--dim", "seen=0")])
def test_a_size_may_be_zero(tmp_path, flags):
    model, sample = case_graphs.empty_cache()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "seen"
    onnx.save(model, tmp_path / "model.onnx")
    npu("compile", tmp_path / "model.onnx", *flags, "--target", "sm8650", "-o", tmp_path / "out")
    assert_right(load(tmp_path / "out").run(sample), model, sample)
