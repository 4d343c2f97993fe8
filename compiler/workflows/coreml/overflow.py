"""`rescale-sum` and `rescale-norm`: the engine's sums overflow at 2^15, and a square in fp16 from 256 on.

They make the choices of the passes `rescale-sums` and `rescale-norms`, but leave the weights as they are stored.
"""

import math
from typing import NamedTuple

import numpy as np

from npu.compiler.frontends.coreml.evaluation import expanded
from npu.compiler.mil.blobs import Data
from npu.compiler.mil.editor import Editor
from npu.compiler.mil.schema import FP16, Message, Sizes, Var
from npu.compiler.mil.weights import granule
from npu.compiler.workflows.coreml.products import Product, product_of
from npu.compiler.workflows.coreml.tuner import Tuner
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F16, F32, Array
from npu.passes.ane.rescale_sums import ACCUMULATOR_LIMIT
from npu.passes.graph.precision.ranges import F16_MIN_NORMAL, HEADROOM

_MAX_SHIFT = 14
_CHUNK_ELEMENTS, _MOST_CHUNKS = 1 << 20, 16
_MOST_GUARD = 16
"""Rows are scaled up only so far that the epsilon, as a length, becomes this."""
_TINY_ELEMENT = 2.0**-5
"""If no element is larger, the typical square is below fp16's normal numbers."""


def _peak(tuner: Tuner, x: Var) -> float:
    """Without a sample, a tensor is taken to be no larger than 1 before any constant factor."""
    if x.name in tuner.peaks:
        return HEADROOM * tuner.peaks[x.name]
    op = tuner.editor.producer(x, "mul")
    return 1.0 if op is None else min(1.0, abs(_number(tuner.editor, op, "y") or 1))


