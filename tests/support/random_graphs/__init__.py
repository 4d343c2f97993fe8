"""Seeded random ONNX models for property tests.

Every layer keeps its values near unit size and has no cliffs (no comparisons, no small divisors), so two correct
ways to compute a model differ by rounding alone.
"""

import numpy as np

from npu.compiler.frontends.onnx import import_onnx
from support.random_graphs.algebra import Algebra, Matrices, Squares
from support.random_graphs.cnn import Cnn
from support.random_graphs.quantized import Quantized
from support.random_graphs.transformer import Transformer

KINDS = {"cnn": Cnn, "transformer": Transformer, "algebra": Algebra, "matrices": Matrices, "squares": Squares}


def random_model(seed, dtype=np.float32, size=1.0, layers=8, kind=None, without=()):
    """A `ModelProto` and its inputs by name. Its outputs are y0, y1 and so on.

    `kind` is one of `KINDS`; by default one of the first three, for `seed % 3` of 0, 1 or 2. An 8-bit integer `dtype`
    gives a CNN in QDQ form, with fp32 inputs and outputs. `size` scales the number of elements in the activations,
    which at 1 take from a few KB to a few hundred. `without` names layers to leave out.
    """
    dtype = np.dtype(dtype)
    generator = Quantized if dtype.kind in "iu" else KINDS[kind or list(KINDS)[seed % 3]]
    return generator(seed, dtype, size).generate(layers, without)


def random_graph(*arguments, **options):
    """A `random_model`, imported as a module of `nn` ops, and its inputs."""
    model, inputs = random_model(*arguments, **options)
    return import_onnx(model), inputs
