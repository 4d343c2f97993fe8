"""Affine indices and strided views against NumPy."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.dialects.index import Index, StridedView, Variable, flatten, unflatten

VARIABLES = Variable("a", 3), Variable("b", 8), Variable("c", 37)
GRID = dict(zip("abc", np.indices([x.extent for x in VARIABLES]), strict=True))


def evaluated(index, values):
    """What the C text gives."""
    return eval(str(index).replace("/", "//"), {}, values)


def wrapped(x, modulus):
    return x.wrapped(modulus) if isinstance(x, Index) else x % modulus


def grown(pairs):
    """Each pair is an index and the numbers that it should equal."""
    steps = st.sampled_from([operator.add, operator.mul, operator.floordiv, operator.mod, wrapped])
    numbers = st.sampled_from([1, 2, 3, 4, 6, 8, 9, 32, 64])
    return st.builds(lambda x, y: (x[0] + y[0], x[1] + y[1]), pairs, pairs) | st.builds(
        lambda step, x, n: (step(x[0], n), step(x[1], n)), steps, pairs, numbers
    )


PAIRS = st.recursive(st.sampled_from([(Index.of(x), GRID[x.name]) for x in VARIABLES]), grown, max_leaves=12)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(PAIRS, st.sampled_from([(2, 3, 4), (5, 1, 9), (4, 8, 8)]))
def test_simplifying_keeps_the_value(pair, shape):
    index, expected = pair
    assert (evaluated(index, GRID) == expected).all()
    assert (index.at(GRID) == expected).all()
    assert expected.max() <= index.highest
    size = int(np.prod(shape))
    assert (evaluated(flatten(unflatten(index % size, shape), shape), GRID) == expected % size).all()


def test_a_reshape_and_its_inverse_leave_no_division():
    position = Index.of(Variable("k", 576))
    assert flatten(unflatten(position, (64, 3, 3)), (64, 3, 3)) == position


@settings(max_examples=100, deadline=None, derandomize=True)
@given(PAIRS, PAIRS)
def test_substitution_and_steps_agree_with_evaluation(pair, other):
    (index, expected), b = pair, VARIABLES[1]
    replaced = index.substitute({b: other[0] % b.extent})
    assert np.all(replaced.at(GRID) == index.at(GRID | {"b": other[1] % b.extent}))
    if (step := index.step(b)) is not None:
        assert (np.diff(expected, axis=1) == step).all()


def test_a_variable_without_an_extent_is_never_taken_to_be_small():
    index = 3 * Index.of(Variable("i")) + 1
    assert (index % 2**40).at({"i": 2**40}) == 1
    assert (index // 2**40).at({"i": 2**40}) == 3


@st.composite
def shapes_of_size(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data(), shapes_of_size(360))
def test_a_view_has_the_elements_that_numpys_has_and_reshapes_when_it_does(data, shape):
    storage = np.arange(360)
    view, array = StridedView.of("x", shape), storage.reshape(shape)
    for move in data.draw(st.lists(st.sampled_from(["transpose", "slice", "reshape"]), min_size=1, max_size=6)):
        if move == "transpose":
            order = data.draw(st.permutations(range(array.ndim)))
            view, array = view.transposed(order), array.transpose(order)
        elif move == "slice":
            axis = data.draw(st.integers(0, array.ndim - 1))
            part = data.draw(st.slices(array.shape[axis]))
            if taken := range(array.shape[axis])[part]:
                view, array = view.sliced(axis, taken), array[(slice(None),) * axis + (part,)]
        else:
            shape = data.draw(shapes_of_size(array.size))
            reshaped = view.reshaped(shape)
            assert (reshaped is not None) == np.shares_memory(array.reshape(shape), storage)
            if reshaped is not None:
                view, array = reshaped, array.reshape(shape)
        np.testing.assert_array_equal(view.offset + np.tensordot(view.strides, np.indices(view.shape), 1), array)
        assert [stride == 0 for stride in view.strides] == [size == 1 for size in array.shape]
