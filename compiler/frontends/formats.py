"""Formats of model that we do not read, and how each becomes ONNX."""

import os
import shlex
from pathlib import Path

_TF2ONNX = "convert it with `python -m tf2onnx.convert --{flag} {{path}} --output model.onnx`"
_FROM_SOURCE = "export the model that it was made from, as in `torch.onnx.export(model, example_inputs, 'model.onnx')`"
_CORE_ML = "a Core ML model outside its package", f"give the .mlpackage of an ML Program, or {_FROM_SOURCE}"
_PYTORCH = "a PyTorch checkpoint", "load it, and call `torch.onnx.export(model, example_inputs, 'model.onnx')`"
_KERAS = "a Keras model", "load it, and call `model.export('model.onnx', format='onnx')`"
_BY_SUFFIX = {
    ".tflite": ("a LiteRT (TensorFlow Lite) model", _TF2ONNX.format(flag="tflite")),
    ".pt2": (
        "a program from torch.export",
        'convert it with `python -c "import sys, torch; '
        "torch.onnx.export(torch.export.load(sys.argv[1]), f='model.onnx')\" {path}`",
    ),
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".pte": ("an ExecuTorch program", _FROM_SOURCE),
    ".mlpackage": ("a Core ML package", "`npu compile` and `npu tune --target m1` read it"),
    ".mlmodel": _CORE_ML,
    ".mlmodelc": _CORE_ML,
    ".keras": _KERAS,
    ".h5": _KERAS,
    ".dlc": ("a Qualcomm DLC container", _FROM_SOURCE),
    ".ort": ("a model in onnxruntime's own format", "use the .onnx file that it was made from"),
    ".gguf": ("a file of GGUF weights", _FROM_SOURCE),
    ".safetensors": ("a file of weights without a graph", _FROM_SOURCE),
}
_SAVED_MODEL = "a TensorFlow SavedModel", _TF2ONNX.format(flag="saved-model")


def foreign_format(path: Path) -> str | None:
    """For a path that could not be read as ONNX: what its name says that it is, and the way out."""
    found = _SAVED_MODEL if os.path.isfile(path / "saved_model.pb") else _BY_SUFFIX.get(path.suffix.lower())
    if found is None or not os.path.exists(path):
        return None
    kind, way_out = found
    return f"this is {kind}, not ONNX; {way_out.format(path=shlex.quote(str(path)))}"
