"""The converters of MIL's ops. Most put their parameters in the terms of ONNX's operator, and call its converter."""

from npu.compiler.frontends.coreml.ops import compressed, elementwise, images, indexing, layers, shapes
