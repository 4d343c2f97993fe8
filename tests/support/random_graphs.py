"""Seeded random `nn` graphs for property tests.

Every layer keeps its values near unit size and has no cliffs (no comparisons, no small divisors), so two correct
ways to compute a graph differ by rounding alone.
"""

from math import prod

import numpy as np
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.dialects import nn
from npu.dialects.ir import new_module, node_location
from npu.dialects.tensors import F32, I32, I64, Spec, is_integer, spec_of, tensor_type

MAX_ELEMENTS = 80_000
"""Layers that enlarge a tensor are skipped beyond this many elements, times `size`."""


def random_graph(seed, dtype=F32, size=1.0, layers=8, kind=None, without=()):
    """A module and its inputs by name.

    `kind` is "cnn", "transformer", "algebra" or "matrices"; by default one of the first three, for `seed % 3` of 0, 1
    or 2. An 8-bit integer `dtype` gives a quantised CNN with f32 inputs and outputs. `size` scales the number of
    elements in the activations, which at 1 take from a few KB to a few hundred. `without` names layers to leave out.
    """
    dtype = np.dtype(dtype)
    kinds = {"cnn": _Cnn, "transformer": _Transformer, "algebra": _Algebra, "matrices": _Matrices}
    flavour = _Quantised if is_integer(dtype) else kinds[kind or list(kinds)[seed % 3]]
    return flavour(seed, dtype, size).module(layers, without)


def _shape(value):
    return spec_of(value.type).shape


class _Graph:
    """Chains randomly chosen layers. A subclass has `start()` and names its layers, each a function of a value."""

    layers = ()

    def __init__(self, seed, dtype, size):
        self.rng, self.dtype, self.size = np.random.default_rng(seed), dtype, size
        self.build = nn.Builder(Block(), node_location("start"))
        self.inputs, self.history = {}, []

    def module(self, count, without):
        x = self.start()
        for index in range(count):
            self.history.append(x)
            layer = self.pick(*[name for name in self.layers if name not in without])
            self.build.location = node_location(f"{layer}_{index}")
            x = getattr(self, layer)(x)
        computed = [value for value in self.history if value.owner is not self.build.block]
        extras = [self.pick(*computed) for _ in range(self.pick(0, 0, 1, 2)) if computed]
        outputs = [self.finish(value) for value in dict.fromkeys([x, *extras])]
        self.build.block.add_op(ReturnOp(*outputs))
        return new_module(self.build.block, list(self.inputs), [f"y{i}" for i in range(len(outputs))]), self.inputs

    def finish(self, x):
        return x

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def extent(self, *choices, axes=1):
        """One of `axes` lengths that together scale with the graph's size."""
        return max(2, round(self.pick(*choices) * self.size ** (1 / axes)))

    def has_room(self, x, growth):
        return prod(_shape(x)) * growth <= MAX_ELEMENTS * self.size

    def normal(self, shape, spread=1.0, mean=0.0):
        return np.asarray(self.rng.normal(mean, spread, shape)).astype(self.dtype)

    def input(self, array):
        self.inputs[f"x{len(self.inputs)}"] = array
        return self.build.block.insert_arg(tensor_type(Spec(array.shape, array.dtype)), len(self.inputs) - 1)

    def weights(self, shape, spread=1.0, mean=0.0):
        return self.build.constant(self.normal(shape, spread, mean))

    def number(self, value):
        return self.build.constant(np.array(value, self.dtype))

    def earlier(self, x, fits):
        """An earlier value whose shape `fits`, or else `x`."""
        return self.pick(*[value for value in self.history if value is not x and fits(_shape(value))] or [x])

    def activation(self, x):
        kind = self.pick(nn.Relu(), nn.Relu(), nn.Tanh(), nn.Gelu(), nn.Gelu(approximate=True), "silu", "clip")
        if kind == "silu":
            return self.build(nn.Mul(), x, self.build(nn.Sigmoid(), x))
        if kind == "clip":
            return self.build(nn.Minimum(), self.build(nn.Maximum(), x, self.number(-1)), self.number(2))
        return self.composite(kind, x) if isinstance(kind, nn.Composite) else self.build(kind, x)

    def composite(self, operator, x):
        return operator.decompose(self.build, x) if self.pick(True, False, False) else self.build(operator, x)

    def affine(self, x, shape):
        """A few steps of scaling and shifting, by scalars or by constants of `shape`."""
        for _ in range(self.pick(1, 2, 4)):
            operator, extents = self.pick(nn.Mul(), nn.Div(), nn.Add(), nn.Sub()), self.pick(shape, shape, ())
            scales = operator in (nn.Mul(), nn.Div())
            constant = self.weights(extents, 0.1, 1.0) if scales else self.weights(extents, 0.3)
            x = self.build(operator, *self.pick((x, constant), (x, constant) if scales else (constant, x)))
        return x

    def residual(self, x):
        return self.build(nn.Add(), x, self.earlier(x, lambda shape: shape == _shape(x)))

    def linear(self, x, width):
        depth = _shape(x)[-1]
        product = self.build(nn.MatMul(), x, self.weights((depth, width), depth**-0.5))
        return self.pick(lambda: product, lambda: self.build(nn.Add(), product, self.weights((width,), 0.3)))()

    def crop(self, x, axes):
        ranges = [range(size) for size in _shape(x)]
        for axis in axes:
            if len(ranges[axis]) > 7:
                ranges[axis] = ranges[axis][self.pick(0, 1, 3) : self.pick(None, -1, -2) : self.pick(1, 1, 2)]
        starts, sizes, steps = zip(*((taken.start, len(taken), taken.step) for taken in ranges), strict=True)
        return self.build(nn.Slice(starts, sizes, steps), x)


