"""The converters, by family. Importing this package enters them all in the table."""

from npu.compiler.frontends.onnx.ops import (
    activations,
    arithmetic,
    constants,
    control,
    convolution,
    einsum,
    fourier,
    indexing,
    microsoft,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    scatter,
    shapes,
)