def _largest_row(product: Product) -> float:
    """The largest sum of magnitudes for one output. A few rows are expanded at a time."""
    weight, axis, count = product.weight, product.output_axes[1], product.outputs
    chunks = min(_MOST_CHUNKS, -(-math.prod(weight.shape) // _CHUNK_ELEMENTS))
    step = round_up(-(-count // chunks), granule(weight, axis))
    others = tuple(each for each in range(len(weight.shape)) if each != axis)
    rows = (weight.sliced(axis, start, min(start + step, count)) for start in range(0, count, step))
    return max(float(np.abs(x.load() if isinstance(x, Data) else expanded(x)).sum(others, F32).max()) for x in rows)


def _times(editor: Editor, x: Var, factor: float) -> Var:
    return editor.build("mul", x.shape, x.element, x=x, y=np.array(factor, x.element.dtype))


def _sum_bound(tuner: Tuner, op: Message) -> tuple[str, Array | None, float] | None:
    """Of a product: the parameter that takes an activation, the bias, and how large a partial sum can get."""
    editor = tuner.editor
    if product := product_of(editor, op):
        bias = expanded(product.bias) if product.bias else None
        largest_bias = 0.0 if bias is None else float(np.abs(bias).max())
        return product.keys[0], bias, _largest_row(product) * _peak(tuner, product.x) + largest_bias
    a, b = editor.operand(op, "x"), editor.operand(op, "y")
    if op.type != "matmul" or not (a and b) or a.element != FP16:
        return None
    terms = a.shape[-2 if editor.parameter(op, "transpose_x") and len(a.shape) > 1 else -1]
    return "x", None, (terms or 0) * _peak(tuner, a) * _peak(tuner, b)


def rescale_sum(tuner: Tuner, op: Message) -> Var | None:
    editor = tuner.editor
    key, bias, bound = _sum_bound(tuner, op) or ("x", None, 0.0)
    x, y = editor.operand(op, key), editor.result(op)
    if not (x and y and ACCUMULATOR_LIMIT <= bound < math.inf):
        return None
    shift = min(math.floor(math.log2(bound / ACCUMULATOR_LIMIT)) + 1, _MAX_SHIFT)
    changes = {key: _times(editor, x, 2.0**-shift)}
    if bias is not None:
        changes["bias"] = editor.build.const((bias * 2.0**-shift).astype(bias.dtype), "bias")
    scaled = editor.build.like(op, y.shape, **changes)
    # A compiler would fold a constant factor that came straight after the product back into its weights.
    doubled = editor.build("add", y.shape, y.element, x=scaled, y=scaled)
    result = _times(editor, doubled, 2.0 ** (shift - 1)) if shift > 1 else doubled
    why = f"its sums can reach {bound:.3g}, and overflow at 32768; now computed at 2^-{shift} times their scale"
    return tuner.record("rescale-sum", op, result, why, tuner.saving(op))


def _is_unit(editor: Editor, x: Var) -> bool:
    """Whether a tensor has been divided by its largest magnitude already."""
    for kind, key in (("real_div", "y"), ("maximum", "x"), ("reduce_max", "x"), ("abs", "x")):
        if (op := editor.producer(x, kind)) is None or (source := editor.operand(op, key)) is None:
            return False
        x = source
    return True


class _Length(NamedTuple):
    """`sqrt(factor * mean(x * x) + epsilon)` over `axes`, or with a maximum in place of the sum."""

    x: Var
    axes: tuple[int, ...]
    keeps_axes: bool
    factor: int
    epsilon: float
    guard: str
    ops: list[Message]


def _number(editor: Editor, op: Message, key: str) -> float | None:
    data = editor.weight(op, key)
    return float(data.array().item()) if isinstance(data, Data) and data.size == 1 else None


def _squared(editor: Editor, op: Message | None) -> Var | None:
    if op is None or (x := editor.operand(op, "x")) is None:
        return None
    is_square = {"square": True, "mul": editor.operand(op, "y") == x, "pow": _number(editor, op, "y") == 2}
    return x if is_square.get(op.type) else None


def _length(editor: Editor, op: Message, epsilon: float, guard: str, ops: list[Message]) -> _Length | None:
    """From the reduction."""
    x, ops = editor.operand(op, "x"), [*ops, op]
    if op.type in ("reduce_sum", "reduce_mean"):
        x, ops = _squared(editor, square := editor.producer(x)), [*ops, square]
    elif op.type not in ("reduce_sum_square", "reduce_l2_norm", "l2_norm"):
        return None
    if x is None or x.element != FP16:
        return None
    every = list(range(len(x.shape)))
    axes = tuple(
        sorted(every[i] for i in (every[-3:] if op.type == "l2_norm" else editor.parameter(op, "axes", every)))
    )
    count = 1 if op.type == "reduce_mean" else math.prod(x.shape[axis] or 0 for axis in axes)
    keeps_axes = op.type == "l2_norm" or editor.parameter(op, "keep_dims", False)
    return _Length(x, axes, keeps_axes, count, epsilon, guard, ops) if count else None


def _root(editor: Editor, op: Message) -> tuple[_Length, bool] | None:
    """The length that an op computes, and whether it gives the inverse."""
    if op.type in ("reduce_l2_norm", "l2_norm"):
        length = _length(editor, op, editor.parameter(op, "epsilon", 1e-6 * (op.type == "l2_norm")), "add", [])
        return length and (length, False)
    power = {"sqrt": 0.5, "rsqrt": -0.5, "pow": _number(editor, op, "y")}.get(op.type)
    if power not in (0.5, -0.5) or (source := editor.producer(editor.operand(op, "x"))) is None:
        return None
    epsilon, guard, ops = editor.parameter(op, "epsilon", 0.0), "add", [op]
    if source.type in ("add", "maximum"):
        key, other = ("y", "x") if _number(editor, source, "y") is not None else ("x", "y")
        added, guard, ops = _number(editor, source, key), source.type, [op, source]
        if added is None or added < 0 or (source := editor.producer(editor.operand(source, other))) is None:
            return None
        epsilon += added
    length = None if source.type in ("reduce_l2_norm", "l2_norm") else _length(editor, source, epsilon, guard, ops)
    return length and (length, power < 0)


def rescale_norm(tuner: Tuner, op: Message) -> Var | None:
    """Each row is divided by its largest magnitude before it is squared."""
    editor, build = tuner.editor, tuner.editor.build
    if (y := editor.result(op)) is None or y.element != FP16 or (found := _root(editor, op)) is None:
        return None
    (x, axes, keeps_axes, count, epsilon, guard, old), is_inverse = found
    if (seen := tuner.peaks.get(x.name)) is None:
        why = "its squares overflow from 256 on, and no sample shows how large they get"
    elif seen < _TINY_ELEMENT or (HEADROOM * seen) ** 2 * math.prod(x.shape[i] or 1 for i in axes) >= ACCUMULATOR_LIMIT:
        why = f"it squares values of up to {seen:.3g}"
    else:
        return None
    row: Sizes = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if _is_unit(editor, x) or len(y.shape) != len(row) - (0 if keeps_axes else len(axes)):
        return None

    def each(kind: str, a: Var, b: Var | float, shape: Sizes = row) -> Var:
        return build(kind, shape, FP16, x=a, y=b if isinstance(b, Var) else np.array(b, F16))

    small = math.sqrt(epsilon / count)
    peak = build("reduce_max", row, FP16, x=build("abs", x.shape, FP16, x=x), axes=axes, keep_dims=True)
    peak = each("maximum", peak, max(small / _MOST_GUARD, F16_MIN_NORMAL))
    unit = each("real_div", x, peak, x.shape)
    square = build("reduce_mean", row, FP16, x=each("mul", unit, unit, x.shape), axes=axes, keep_dims=True)
    if epsilon:
        scaled = build("real_div", row, FP16, x=np.array(small, F16), y=peak)
        square = each(guard, square, each("mul", scaled, scaled))
    length = build("sqrt", row, FP16, x=square)
    length = each("mul", length, math.sqrt(count)) if count > 1 else length
    if op.type == "l2_norm":
        result = each("real_div", unit, length, x.shape)
    elif is_inverse:
        result = each("real_div", build("real_div", row, FP16, x=np.array(1, F16), y=length), peak)
    else:
        result = each("mul", length, peak)
    result = result if keeps_axes else build("squeeze", y.shape, FP16, x=result, axes=axes)
    return tuner.record("rescale-norm", op, result, f"{why}; now scaled to 1 first", tuner.saving(*old))
