"""The converters, by family. Importing this package enters them all in the table."""

from npu.compiler.frontends.onnx.ops import (
    activations,
    arithmetic,
    constants,
    convolution,
    einsum,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    shapes,
)
