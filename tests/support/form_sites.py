"""Seeded models that hold a site for each form, in floats or in QDQ form."""

import numpy as np
from onnx import TensorProto, helper

from support.onnx_graphs import Net

INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
PRECISIONS = {"float": None, "w8a8": (np.int8, np.uint8), "w8a16": (np.uint8, np.uint16), "w4a16": (INT4, np.uint16)}


class Layers(Net):
    """Scales are powers of two and weights small, so quantized sums are exact in any order."""

    def __init__(self, seed, precision):
        super().__init__(opset=21)
        self.rng, self.types = np.random.default_rng(seed), PRECISIONS[precision]
        self.step = np.float32(2**-4 if precision == "w8a8" else 2**-8)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def rounded(self, x):
        if not self.types:
            return x
        pair = self.step, self.types[1](np.iinfo(self.types[1]).max // 2 - 3)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *pair), *pair)

    def layer(self, kind, *operands, **attributes):
        return self.rounded(self.op(kind, *operands, **attributes))

    def image(self, *shape, name="x"):
        return self.rounded(self.input(name, shape))

    def weight(self, *shape, axis=None):
        """With `axis`, there is a scale for each entry along it."""
        if not self.types:
            return self.random(*shape) / np.float32(4)
        count = () if axis is None else (shape[axis],)
        zero = np.asarray(self.rng.integers(100, 120, count) * (self.types[0] is np.uint8))
        spread = zero.reshape([-1 if each == axis else 1 for each in range(len(shape))])
        codes = (self.rng.integers(-7, 8, shape) + spread).astype(np.int16)
        self.scales = np.asarray(2.0 ** -self.rng.integers(4, 6, count), np.float32)
        along = {} if axis is None else {"axis": axis}
        return self.op(
            "DequantizeLinear", codes.astype(self.types[0]), self.scales, zero.astype(self.types[0]), **along
        )

    def conv(self, x, inputs, outputs, size=(3, 3), **attributes):
        operands = [self.weight(outputs, inputs, *size, axis=self.pick(0, None))]
        if self.pick(True, False) and self.types:
            codes, along = self.rng.integers(-99, 99, outputs, np.int32), {"axis": 0} if self.scales.ndim else {}
            operands.append(self.op("DequantizeLinear", codes, self.scales * self.step, **along))
        elif not self.types:
            operands += self.pick([], [self.random(outputs)])
        y = self.op("Conv", x, *operands, **{"pads": [n // 2 for n in size] * 2, **attributes})
        return self.rounded(self.op("Relu", y) if self.pick(True, False) else y)

    def window(self, least=1):
        size = self.rng.integers(least, least + 4, 2).tolist()
        return {"size": size, "pads": [int(self.rng.integers(n)) for n in size * 2]}

    def upsampled(self, x, factor):
        nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self.layer("Resize", x, "", np.array([1, 1, factor, factor], np.float32), **nearest)


def stem(net):
    stride, channels = net.pick(2, 2, 3), net.pick(1, 3, 4)
    x = net.image(net.pick(1, 2), channels, *net.rng.integers(12, 20, 2).tolist())
    return net.conv(x, channels, 8, strides=[stride] * 2, **net.window(stride + 1))


def narrow_chain(net):
    channels = net.pick(3, 24)
    x = net.image(1, channels, 12, 10)
    for width in net.rng.integers(1, 9, net.pick(1, 3)).tolist():
        x, channels = net.conv(x, channels, width, net.pick((3, 3), (1, 1), (5, 3))), width
        x = net.pick(x, net.layer("PRelu", x, net.weight(width, 1, 1)), net.layer("LeakyRelu", x, alpha=0.25))
    return x


def decoder(net):
    factor = net.pick(2, 3)
    parts = [net.upsampled(net.image(1, 4, 5, 6), factor), net.image(1, 3, 5 * factor, 6 * factor, name="skip")]
    x, channels = net.pick((parts[0], 4), *((net.layer("Concat", *order, axis=1), 7) for order in (parts, parts[::-1])))
    return net.conv(x, channels, 5, net.pick((3, 3), (1, 1), (5, 3)))


def upscaler(net):
    x, factor = net.image(1, 3, 6, 8), net.pick(2, 3)
    y = net.layer("DepthToSpace", net.conv(x, 3, 3 * factor**2), blocksize=factor, mode=net.pick("DCR", "CRD"))
    y = net.layer("Add", y, net.pick(net.upsampled(x, factor), net.weight(3, 1, 1)))
    return net.pick(y, net.layer("PRelu", y, net.weight(3, 1, 1)))


def transposed_sum(net):
    order = net.rng.permutation(3).tolist()
    a, b = (net.layer("Transpose", net.image(4, 5, 2, 6, name=name), perm=[3, *order]) for name in "ab")
    return net.layer("Tanh", net.layer("Add", a, b))


def affine(net):
    operands = net.image(1, 32, 5, 6), net.weight(32, 1, 1)
    y = net.op("Mul", *net.pick(operands, operands[::-1]))
    return net.rounded(net.pick(y, net.op("Relu", net.op("Add", y, net.weight(1, 32, 1, 1)))))


def gate(net):
    x = net.image(1, 3, 64, 72)
    return net.op("Mul", x, net.pick(net.op("GlobalAveragePool", x), net.op("ReduceSum", x, [2, 3])))


def pool(net):
    size = net.pick(3, 5)
    return net.layer("MaxPool", net.image(1, 3, net.pick(4, 7), 6), kernel_shape=[size] * 2, pads=[size // 2] * 4)


def windows(net):
    x = net.layer("Reshape", net.image(1, 36, 8), [1, 2, 3, 2, 3, 8])
    return net.layer("Reshape", net.layer("Transpose", x, perm=[0, 1, 3, 2, 4, 5]), [4, 9, 8])


def attention(net, rows=5):
    batch, heads = net.pick(1, 2), net.pick(2, 3)
    x = net.image(batch, rows, 8)

    def projected(order):
        y = net.layer("MatMul", x, net.weight(8, heads * 4, axis=net.pick(1, None)))
        y = net.pick(y, net.layer("Add", y, net.weight(heads * 4)))
        return net.layer("Transpose", net.layer("Reshape", y, [batch, rows, heads, 4]), perm=order)

    scores = net.layer("MatMul", projected([0, 2, 1, 3]), projected([0, 2, 3, 1]))
    mask = net.image(*net.pick((batch, 1, 1, rows), (rows, rows), (heads, rows, rows)), name="mask")
    y = net.layer("MatMul", net.layer("Softmax", net.layer("Add", scores, mask)), projected([0, 2, 1, 3]))
    shape = net.pick([batch, rows, heads * 4], [batch * rows, heads * 4])
    return net.layer("Reshape", net.layer("Transpose", y, perm=[0, 2, 1, 3]), shape)


def long_attention(net):
    return attention(net, net.pick(33, 37))


def linear(net):
    operands = net.op("MatMul", net.image(2, 5, 8), net.weight(8, 6)), net.random(*net.pick((6,), (1, 1, 6)))
    return net.op("Add", *net.pick(operands, operands[::-1]))


def norm(net):
    x = net.image(2, 5, 16)
    x = net.pick(x, net.op("Sub", x, net.op("ReduceMean", x, [-1])))
    spread = net.op("Sqrt", net.op("Add", net.op("ReduceMean", net.op("Pow", x, 2.0), [-1]), 1e-5))
    return net.op("Add", net.op("Mul", net.random(16), net.op("Div", x, spread)), net.random(16))


def scaled_product(net):
    return net.op("Relu", net.op("Mul", net.op("MatMul", net.image(4, 8), net.weight(8, 6)), net.random(6)))


def table(net):
    return net.layer("Gather", net.weight(9000, 64), net.input("x", net.rng.integers(0, 9000, (2, 3))))


SITES = {
    "block-stems": [stem],
    "fold-pixels": [narrow_chain],
    "sink-shuffles": [upscaler, transposed_sum],
    "scale-by-conv": [affine],
    "split-pools": [pool],
    "lower-ranks": [windows],
    "split-heads": [attention],
    "fold-tables": [table],
    "pad-rows": [long_attention],
}
FLOAT_SITES = {
    "upsample-in-phases": [decoder],
    "stage-means": [gate],
    "flatten-products": [linear],
    "fuse-composites": [norm],
    "canonical-form": [scaled_product],
}


def site_model(build, seed, precision="float"):
    net = Layers(seed, precision)
    return net.model(build(net)), net.sample
