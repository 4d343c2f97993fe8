"""NumPy's functions as `nn` ops, or in terms of each other."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from npu.compiler.frontends.numpy.tracer import FUNCTIONS, Tracer, unify
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Shape

_SPELLINGS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "rint": "round",
    "logical_and": "and",
    "logical_or": "or",
    "logical_not": "not",
}
_SAME = ("add", "maximum", "minimum", "sign", "exp", "log", "sqrt", "sin", "cos", "tanh", "erf", "floor", "ceil")
_PREDICATES = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_FOLDS = {"sum": "sum", "prod": "product", "max": "max", "amax": "max", "min": "min", "amin": "min"}


def _elementwise(operator: nn.Operator, *operands: Any) -> Tracer:
    first, *others = unify(*operands)
    return first.then(operator, *others)


def _where(condition: Any, a: Any, b: Any) -> Tracer:
    like = next(x for x in (a, b, condition) if isinstance(x, Tracer))
    a = a if like is not condition else like.constant(a, np.dtype(np.float32))
    test = condition if isinstance(condition, Tracer) else like.constant(condition, np.dtype(bool))
    return test.astype(bool).then(nn.Select(), *unify(a, b))


def _axes(x: Tracer, axis: Any) -> Shape:
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _fold(combine: str, x: Tracer, axis: Any = None, *, keepdims: bool = False, mean: bool = False) -> Tracer:
    axes = _axes(x, axis)
    total = x.then(nn.Reduce(combine, axes, scale=1 / prod(x.shape[i] for i in axes) if mean else 1.0))
    return total if keepdims else total.reshape([size for i, size in enumerate(x.shape) if i not in axes])


def _variance(x: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    centred, count = x - _fold("sum", x, axis, keepdims=True, mean=True), prod(x.shape[i] for i in _axes(x, axis))
    variance = _fold("sum", centred * centred, axis, keepdims=keepdims, mean=True)
    return variance * (count / (count - ddof)) if ddof else variance


def _norm(x: Tracer, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sqrt(_fold("sum", x * x, axis, keepdims=keepdims))


def _cumsum(x: Tracer, axis: int | None = None) -> Tracer:
    return _cumsum(x.reshape(-1), 0) if axis is None else x.then(nn.Cumsum(normalize_axis_index(axis, x.ndim)))


def _matmul(left: Any, right: Any) -> Tracer:
    a, b = unify(left, right)
    product = (a if a.ndim > 1 else a[None]).then(nn.MatMul(), b if b.ndim > 1 else b[:, None])
    *batch, m, n = product.shape
    return product.reshape([*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1)])


def _dot(left: Any, right: Any) -> Tracer:
    a, b = unify(left, right)
    if b.ndim > 2:
        raise NpuError("np.dot can be traced only with a vector or a matrix on the right; use @")
    return _matmul(a, b)


def _transpose(x: Tracer, axes: Sequence[int] | None = None) -> Tracer:
    return x.then(nn.Transpose(tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim)))


def _permuted(function: Any, x: Tracer, *args: Any, **options: Any) -> Tracer:
    """NumPy works out the permutation, on an empty array whose sizes number its axes."""
    return _transpose(x, function(np.broadcast_to(False, range(x.ndim)), *args, **options).shape)


def _reshaped(function: Any, x: Tracer, *args: Any, **options: Any) -> Tracer:
    return x.reshape(function(np.broadcast_to(False, x.shape), *args, **options).shape)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    first, *others = unify(*arrays)
    return first.then(nn.Concat(normalize_axis_index(axis, first.ndim)), *others)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return _concatenate([_reshaped(np.expand_dims, x, axis) for x in unify(*arrays)], axis)


def _split(x: Tracer, sections: Any, axis: int = 0) -> list[Tracer]:
    axis = normalize_axis_index(axis, x.ndim)
    edges = np.cumsum([0, *map(len, np.split(np.arange(x.shape[axis]), sections))])
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in pairwise(edges.tolist())]


def _repeat(x: Tracer, repeats: int, axis: int) -> Tracer:
    axis = normalize_axis_index(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = x.reshape((*before, size, 1, *after)).then(nn.Broadcast((*before, size, int(repeats), *after)))
    return spread.reshape((*before, -1, *after))


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


FUNCTIONS.update(
    {name: partial(_elementwise, nn.OPERATORS[_SPELLINGS.get(name, name)]()) for name in (*_SAME, *_SPELLINGS)},
    **{name: partial(_elementwise, nn.Compare(predicate)) for name, predicate in _PREDICATES.items()},
    **{name: partial(_fold, combine) for name, combine in _FOLDS.items()},
    **{function.__name__: partial(_permuted, function) for function in (np.swapaxes, np.moveaxis)},
    **{function.__name__: partial(_reshaped, function) for function in (np.expand_dims, np.squeeze, np.ravel)},
    positive=lambda x: x,
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    expit=partial(_elementwise, nn.Sigmoid()),
    where=_where,
    clip=_clip,
    mean=partial(_fold, "sum", mean=True),
    var=_variance,
    std=lambda *args, **options: np.sqrt(_variance(*args, **options)),
    norm=_norm,
    cumsum=_cumsum,
    matmul=_matmul,
    dot=_dot,
    outer=lambda a, b: a.reshape(-1, 1) * b.reshape(1, -1),
    transpose=_transpose,
    reshape=lambda x, shape: x.reshape(shape),
    broadcast_to=lambda x, shape: x.then(nn.Broadcast(tuple(shape))),
    astype=lambda x, dtype: x.astype(dtype),
    concatenate=_concatenate,
    stack=_stack,
    split=_split,
    repeat=_repeat,
    shape=lambda x: x.shape,
)
