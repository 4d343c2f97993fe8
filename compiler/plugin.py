"""The API for plug-ins, beside the `nn` dialect. `docs/tutorial.md` shows each name in use."""

from npu.compiler.frontends.onnx.tensor import Tensor as OnnxValue
from npu.compiler.frontends.onnx.tensor import apply
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.passes.forms.form import Form, LocalForm, Patch, Uses
from npu.passes.plugins import Place, Plugin

__all__ = ["Form", "LocalForm", "OnnxValue", "Patch", "Place", "Plugin", "Tensor", "TensorBuilder", "Uses", "apply"]
