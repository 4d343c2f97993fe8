"""Models of other kinds, and from other converters, than the reference ones."""

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

from npu.compiler import compile
from npu.compiler.frontends.onnx import import_onnx
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.compiled import checked, kernel_ops
from support.needs import ROOT
from support.onnx_graphs import Net, op_names, reference, run_nn, snr_db
from support.reference_models import reference_model

LEAST_DB = {"keep": 70, "native": 35}
QUANTIZED_DB = 30
TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@pytest.mark.slow
@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize(
    "name", ["wav2vec2", "whisper", "detr", "t5", "gpt2", "dinov2", "minilm-dynamic", "minilm-fused"]
)
def test_pretrained(name, precision, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    path, inputs, expected = reference_model(name, "more_models.py")
    least_db = QUANTIZED_DB if name == "minilm-dynamic" else LEAST_DB[precision]
    checked(path, inputs, expected=expected, precision=precision, least_db=least_db)


def channels_last_network():
    """Residual blocks, a squeeze-and-excite gate and an upsampled skip, as a plain conversion from Keras has them."""
    net = Net(opset=17)

    def conv(x, inputs, **attributes):
        y = net.conv(net.op("Transpose", x, perm=TO_FIRST), inputs, 8, **attributes)
        scaled = net.op("Mul", net.op("Transpose", y, perm=TO_LAST), net.random(8))
        return net.op("Relu", net.op("Add", scaled, net.random(8)))

    x = skip = conv(net.input("x", (1, 12, 16, 3), ["unk__6", -1, -1, 3]), 3)
    x = conv(net.op("Pad", x, [0, 0, 0, 0, 0, 1, 1, 0]), 8, pads=[0] * 4, strides=[2, 2])
    for _ in range(2):
        x = net.op("Add", x, conv(x, 8))
    x = net.op("Mul", x, net.op("Sigmoid", conv(net.op("ReduceMean", x, axes=[1, 2]), 8, size=1)))
    x = net.op("Concat", net.op("Resize", x, "", [1.0, 2.0, 2.0, 1.0]), skip, axis=3)
    x = net.op("Slice", net.op("Softmax", x), [2], [14], [3])
    return net.model(conv(x, 12)), net.sample


def test_transposes_between_convolutions_cancel():
    model, inputs = channels_last_network()
    module = import_onnx(model, {"x": inputs["x"].shape})
    assert op_names(module).count("transpose") == 12
    run_pipeline(module, parse_pipeline("cancel-transposes,canonicalize"))
    assert op_names(module).count("transpose") == 2
    ((name, expected),) = reference(model, inputs).items()
    assert snr_db(run_nn(module, inputs)[name], expected) > 100
    assert kernel_ops(checked(model, inputs)).count("transpose") <= 2


def test_nothing_is_rounded_before_a_dynamic_quantization(tmp_path):
    net = Net(opset=17)
    x = net.input("x", (16, 64))
    for _ in range(3):
        x = net.op("Softmax", net.op("MatMul", net.op("MatMul", x, net.op("Transpose", x)), x))
        x = net.op("MatMul", x, net.random(64, 64, scale=0.3))
    model = net.model(x)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    quantize_dynamic(model, tmp_path / "model.onnx")
    program = checked(tmp_path / "model.onnx", net.sample, least_db=60)
    assert "dynamic quantization, at node" in program.report["warnings"][0]


@pytest.mark.parametrize("target", ["sm8650", "m1", "trn1"])
def test_poor_agreement_on_a_sample_is_a_warning_on_every_chip(target):
    """The product cancels what all the inputs share, and so leaves mostly their rounding."""
    net = Net()
    x = net.input("x", 500 + net.random(32, 64))
    model = net.model(net.op("MatMul", x, np.float32(np.eye(64) - np.roll(np.eye(64), 1, 0)), name="y"))
    program = compile(model, target, precision="native", inputs=net.sample)
    measured = 10 ** (-snr_db(program.run(net.sample)["y"], reference(model, net.sample)["y"]) / 20)
    assert 0.01 < program.report["precision_error"] == pytest.approx(measured, rel=0.1)
    assert any("gives output 'y' an error of" in warning for warning in program.report["warnings"])
