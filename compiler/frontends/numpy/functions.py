"""NumPy's functions as `nn` ops, or in terms of each other."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import log, prod
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from npu.compiler.frontends.numpy.tracer import FUNCTIONS, Tracer, unify
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import BOOL, F32, I64, DType, Shape, is_integer, padded, wide

_SPELLINGS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "rint": "round",
}
_GIVE_FLOATS = (nn.Div, nn.Exp, nn.Log, nn.Sqrt, nn.Sin, nn.Cos, nn.Tanh, nn.Erf, nn.Sigmoid)
_SAME = ("add", "maximum", "minimum", "sign", "exp", "log", "sqrt", "sin", "cos", "tanh", "erf", "floor", "ceil")
_ON_BOOLEANS: dict[nn.Operator, nn.Operator] = {nn.Mul(): nn.And(), nn.Add(): nn.Or()}
_PREDICATES = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_REDUCTIONS = {
    "sum": "sum",
    "mean": "mean",
    "prod": "product",
    "max": "max",
    "amax": "max",
    "min": "min",
    "amin": "min",
}


def _elementwise(operator: nn.Operator, *operands: Any) -> Tracer:
    """A number that 16 bits cannot hold stays fp32, and only the result is rounded: in bf16, 0.999 is 1."""
    traced = [x for x in operands if isinstance(x, Tracer)]
    narrow = traced[0].dtype
    if len(traced) == 1 and wide(narrow) != narrow and any(_is_rounded(x, narrow, operator) for x in operands):
        result = _elementwise(operator, *(x.astype(F32) if isinstance(x, Tracer) else x for x in operands))
        return result.astype(narrow) if result.dtype == F32 else result
    first, *others = unify(*operands, floats=isinstance(operator, _GIVE_FLOATS))
    return first.then(_ON_BOOLEANS.get(operator, operator) if first.dtype == BOOL else operator, *others)


def _is_rounded(number: Any, dtype: DType, operator: nn.Operator) -> bool:
    """An array counts only in a comparison, where it is likely to hold positions."""
    if isinstance(number, Tracer) or (np.size(number) != 1 and not isinstance(operator, nn.Compare)):
        return False
    with np.errstate(over="ignore"):
        exact = np.array(number, F32)
        return not np.array_equal(exact.astype(dtype).astype(F32), exact, equal_nan=True)


def _logic(operator: nn.Operator, *operands: Any) -> Tracer:
    first, *others = (x.astype(BOOL) for x in unify(*operands))
    return first.then(operator, *others)


def _on_masks(operator: nn.Operator, *operands: Any) -> Tracer:
    if unify(*operands)[0].dtype != BOOL:
        raise NpuError("&, | and ~ can be traced only on booleans")
    return _logic(operator, *operands)


def _where(condition: Any, a: Any, b: Any) -> Tracer:
    like = next(x for x in (a, b, condition) if isinstance(x, Tracer))
    a = a if isinstance(a, Tracer) or isinstance(b, Tracer) else like.constant(a, F32)
    test = condition if isinstance(condition, Tracer) else like.constant(condition, BOOL)
    return test.astype(bool).then(nn.Select(), *unify(a, b))


def _axes(x: Tracer, axis: Any) -> Shape:
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _terms(x: Tracer, dtype: Any) -> Tracer:
    """NumPy adds up integers in 64 bits. Booleans are counted in floats, as `unify` would have them."""
    return x.astype(dtype or (I64 if is_integer(x.dtype) else F32 if x.dtype == BOOL else x.dtype))


def _reduce(combine: str, x: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    axes, scale = _axes(x, axis), 1.0
    if combine == "mean":
        (x,) = unify(x.astype(dtype or x.dtype), floats=True)
        combine, scale = "sum", 1 / prod(x.shape[i] for i in axes)
    elif combine in ("sum", "product"):
        x = _terms(x, dtype)
    total = x.then(nn.Reduce(combine, axes, scale=scale))
    return total if keepdims else total.reshape([size for i, size in enumerate(x.shape) if i not in axes])


def _variance(x: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    centred, count = x - _reduce("mean", x, axis, keepdims=True), prod(x.shape[i] for i in _axes(x, axis))
    variance = _reduce("mean", centred * centred, axis, keepdims=keepdims)
    return variance * (count / (count - ddof)) if ddof else variance


def _norm(x: Tracer, ord: int | None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord not in (1, 2) or len(_axes(x, axis)) > 1):
        raise NpuError("np.linalg.norm can be traced with `ord` only if that is 1 or 2, and over one axis")
    (x,) = unify(x, floats=True)
    if ord == 1:
        return _reduce("sum", abs(x), axis, keepdims=keepdims)
    return np.sqrt(_reduce("sum", x * x, axis, keepdims=keepdims))


def _cumsum(x: Tracer, axis: int | None = None, dtype: Any = None) -> Tracer:
    x = _terms(x.reshape(-1) if axis is None else x, dtype)
    return x.then(nn.Cumsum(normalize_axis_index(axis or 0, x.ndim)))


def _matmul(left: Any, right: Any) -> Tracer:
    a, b = unify(left, right)
    product = (a if a.ndim > 1 else a[None]).then(nn.MatMul(), b if b.ndim > 1 else b[:, None])
    *batch, m, n = product.shape
    return product.reshape([*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1)])


def _dot(left: Any, right: Any) -> Tracer:
    a, b = unify(left, right)
    if b.ndim > 2:
        raise NpuError("np.dot can be traced only with a vector or a matrix on the right; use @")
    return _matmul(a, b) if a.ndim and b.ndim else _elementwise(nn.Mul(), a, b)


def _without_ellipses(equation: str, operands: Sequence[Any]) -> str:
    if "..." not in equation:
        return equation
    left, arrow, wanted = equation.partition("->")
    counts = [
        (text, len(np.shape(x)) - len(text.replace("...", "")))
        for text, x in zip(left.split(","), operands, strict=True)
    ]
    spare = "".join(x for x in ascii_letters if x not in equation)[: max(count for _, count in counts)]
    wanted = wanted if arrow else "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    texts = (text.replace("...", spare[len(spare) - count :]) for text, count in counts)
    return f"{','.join(texts)}->{wanted.replace('...', spare)}"


def _einsum(equation: str, *operands: Any, optimize: Any = False) -> Tracer:
    """From left to right, as matrix products."""
    left, arrow, wanted = _without_ellipses(equation.replace(" ", ""), operands).partition("->")
    texts = left.split(",")
    if not all(text.isalpha() and len(set(text)) == len(text) for text in texts):
        raise NpuError("np.einsum can be traced only with a different letter for each axis of an operand")
    wanted = wanted if arrow else "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    (x, labels), *rest = terms = list(zip(unify(*operands), texts, strict=True))
    sizes = {label: size for y, text in terms for label, size in zip(text, y.shape, strict=True)}

    def grouped(y: Tracer, text: str, *groups: Sequence[str]) -> Tracer:
        """With the axes that are in no group summed, and those of each group as one."""
        order = [label for group in groups for label in group]
        if summed := tuple(axis for axis, label in enumerate(text) if label not in order):
            y = _reduce("sum", y, summed)
        kept = [label for label in text if label in order]
        y = y if kept == order else _transpose(y, [kept.index(label) for label in order])
        return y.reshape([prod(sizes[label] for label in group) for group in groups])

    for step, (y, text) in enumerate(rest, 2):
        later = wanted + "".join(texts[step:])
        batch, inner = ([i for i in labels if i in text and (i in later) == stays] for stays in (True, False))
        rows, columns = ([i for i in own if i in later and i not in batch] for own in (labels, text))
        product = _matmul(grouped(x, labels, *batch, rows, inner), grouped(y, text, *batch, inner, columns))
        labels = "".join(batch + rows + columns)
        x = product.reshape([sizes[label] for label in labels])
    return grouped(x, labels, *wanted)


def _triangle(mask: Any, x: Tracer, k: int = 0) -> Tracer:
    return _where(mask(np.ones(x.shape[-2:], bool), k), x, x.constant(0, x.dtype))


def _full_like(x: Tracer, fill_value: float, dtype: Any = None) -> Tracer:
    return x.constant(fill_value, np.dtype(dtype or x.dtype)).then(nn.Broadcast(x.shape)).copy()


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
    return spread.reshape((*before, -1, *after)).copy()


def _tile(x: Tracer, reps: Any) -> Tracer:
    counts = tuple(np.atleast_1d(reps).tolist())
    rank = max(x.ndim, len(counts))
    pairs = list(zip(padded(counts, rank), padded(x.shape, rank), strict=True))
    spread = x.reshape([n for _, size in pairs for n in (1, size)]).then(nn.Broadcast(sum(pairs, ())))
    return spread.reshape([count * size for count, size in pairs]).copy()


def _truth(combine: str, x: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _reduce(combine, x.astype(BOOL), axis, keepdims=keepdims)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = x.copy() if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


FUNCTIONS.update(
    {name: partial(_elementwise, nn.OPERATORS[_SPELLINGS.get(name, name)]()) for name in (*_SAME, *_SPELLINGS)},
    **{name: partial(_elementwise, nn.Compare(predicate)) for name, predicate in _PREDICATES.items()},
    **{name: partial(_reduce, combine) for name, combine in _REDUCTIONS.items()},
    **{function.__name__: partial(_permuted, function) for function in (np.swapaxes, np.moveaxis)},
    **{function.__name__: partial(_reshaped, function) for function in (np.expand_dims, np.squeeze)},
    **{function.__name__: partial(_triangle, function) for function in (np.tril, np.triu)},
    logical_and=partial(_logic, nn.And()),
    logical_or=partial(_logic, nn.Or()),
    logical_not=partial(_logic, nn.Not()),
    bitwise_and=partial(_on_masks, nn.And()),
    bitwise_or=partial(_on_masks, nn.Or()),
    invert=partial(_on_masks, nn.Not()),
    positive=Tracer.copy,
    copy=Tracer.copy,
    ravel=lambda x: x.reshape(-1),
    full_like=_full_like,
    zeros_like=lambda x, dtype=None: _full_like(x, 0, dtype),
    empty_like=lambda x, dtype=None: _full_like(x, 0, dtype),
    any=partial(_truth, "max"),
    all=partial(_truth, "min"),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == np.inf,
    isneginf=lambda x: x == -np.inf,
    isfinite=lambda x: abs(x) < np.inf,
    logical_xor=partial(_logic, nn.Compare("ne")),
    bitwise_xor=partial(_on_masks, nn.Compare("ne")),
    tile=_tile,
    hstack=lambda arrays: _concatenate(arrays, min(1, len(np.shape(arrays[0])) - 1)),
    ones_like=lambda x, dtype=None: _full_like(x, 1, dtype),
    exp2=lambda x: np.exp(x * log(2)),
    log2=lambda x: np.log(x) / log(2),
    log10=lambda x: np.log(x) / log(10),
    einsum=_einsum,
    square=lambda x: x * x,
    reciprocal=lambda x: (1 / x).astype(x.dtype),
    expit=partial(_elementwise, nn.Sigmoid()),
    where=_where,
    clip=_clip,
    var=_variance,
    std=lambda x, axis=None, *, ddof=0, keepdims=False: np.sqrt(_variance(x, axis, ddof=ddof, keepdims=keepdims)),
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
