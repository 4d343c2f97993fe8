"""Random tensor algebra: views, reductions and products along any axes."""

from math import prod

from support.random_graphs import patterns
from support.random_graphs.layers import Layers


class Algebra(Layers):
    layers = (
        *("reshape", "reshape", "transpose", "transpose", "centre", "normalize", "crosswise", "scale", "mix"),
        *("activation", "residual", "mirror", "cropped", "concat", "project", "gram", "select_rows"),
    )
    widths = (16, 37, 70)

    def start(self):
        shape = self.pick(2, 4, 6), *self.sides((12, 37, 48), (16, 36, 70))
        return self.op("Add", self.feed(self.normal(shape)), self.feed(self.normal(shape[-1:])))

    def axis(self, x):
        return self.pick(*range(self.rank(x)))

    def long_axis(self, x):
        return self.pick(*[axis for axis, size in enumerate(self.shape(x)) if size >= min(8, max(self.shape(x)))])

    def thinned(self, x):
        """A shape that broadcasts to that of `x`."""
        return tuple(self.pick(1, size) for size in self.shape(x))[self.axis(x) :]

    def reshape(self, x):
        shape, axis = list(self.shape(x)), self.axis(x)
        if len(shape) > 2 and (len(shape) > 4 or self.one_in(2)):
            axis = min(axis, len(shape) - 2)
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            factor = self.pick(*[factor for factor in range(1, 13) if shape[axis] % factor == 0])
            shape[axis : axis + 1] = self.pick([factor, shape[axis] // factor], [shape[axis] // factor, factor])
        return self.op("Reshape", x, shape)

    def transpose(self, x):
        return self.op("Transpose", x, perm=self.rng.permutation(self.rank(x)).tolist())

    def mirror(self, x):
        """A square with its own transpose."""
        *_, rows, columns = self.shape(x)
        return self.blend(x, self.swapped(x)) if rows == columns else self.swapped(x)

    def centred(self, x, kind, axes):
        statistic, share = self.op(kind, x, axes), 0.5
        if kind == "ReduceSum":
            share /= prod(self.shape(x)[axis] for axis in axes)
        if self.one_in(3):
            statistic = self.op("Expand", statistic, self.shape(x))
        return self.op("Sub", x, self.op("Mul", statistic, share))

    def centre(self, x):
        kind = self.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
        return self.centred(x, kind, sorted({self.long_axis(x), self.axis(x)}))

    def softmax(self, x, axis):
        return self.op("Mul", patterns.softmax(self, x, axis), self.shape(x)[axis] ** 0.5)

    def summed(self, x, axis):
        return self.op("Div", self.op("CumSum", x, axis), self.shape(x)[axis] ** 0.5)

    def normalize(self, x):
        axis = self.long_axis(x)
        return patterns.norm(self, x, axis, 0.1) if self.one_in(2) else self.softmax(x, axis)

    def crosswise(self, x):
        """The same steps along each of the two longest axes of one tensor, which may be the model's input."""
        if self.one_in(2):
            self.expose(x)
            x = "x0"
        axes = sorted(range(self.rank(x)), key=self.shape(x).__getitem__)[-2:]
        kind = self.pick("softmax", "norm", "ReduceMean", "ReduceMax", "ReduceMin", "CumSum")

        def along(axis):
            rewind()
            if kind == "softmax":
                return patterns.softmax(self, x, axis)
            if kind == "CumSum":
                return self.summed(x, axis)
            return patterns.norm(self, x, axis, 0.1) if kind == "norm" else self.centred(x, kind, [axis])

        rewind = self.rewinder()
        return self.join(*map(along, axes))

    def scale(self, x):
        return self.affine(x, self.thinned(x))

    def mix(self, x):
        return self.op(self.pick("Add", "Mul", "Max"), x, self.feed(self.normal(self.thinned(x))))

    def cropped(self, x):
        return self.crop(x, [self.long_axis(x)])

    def concat(self, x):
        axis = self.axis(x)
        if not self.has_room(x, 2):
            return self.cropped(x)
        return self.op("Concat", self.crop(x, [axis]), self.activation(x), axis=axis)

    def project(self, x):
        """To one of `widths`, or to a square."""
        *_, rows, depth = self.shape(x)
        width = self.pick(*self.widths, rows, rows)
        return self.linear(x, width if self.has_room(x, width / depth) else min(depth, 16))

    def gram(self, x):
        """A product of two activations."""
        *_, rows, depth = self.shape(x)
        if not self.has_room(x, rows / depth):
            return self.transpose(x)
        return self.op("Div", self.op("MatMul", x, self.swapped(self.op("Tanh", x))), float(depth))

    def select_rows(self, x):
        axis = self.long_axis(x)
        count = self.shape(x)[axis]
        return self.op("Gather", x, self.rng.integers(-count, count, min(count, 37)), axis=axis)


class Matrices(Algebra):
    """What kernels are made of, on matrices whose sides fall on both sides of 128 and its multiples."""

    layers = (
        *("project", "project", "gram", "transpose", "mirror", "centre", "normalize", "crosswise", "crosswise"),
        *("scale", "mix", "activation", "function", "running_sum", "residual", "reshape", "reshape", "cropped"),
        *("concat", "look_up", "attend", "rotate"),
    )
    widths = (16, 70, 128, 150, 260)

    def start(self):
        lengths = 24, 100, 128, 130, 200, 256, 300
        x = self.feed(self.normal((*self.pick((), (), (), (2,)), *self.sides(lengths, lengths))))
        return self.activation(x) if self.one_in(2) else x

    def function(self, x):
        """Each is used where it is smooth."""
        kind = self.pick("Exp", "Erf", "Sigmoid", "Abs", "Neg", "Sqrt", "Log", "Div")
        if kind == "Exp":
            return self.op(kind, self.op("Min", x, 1.0))
        if kind not in ("Sqrt", "Log", "Div"):
            return self.op(kind, x)
        positive = self.op("Add", self.op("Mul", x, x), self.pick(1.0, 2.0))
        return self.op(kind, x, positive) if kind == "Div" else self.op(kind, positive)

    def running_sum(self, x):
        return self.summed(x, self.long_axis(x))

    def look_up(self, x):
        """Adds rows of a table, which an input chooses."""
        *leading, width = self.shape(x)
        ids = self.feed(self.rng.integers(-50, 50, leading))
        return self.op("Add", x, self.op("Gather", self.normal((50, width)), ids))

    def attend(self, x):
        *_, rows, depth = self.shape(x)
        if not self.has_room(x, rows / depth):
            return self.transpose(x)
        return patterns.attention(self, self.op("Tanh", x), self.feed(self.normal(self.shape(x))), x)

    def rotate(self, x):
        depth = self.shape(x)[-1]
        return patterns.rope(self, x) if depth % 2 == 0 and depth > 2 else self.mirror(x)


class Squares(Matrices):
    """One square matrix, and the layers that can read it both ways round."""

    layers = ("crosswise", "crosswise", "crosswise", "crosswise", "mirror", "gram", "normalize", "running_sum")

    def start(self):
        side = self.extent(24, 100, 128, 130, 200, axes=2)
        return self.feed(self.normal((side, side)))
