"""The layers that every kind of model has."""

from support.random_graphs import patterns
from support.random_graphs.builder import Generator


class Layers(Generator):
    def activation(self, x):
        match self.pick("Relu", "Relu", "Tanh", "gelu", "gelu", "silu", "clip"):
            case "gelu":
                return patterns.gelu(self, x)
            case "silu":
                gate = self.op("Mul", x, 1.702) if self.one_in(3) else x
                return self.op("Mul", x, self.op("Sigmoid", gate))
            case "clip":
                return self.op("Clip", x, self.pick(-1.0, 0.0), 2.0)
            case kind:
                return self.op(kind, x)

    def affine(self, x, shape):
        """A few steps of scaling and shifting, by scalars or by constants of `shape`."""
        for _ in range(self.pick(1, 2, 4)):
            kind, extents = self.pick("Mul", "Div", "Add", "Sub"), self.pick(shape, shape, ())
            constant = self.normal(extents, 0.1, 1.0) if kind in ("Mul", "Div") else self.normal(extents, 0.3)
            x = self.op(kind, *self.pick((x, constant), (x, constant) if kind == "Div" else (constant, x)))
        return x

    def residual(self, x):
        return self.op("Add", x, self.earlier(x, lambda shape: shape == self.shape(x)))

    def linear(self, x, width):
        depth = self.shape(x)[-1]
        weights, bias = self.normal((depth, width), depth**-0.5), self.normal((width,), 0.3)
        if self.rank(x) == 2 and self.one_in(3):
            return self.op("Gemm", x, weights.T, bias, transB=1, alpha=self.pick(1.0, 0.5))
        product = self.op("MatMul", x, weights)
        return self.op("Add", product, bias) if self.one_in(2) else product

    def swapped(self, x):
        """With its last two axes exchanged."""
        *batch, rows, columns = range(self.rank(x))
        return self.op("Transpose", x, perm=[*batch, columns, rows])

    def slice(self, x, axis, start, stop, step=1):
        return self.op("Slice", x, [start], [stop], [axis], [step])

    def crop(self, x, axes):
        for axis in axes:
            if (size := self.shape(x)[axis]) > 7:
                x = self.slice(x, axis, self.pick(0, 1, 3), self.pick(size, -1, -2), self.pick(1, 1, 2))
        return x
