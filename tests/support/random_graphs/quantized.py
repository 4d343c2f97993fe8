"""Random convolutional networks in QDQ form.

An activation's scale is a power of two and a weight's has three bits, so fp32 computes each sum without rounding.
The integer ops that we make of them must then equal onnxruntime's float ones bit for bit, ties included.
"""

from math import log2, prod

import numpy as np

from support.random_graphs.cnn import Cnn

_WEIGHT_SPREAD = 74
"""The standard deviation of integers drawn evenly from -127 to 127."""


class Quantized(Cnn):
    """Layers pass on the result of a `DequantizeLinear`."""

    layers = (*["convolve"] * 3, "skip", "pool", "concat", "upsample", "padded", "cropped", "gate", "dense")

    def __init__(self, seed, dtype, size):
        super().__init__(seed, np.dtype(np.float32), size)
        self.stored, self.grids = dtype, {}

    def start(self):
        self.usual = self.grid()
        return self.convolve(self.rounded(self.feed(self.normal(self.image()))))

    def grid(self):
        """A scale and a zero point."""
        zero = np.iinfo(self.stored).min + self.pick(128, 120, 135)
        return self.pick(1 / 32, 1 / 32, 1 / 16), np.array(zero, self.stored)

    def rounded(self, x, grid=None):
        """Most activations share one grid, which keeps joins in integers."""
        grid = grid or self.pick(self.usual, self.usual, self.grid())
        y = self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid), *grid)
        self.grids[y] = grid
        return y

    def parameters(self, x, shape, axis):
        """The weights and the bias of a product with `x`, whose channels lie along `axis` of the weights."""
        channels = shape[axis]
        unit = 2.0 ** -round(log2(6 * _WEIGHT_SPREAD * (prod(shape) / channels) ** 0.5))
        scale = np.asarray(self.rng.integers(5, 8, self.pick((channels,), ())) * unit, np.float32)
        weights = self.op("DequantizeLinear", self.rng.integers(-127, 128, shape, np.int8), scale, axis=axis)
        bias = self.rng.integers(-2000, 2000, channels, np.int32)
        return weights, self.op("DequantizeLinear", bias, np.asarray(scale * self.grids[x][0], np.float32), axis=0)

    def convolve(self, x, keep_shape=False):
        filters, attributes = self.geometry(x, keep_shape)
        y = self.op("Conv", x, *self.parameters(x, filters, 0), **attributes)
        return self.rounded(self.op("Relu", y) if self.one_in(2) else y)

    def dense(self, x):
        width = self.shape(x)[-1]
        weights, bias = self.parameters(x, (width, width), 1)
        return self.rounded(self.op("Add", self.op("MatMul", x, weights), bias))

    def blend(self, a, b):
        return self.rounded(self.op(self.pick("Add", "Sub"), a, b))

    def skip(self, x):
        return self.blend(x, self.convolve(x, True))

    def gate(self, x):
        return self.rounded(self.op("Mul", x, self.rounded(self.op("Clip", self.convolve(x, True), 0.0, 1.0))))

    def pool(self, x):
        """An average keeps its grid, on which a sum of nine is never a tie."""
        if self.one_in(3):
            return self.rounded(self.op("AveragePool", x, count_include_pad=1, **self.window(x)), self.grids[x])
        return self.moved("MaxPool", x, **self.window(x))

    def moved(self, op_type, *inputs, **attributes):
        return self.rounded(self.op(op_type, *inputs, **attributes))

    def slice(self, x, *bounds):
        return self.rounded(super().slice(x, *bounds), self.grids[x])
