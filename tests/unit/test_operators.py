"""Each primitive operator's fast evaluation agrees with its definition."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.dialects import nn
from npu.dialects.nn.operator import array_spec
from npu.dialects.tensors import BF16, BOOL, F16, F32, F64, I32, is_float
from support.pointwise import index_at, interpret

I8, U8 = np.dtype(np.int8), np.dtype(np.uint8)
FLOATS, NUMBERS = [F32, F16, BF16, F64], [F32, F16, I8, U8, I32]
DTYPES = {"floats": FLOATS, "numbers": NUMBERS, "booleans": [BOOL], "anything": [*NUMBERS, BOOL]}


class Case:
    """Draws the parameters and operands of one operator."""

    def __init__(self, rng):
        self.rng = rng

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def ints(self, count, low, high):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def shape(self, least_rank=0):
        return self.ints(self.rng.integers(least_rank, 4), 1, 4)

    def array(self, shape, dtype):
        """Small multiples of a quarter, whose sums are exact in any order."""
        if is_float(dtype):
            return np.asarray(self.rng.integers(-12, 13, shape) / 4).astype(dtype)
        return np.asarray(self.rng.integers(-128, 128, shape) % (2 if dtype == BOOL else 256)).astype(dtype)

    def broadcastable(self, shape, dtype):
        kept = shape[self.rng.integers(len(shape) + 1) :]
        return self.array(tuple(self.choice([size, size, 1]) for size in kept), dtype)

    def window(self, rank):
        """Window, strides, dilations, pads and an image, such that every place of the window has a term."""
        size, dilations = self.ints(rank, 1, 3), self.ints(rank, 1, 2)
        pads = tuple(self.rng.integers(-1, n).item() for n in size * 2)
        image = tuple((n - 1) * d + extra for n, d, extra in zip(size, dilations, self.ints(rank, 3, 4), strict=True))
        return size, self.ints(rank, 1, 2), dilations, pads, image

    def with_start(self, operator, *inputs):
        result = nn.evaluate(operator, *inputs)
        return operator, *inputs, *self.choice([[], [self.broadcastable(result.shape, result.dtype)]])

    def zero_points(self, dtype):
        return (0, 0) if is_float(dtype) else self.ints(2, 0, 100)

    def elementwise(self, cls):
        shape, dtype, real = self.shape(), self.choice(DTYPES[cls.accepts]), self.choice([F32, F16])
        operator, dtypes = {
            "compare": lambda: (cls(self.choice(["eq", "ne", "lt", "le", "gt", "ge"])), [dtype, dtype]),
            "cast": lambda: (cls(self.choice([*FLOATS, I32, BOOL])), [dtype]),
            "select": lambda: (cls(), [BOOL, dtype, dtype]),
            "quantize": lambda: (cls(), [real, real, U8]),
            "dequantize": lambda: (cls(), [I8, real, I8]),
            "requantize": lambda: (cls(), [I32, F32, I8]),
        }.get(cls.name, lambda: (cls(), [dtype] * cls.arity[0]))()
        return operator, *(self.broadcastable(shape, each) for each in dtypes)

    def matmul(self):
        (m, k, n), batch, dtype = self.ints(3, 1, 3), self.ints(2, 1, 2), self.choice(NUMBERS)
        a, b = (self.array(self.broadcastable(batch, BOOL).shape + last, dtype) for last in ((m, k), (k, n)))
        return self.with_start(nn.MatMul(zero_points=self.zero_points(dtype)), a, b)

    def conv(self):
        size, strides, dilations, pads, image = self.window(2)
        (batch, groups, depth, filters), dtype = self.ints(4, 1, 2), self.choice(NUMBERS)
        operator = nn.Conv(strides, dilations, pads, groups, zero_points=self.zero_points(dtype))
        x, w = self.array((batch, groups * depth, *image), dtype), self.array((groups * filters, depth, *size), dtype)
        return self.with_start(operator, x, w)

    def aggregate(self, cls, shape, *parameters):
        combine = self.choice(["sum", "max", "min", "product"])
        dtype = F64 if combine == "product" else self.choice(NUMBERS)
        scale = self.choice([1.0, 0.25]) if combine == "sum" and is_float(dtype) else 1.0
        return self.with_start(cls(combine, *parameters, scale=scale), self.array(shape, dtype))

    def reduce(self):
        shape = self.shape()
        return self.aggregate(nn.Reduce, shape, tuple(axis for axis in range(len(shape)) if self.choice([0, 1])))

    def pool(self):
        *geometry, image = self.window(self.choice([1, 2]))
        return self.aggregate(nn.Pool, (2, *image), *geometry)

    def transpose(self):
        shape = self.shape()
        return nn.Transpose(tuple(self.rng.permutation(len(shape)).tolist())), self.array(shape, I32)

    def slice(self):
        return nn.Slice(self.ints(2, 0, 2), self.ints(2, 1, 3), self.ints(2, 1, 2)), self.array((7, 8), I32)

    def broadcast(self):
        shape = self.shape()
        return nn.Broadcast(shape), self.broadcastable(shape, I32)

    def pad(self):
        return nn.Pad(self.ints(4, -2, 3), self.choice([0.0, -math.inf])), self.array((5, 6), F16)

    def repeat(self):
        shape = self.shape()
        return nn.Repeat(self.ints(len(shape), 1, 3)), self.array(shape, I32)

    def concat(self):
        axis = self.choice([0, 1])
        return nn.Concat(axis), *(self.array((n, 3) if axis == 0 else (3, n), I32) for n in self.ints(3, 1, 3))


# Their maps only bound what they read, so they are held to loops of their own below.
NOT_AFFINE = {"cumsum", "reshape", "gather", "im2col", "online_softmax"}
PRIMITIVES = [name for name, cls in nn.OPERATORS.items() if not issubclass(cls, nn.Composite)]
cases = st.integers(0, 2**32).map(lambda seed: Case(np.random.default_rng(seed)))
repeatable = settings(derandomize=True, deadline=None, max_examples=25)


@pytest.mark.parametrize("name", [name for name in PRIMITIVES if name not in NOT_AFFINE])
@repeatable
@given(cases)
def test_compute_agrees_with_the_definition(name, case):
    cls = nn.OPERATORS[name]
    operator, *operands = case.elementwise(cls) if issubclass(cls, nn.Elementwise) else getattr(case, name)()
    with np.errstate(all="ignore"):
        fast, slow = nn.evaluate(operator, *operands), interpret(operator, *operands)
    assert (fast.shape, fast.dtype) == (slow.shape, slow.dtype)
    np.testing.assert_allclose(fast.astype(F64), slow.astype(F64), rtol=1e-6 if is_float(fast.dtype) else 0)


@repeatable
@given(cases)
def test_reshape_reads_within_its_granules(case):
    factors = case.ints(4, 1, 3)
    cuts = [sorted(case.ints(2, 0, 4)) for _ in range(2)]
    before, after = ((math.prod(factors[:i]), math.prod(factors[i:j]), math.prod(factors[j:])) for i, j in cuts)
    positions = np.arange(math.prod(factors)).reshape(before)
    result, space = nn.evaluate(nn.Reshape(after), positions), nn.space_of(nn.Reshape(after), array_spec(positions))
    for point in np.ndindex(after):
        for access, index in zip(space.maps[0], np.unravel_index(result[point], before), strict=True):
            assert 0 <= index - index_at(access, point) < access.stride


@repeatable
@given(cases)
def test_gather_picks_rows(case):
    table, indices, axis = case.array((3, 4, 5), I32), case.rng.integers(-3, 3, (2, 2)), case.choice([0, 1, 2])
    result = nn.evaluate(nn.Gather(axis), table, indices)
    for point in np.ndindex(result.shape):
        assert result[point] == table[(*point[:axis], indices[point[axis : axis + 2]], *point[axis + 2 :])]


@repeatable
@given(cases)
def test_im2col_then_matmul_is_conv(case):
    size, strides, dilations, pads, image = case.window(2)
    groups = case.choice([1, 2])
    x, w = case.array((1, 2 * groups, *image), F32), case.array((groups, 2, *size), F32)
    patches = nn.evaluate(nn.Im2col(size, strides, dilations, pads, groups), x)
    expected = interpret(nn.Conv(strides, dilations, pads, groups), x, w)
    np.testing.assert_array_equal((w.reshape(groups, 1, -1) @ patches).reshape(expected.shape), expected)


@repeatable
@given(cases)
def test_online_softmax_in_pieces_is_softmax_then_matmul(case):
    scores, values, cut = case.array((3, 6), F64), case.array((6, 2), F64), case.choice([1, 3, 5])
    scores[0, :cut] = -np.inf
    state = nn.evaluate(nn.OnlineSoftmax(), scores[:, :cut], values[:cut])
    state = nn.evaluate(nn.OnlineSoftmax(), scores[:, cut:], values[cut:], state)
    weights = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(state[:, :2] / state[:, 2:3], weights @ values, atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_cumsum_agrees_with_numpy(axis):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    np.testing.assert_allclose(nn.evaluate(nn.Cumsum(axis), x), np.cumsum(x, axis))


def test_erf_agrees_with_the_c_library():
    x = np.concatenate([np.linspace(-6, 6, 20001), np.geomspace(1e-30, 1e30, 601), [-np.inf, np.inf]]).astype(F32)
    np.testing.assert_allclose(nn.evaluate(nn.Erf(), x), [math.erf(each) for each in x], rtol=2e-6)
