"""A model in another format is named as such, with the way to ONNX."""

import onnx
import pytest

from npu.tools import cli
from support.onnx_graphs import Net


@pytest.mark.parametrize("command", ["compile --target m1", "import", "retile --target sm8650"])
@pytest.mark.parametrize(
    ("model", "file", "said"),
    [
        ("my m.tflite", "my m.tflite", ["LiteRT", "tf2onnx.convert --tflite 'my m.tflite' --output"]),
        ("m.PT2", "m.PT2", ["torch.export", "torch.onnx.export("]),
        ("m.mlmodelc/", "m.mlmodelc/model.mil", ["Core ML", ".mlpackage", "torch.onnx.export("]),
        ("m", "m/saved_model.pb", ["SavedModel", "--saved-model m "]),
        ("absent.tflite", "other", ["No such file"]),
    ],
)
def test_the_format_is_named(command, model, file, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    assert cli.run([*command.split(), model, "-o", "out.onnx"]) == 1
    message = capsys.readouterr().err
    assert all(words in message for words in said), message


def test_onnx_under_another_name_is_read(tmp_path):
    net = Net()
    onnx.save(net.model(net.op("Relu", net.input("x", (2,)))), tmp_path / "m.pt", format="protobuf")
    assert cli.run(["import", str(tmp_path / "m.pt"), "-o", str(tmp_path / "m.mlir")]) == 0
