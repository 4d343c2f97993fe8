"""Turns an ONNX model into `nn` IR."""

from npu.compiler.frontends.onnx.importer import import_onnx
from npu.compiler.frontends.onnx.tensor import NotConstant

__all__ = ["NotConstant", "import_onnx"]
