"""The operators that onnxruntime's optimizers and quantizers leave in a model, taken apart into standard ones."""

from npu.compiler.frontends.onnx.ops.microsoft import attention, fused, quantized
