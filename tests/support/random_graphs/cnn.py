"""Random convolutional networks."""

from math import prod

from support.random_graphs.layers import Layers


class Cnn(Layers):
    layers = (
        *("block", "block", "block", "skip", "pool", "concat", "upsample"),
        *("padded", "cropped", "gate", "strips", "norm"),
    )

    def image(self):
        return self.pick(1, 1, 1, 2), self.pick(3, 8, 12), *self.sides((16, 24, 37), (19, 32, 70))

    def start(self):
        return self.convolve(self.feed(self.normal(self.image())))

    def geometry(self, x, keep_shape):
        """The filters' shape and the attributes of a convolution."""
        _, channels, *extents = self.shape(x)
        groups = self.pick(1, 1, 1, channels, *[count for count in (2, 4) if channels % count == 0])
        widths = [width for width in (8, 16, 24, 37, 70) if self.has_room(x, width / channels)] or [8]
        outputs = channels if keep_shape else max(1, self.pick(*widths) // groups) * groups
        window = self.pick((1, 1), (3, 3), (3, 3), (5, 5), (1, 3), (3, 1))
        dilations = self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 2))
        strides, pads = (1, 1), tuple(size // 2 * gap for size, gap in zip(window, dilations, strict=True)) * 2
        if not keep_shape and min(extents) > 10:
            strides = self.pick((1, 1), (1, 1), (2, 2), (2, 1))
            pads = self.pick(pads, pads, (0, 0, 0, 0), (0, 1, 2, 1))
        attributes = {"strides": strides, "dilations": dilations, "pads": pads, "group": groups}
        return (outputs, channels // groups, *window), attributes

    def convolve(self, x, keep_shape=False):
        filters, attributes = self.geometry(x, keep_shape)
        weights, bias = self.normal(filters, prod(filters[1:]) ** -0.5), self.normal(filters[:1], 0.3)
        return self.op("Conv", x, weights, *self.pick([], [bias]), **attributes)

    def norm(self, x):
        channels = self.shape(x)[1]
        if self.one_in(3):
            gain, bias, mean, variance = (self.normal((channels,), 0.1, middle) for middle in (1, 0, 0, 1))
            return self.op("BatchNormalization", x, gain, bias, mean, variance)
        return self.affine(x, self.pick(*[(channels, 1, 1)] * 3, self.shape(x)[-1:]))

    def block(self, x):
        x = self.convolve(self.norm(x) if self.one_in(3) else x)
        return self.activation(self.norm(x) if self.one_in(2) else x)

    def skip(self, x):
        return self.op("Add", self.convolve(self.activation(self.convolve(x, True)), True), self.residual(x))

    def window(self, x):
        """The attributes of a pool."""
        side, stride = self.pick(2, 3), self.pick(1, 2) if min(self.shape(x)[2:]) > 7 else 1
        pads = (side // 2, side // 2, (side - 1) // 2, (side - 1) // 2)
        return {"kernel_shape": (side, side), "strides": (stride, stride), "pads": pads}

    def pool(self, x):
        if self.one_in(2):
            return self.op("MaxPool", x, **self.window(x))
        return self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **self.window(x))

    def concat(self, x):
        if not self.has_room(x, 2):
            return self.pool(x)
        parts = self.convolve(x, True), self.earlier(x, lambda shape: shape[2:] == self.shape(x)[2:])
        return self.moved("Concat", *self.pick(parts, parts[::-1]), axis=1)

    def moved(self, op_type, *inputs, **attributes):
        """An op that only moves elements."""
        return self.op(op_type, *inputs, **attributes)

    def upsample(self, x):
        if self.has_room(x, 4):
            batch, channels, height, width = self.shape(x)
            x = self.moved("Resize", x, "", "", [batch, channels, 2 * height, 2 * width], mode="nearest")
        return self.convolve(x)

    def padded(self, x):
        top, left, bottom, right = (self.pick(0, 1, 2) for _ in range(4))
        return self.convolve(self.moved("Pad", x, [0, 0, top, left, 0, 0, bottom, right], self.pick(0.0, 0.0, 1.0)))

    def cropped(self, x):
        return self.crop(x, self.pick((1,), (2, 3), (1, 3)))

    def gate(self, x):
        channels = self.shape(x)[1]
        weights = self.normal((channels, channels, 1, 1), channels**-0.5)
        return self.op("Mul", x, self.op("Sigmoid", self.op("Conv", self.op("GlobalAveragePool", x), weights)))

    def strips(self, x):
        """Gates by one statistic of the rows and of the columns."""
        kind = self.pick("ReduceMean", "ReduceMax")
        rows, columns = (self.op(kind, x, [axis]) for axis in (2, 3))
        return self.op("Mul", x, self.op("Sigmoid", self.op("Sub", rows, columns)))