class _Cnn(_Graph):
    layers = ("block", "block", "block", "skip", "pool", "concat", "upsample", "padded", "cropped", "gate", "norm")

    def image(self):
        height, width = self.extent(16, 24, 37, axes=2), self.extent(19, 32, 70, axes=2)
        return self.pick(1, 1, 1, 2), self.pick(3, 8, 12), height, width

    def start(self):
        return self.conv(self.input(self.normal(self.image())))

    def geometry(self, x, keep_shape):
        """The filters' shape and the parameters of a convolution."""
        _, channels, *extents = _shape(x)
        groups = self.pick(1, 1, 1, channels, *[count for count in (2, 4) if channels % count == 0])
        widths = [width for width in (8, 16, 24, 37, 70) if self.has_room(x, width / channels)] or [8]
        outputs = channels if keep_shape else max(1, self.pick(*widths) // groups) * groups
        window = self.pick((1, 1), (3, 3), (3, 3), (5, 5), (1, 3), (3, 1))
        dilations = self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 2))
        strides, pads = (1, 1), tuple(size // 2 * gap for size, gap in zip(window, dilations, strict=True)) * 2
        if not keep_shape and min(extents) > 10:
            strides = self.pick((1, 1), (1, 1), (2, 2), (2, 1))
            pads = self.pick(pads, pads, (0, 0, 0, 0), (0, 1, 2, 1))
        parameters = {"strides": strides, "dilations": dilations, "pads": pads, "groups": groups}
        return (outputs, channels // groups, *window), parameters

    def conv(self, x, keep_shape=False):
        filters, parameters = self.geometry(x, keep_shape)
        bias = [self.weights((filters[0], 1, 1), 0.3) for _ in range(self.pick(0, 1))]
        return self.build(nn.Conv(**parameters), x, self.weights(filters, prod(filters[1:]) ** -0.5), *bias)

    def norm(self, x):
        return self.affine(x, (_shape(x)[1], 1, 1))

    def block(self, x):
        x = self.conv(self.norm(x) if self.pick(True, False, False) else x)
        return self.activation(self.norm(x) if self.pick(True, False) else x)

    def skip(self, x):
        return self.build(nn.Add(), self.conv(self.activation(self.conv(x, True)), True), self.residual(x))

    def pool(self, x, combines=("max", "sum")):
        side, combine = self.pick(2, 3), self.pick(*combines)
        stride = self.pick(1, 2) if min(_shape(x)[2:]) > 7 else 1
        pads, scale = (side // 2, side // 2, (side - 1) // 2, (side - 1) // 2), side**-2 if combine == "sum" else 1.0
        return self.build(nn.Pool(combine, (side, side), (stride, stride), (1, 1), pads, scale=scale), x)

    def concat(self, x):
        if not self.has_room(x, 2):
            return self.pool(x)
        other = self.earlier(x, lambda shape: shape[2:] == _shape(x)[2:])
        return self.build(nn.Concat(1), *self.pick((self.conv(x, True), other), (other, self.conv(x, True))))

    def upsample(self, x):
        return self.conv(self.build(nn.Repeat((1, 1, 2, 2)), x) if self.has_room(x, 4) else x)

    def padded(self, x):
        top, left, bottom, right = (self.pick(0, 1, 2) for _ in range(4))
        return self.conv(self.build(nn.Pad((0, 0, top, left, 0, 0, bottom, right), self.pick(0.0, 0.0, 1.0)), x))

    def cropped(self, x):
        return self.crop(x, self.pick((1,), (2, 3), (1, 3)))

    def gate(self, x):
        channels = _shape(x)[1]
        mean = self.build(nn.Reduce("sum", (2, 3), scale=1 / prod(_shape(x)[2:])), x)
        mixed = self.build(nn.Conv(), mean, self.weights((channels, channels, 1, 1), channels**-0.5))
        return self.build(nn.Mul(), x, self.build(nn.Sigmoid(), mixed))


class _Quantised(_Cnn):
    """All activations share one scale and zero point, which keeps joins and pools in integers."""

    layers = ("conv", "conv", "conv", "skip", "pool", "concat", "upsample", "cropped")
    STEP = 1 / 32

    def start(self):
        self.zero = int(np.iinfo(self.dtype).min) + self.pick(128, 120, 135)
        return self.conv(self.quantize(self.input(self.rng.normal(size=self.image()).astype(F32))))

    def quantize(self, x):
        return self.build(nn.Quantize(), x, self.build.constant(np.array(self.STEP, F32)), self.number(self.zero))

    def finish(self, x):
        return self.build(nn.Dequantize(), x, self.build.constant(np.array(self.STEP, F32)), self.number(self.zero))

    def conv(self, x, keep_shape=False):
        filters, parameters = self.geometry(x, keep_shape)
        channels = (filters[0], 1, 1)
        weights = self.build.constant(self.rng.integers(-127, 128, filters).astype(np.int8))
        bias = self.build.constant(self.rng.integers(-2000, 2000, channels).astype(I32))
        total = self.build(nn.Conv(**parameters, zero_points=(self.zero, 0)), x, weights, bias)
        multiplier = self.rng.uniform(0.8, 1.2, self.pick(channels, ())) / (74 * prod(filters[1:]) ** 0.5)
        multiplier = self.build.constant(np.asarray(multiplier, F32))
        y = self.build(nn.Requantize(), total, multiplier, self.number(self.zero))
        return self.build(nn.Maximum(), y, self.number(self.zero)) if self.pick(True, False) else y

    def skip(self, x):
        return self.quantize(self.build(nn.Add(), self.finish(x), self.finish(self.conv(x, True))))

    def pool(self, x):
        return super().pool(x, combines=("max",))


class _Transformer(_Graph):
    layers = ("attention", "attention", "mlp", "gated_mlp", "norm", "residual", "rotate")

    def start(self):
        batch, tokens, width = self.pick(1, 1, 2), self.extent(16, 37, 70, 96), self.pick(32, 48, 72, 96)
        if self.pick(True, False):
            return self.linear(self.input(self.normal((batch, tokens, self.pick(20, 64)))), width)
        ids = self.input(self.rng.integers(0, 200, (batch, tokens)).astype(I64))
        rows = self.build(nn.Gather(), self.weights((200, width)), ids)
        return self.build(nn.Add(), rows, self.weights((tokens, width), 0.3))

    def norm(self, x):
        return self.affine(self.composite(self.pick(nn.LayerNorm, nn.RmsNorm)((2,)), x), _shape(x)[-1:])

    def attention(self, x):
        batch, tokens, width = _shape(x)
        heads, normed = self.pick(1, 2, 4), self.norm(x)
        shared = self.pick(1, 1, min(2, heads))

        def project(count):
            split = nn.Reshape((batch, tokens, count, width // heads))
            y = self.build(nn.Transpose((0, 2, 1, 3)), self.build(split, self.linear(normed, count * width // heads)))
            return y if count == heads else self.build(nn.Repeat((1, heads // count, 1, 1)), y)

        q, k, v = project(heads), project(heads // shared), project(heads // shared)
        scores = self.build(nn.MatMul(), q, self.build(nn.Transpose((0, 1, 3, 2)), k))
        scores = self.build(nn.Mul(), scores, self.number((width // heads) ** -0.5))
        if self.pick(True, False):
            causal = np.triu(np.full((tokens, tokens), self.pick(-np.inf, -1e4)), 1).astype(self.dtype)
            scores = self.build(nn.Add(), scores, self.build.constant(causal))
        mixed = self.build(nn.MatMul(), self.composite(nn.Softmax((3,)), scores), v)
        merged = self.build(nn.Reshape(_shape(x)), self.build(nn.Transpose((0, 2, 1, 3)), mixed))
        return self.build(nn.Add(), x, self.linear(merged, width))

    def mlp(self, x):
        batch, tokens, width = _shape(x)
        rows = self.build(nn.Reshape((batch * tokens, width)), self.norm(x))
        rows = self.linear(self.activation(self.linear(rows, self.pick(70, 128, 300))), width)
        return self.build(nn.Add(), self.build(nn.Reshape(_shape(x)), rows), x)

    def gated_mlp(self, x):
        normed, hidden = self.norm(x), self.pick(37, 160)
        gated = self.build(nn.Mul(), self.activation(self.linear(normed, hidden)), self.linear(normed, hidden))
        return self.build(nn.Add(), x, self.linear(gated, _shape(x)[-1]))

    def rotate(self, x):
        """A rotary position embedding."""
        batch, tokens, width = _shape(x)
        low, high = (self.build(nn.Slice((0, 0, start), (batch, tokens, width // 2)), x) for start in (0, width // 2))
        turned = self.build(nn.Concat(2), self.build(nn.Neg(), high), low)
        angles = np.tile(self.rng.uniform(0, 2 * np.pi, (tokens, width // 2)), 2)
        cos, sin = (self.build.constant(wave(angles).astype(self.dtype)) for wave in (np.cos, np.sin))
        return self.build(nn.Add(), self.build(nn.Mul(), x, cos), self.build(nn.Mul(), turned, sin))


class _Algebra(_Graph):
    layers = (
        *("reshape", "reshape", "transpose", "transpose", "centre", "normalize", "scale", "mix"),
        *("activation", "residual", "cropped", "concat", "project", "gram", "select_rows"),
    )

    def start(self):
        shape = self.pick(2, 4, 6), self.extent(12, 37, 48, axes=2), self.extent(16, 36, 70, axes=2)
        return self.build(nn.Add(), self.input(self.normal(shape)), self.input(self.normal(shape[-1:])))

    def axis(self, x):
        return self.pick(*range(len(_shape(x))))

    def long_axis(self, x):
        return self.pick(*[axis for axis, size in enumerate(_shape(x)) if size >= min(8, max(_shape(x)))])

    def thinned(self, x):
        """A shape that broadcasts to that of `x`."""
        return tuple(self.pick(1, size) for size in _shape(x))[self.axis(x) :]

    def reshape(self, x):
        shape, axis = list(_shape(x)), self.axis(x)
        if len(shape) > 2 and (len(shape) > 4 or self.pick(True, False)):
            axis = min(axis, len(shape) - 2)
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            factor = self.pick(*[factor for factor in range(1, 13) if shape[axis] % factor == 0])
            shape[axis : axis + 1] = self.pick([factor, shape[axis] // factor], [shape[axis] // factor, factor])
        return self.build(nn.Reshape(tuple(shape)), x)

    def transpose(self, x):
        return self.build(nn.Transpose(tuple(self.rng.permutation(len(_shape(x))).tolist())), x)

    def centre(self, x):
        axes, combine = tuple(sorted({self.long_axis(x), self.axis(x)})), self.pick("sum", "max", "min")
        scale = 1 / prod(_shape(x)[axis] for axis in axes) if combine == "sum" else 1.0
        statistic = self.build(nn.Reduce(combine, axes, scale=scale), x)
        if self.pick(True, False):
            statistic = self.build(nn.Broadcast(_shape(x)), statistic)
        return self.build(nn.Sub(), x, self.build(nn.Mul(), statistic, self.number(0.5)))

    def normalize(self, x):
        axes = (self.long_axis(x),)
        if self.pick(True, False):
            return self.composite(self.pick(nn.LayerNorm, nn.RmsNorm)(axes, 0.1), x)
        return self.build(nn.Mul(), self.composite(nn.Softmax(axes), x), self.number(_shape(x)[axes[0]] ** 0.5))

    def scale(self, x):
        return self.affine(x, self.thinned(x))

    def mix(self, x):
        return self.build(self.pick(nn.Add(), nn.Mul(), nn.Maximum()), x, self.input(self.normal(self.thinned(x))))

    def cropped(self, x):
        return self.crop(x, [self.long_axis(x)])

    def concat(self, x):
        axis = self.axis(x)
        if not self.has_room(x, 2):
            return self.cropped(x)
        return self.build(nn.Concat(axis), self.crop(x, [axis]), self.activation(x))

    def project(self, x):
        width = self.pick(16, 37, 70)
        return self.linear(x, width if self.has_room(x, width / _shape(x)[-1]) else _shape(x)[-1])

    def gram(self, x):
        """A product of two activations."""
        *batch, rows, depth = _shape(x)
        if not self.has_room(x, rows / depth):
            return self.transpose(x)
        swap = nn.Transpose((*range(len(batch)), len(batch) + 1, len(batch)))
        product = self.build(nn.MatMul(), x, self.build(swap, self.build(nn.Tanh(), x)))
        return self.build(nn.Div(), product, self.number(depth))

    def select_rows(self, x):
        axis = self.long_axis(x)
        count = _shape(x)[axis]
        picks = self.rng.integers(-count, count, min(count, 37)).astype(I64)
        return self.build(nn.Gather(axis), x, self.build.constant(picks))


class _Matrices(_Algebra):
    """What kernels are made of, on matrices whose sides fall on both sides of 128 and its multiples."""

    layers = (
        *("project", "project", "gram", "transpose", "centre", "normalize", "scale", "mix", "activation"),
        *("function", "running_sum", "residual", "reshape", "reshape", "cropped", "concat", "look_up"),
    )

    def start(self):
        sides = (self.extent(24, 100, 128, 130, 200, 256, 300, axes=2) for _ in range(2))
        return self.activation(self.input(self.normal((*self.pick((), (), (), (2,)), *sides))))

    def project(self, x):
        width = self.pick(16, 70, 128, 150, 260)
        return self.linear(x, width if self.has_room(x, width / _shape(x)[-1]) else 16)

    def function(self, x):
        """Each is used where it is smooth."""
        operator = self.pick(nn.Exp(), nn.Erf(), nn.Sigmoid(), nn.Abs(), nn.Neg(), nn.Sqrt(), nn.Log(), nn.Div())
        if operator == nn.Exp():
            return self.build(operator, self.build(nn.Minimum(), x, self.number(1)))
        if operator not in (nn.Sqrt(), nn.Log(), nn.Div()):
            return self.build(operator, x)
        positive = self.build(nn.Add(), self.build(nn.Mul(), x, x), self.number(self.pick(1, 2)))
        return self.build(operator, x, positive) if operator == nn.Div() else self.build(operator, positive)

    def running_sum(self, x):
        axis = self.long_axis(x)
        return self.build(nn.Div(), self.build(nn.Cumsum(axis), x), self.number(_shape(x)[axis] ** 0.5))

    def look_up(self, x):
        """Adds rows of a table, which an input chooses."""
        *leading, width = _shape(x)
        ids = self.input(self.rng.integers(-50, 50, leading).astype(I64))
        return self.build(nn.Add(), x, self.build(nn.Gather(), self.weights((50, width)), ids))
