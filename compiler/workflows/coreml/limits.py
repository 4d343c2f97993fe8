"""`cut-to-limits`: a product too large for the engine runs in pieces, and so do the elementwise ops after it."""

from npu.compiler.mil.editor import Editor
from npu.compiler.mil.schema import FP16, Message, Var
from npu.compiler.mil.weights import emit, granule
from npu.compiler.workflows.coreml.products import Product, joined, part, pieces, product_of, resized
from npu.compiler.workflows.coreml.tuner import Tuner
from npu.dialects.sizes import round_up

_MOST_ROWS, _MOST_CHANNELS = 16384, 65536
_ELEMENTWISE = (
    *("abs", "add", "clip", "elu", "erf", "exp", "gelu", "leaky_relu", "maximum", "minimum", "mul", "pow", "real_div"),
    *("relu", "relu6", "sigmoid", "sigmoid_hard", "silu", "softplus", "sqrt", "square", "sub", "tanh"),
)


def limit(op: Message, x: Var, axis: int) -> int:
    """The last two axes are the engine's rows and columns, unless one is the channels of a convolution."""
    is_channel = axis < len(x.shape) - 2 or (axis == 1 and op.type == "conv")
    return _MOST_CHANNELS if is_channel else _MOST_ROWS


def too_long(op: Message, x: Var) -> list[int]:
    return [axis for axis, size in enumerate(x.shape) if (size or 0) > limit(op, x, axis)]


def _ranges(length: int, most: int, step: int = 1) -> list[range]:
    """As few and as equal as they can be. Empty if none fits."""
    if most < step:
        return []
    size = round_up(-(-length // -(-length // (most // step * step))), step)
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def cut_to_limits(tuner: Tuner, op: Message) -> Var | None:
    editor = tuner.editor
    product = product_of(editor, op)
    result = _cut_product(product) if product else _cut_elementwise(editor, op)
    if result is None:
        return None
    largest = max(size or 0 for x in (result, *([product.x] if product else [])) for size in x.shape)
    count = sum(each.type == op.type for each in editor.built())
    why = f"an axis of {largest} is too long for the engine; now {count} pieces"
    return tuner.record("cut-to-limits", op, result, why, None)


def _cut_product(product: Product) -> Var | None:
    """Along one axis. The pieces are looked at again."""
    op, x, y = product.op, product.x, product.y
    (x_depth, w_depth), (y_outputs, w_outputs) = product.depth_axes, product.output_axes
    if not product.is_grouped and x_depth in too_long(op, x):
        cuts = _ranges(product.depth, limit(op, x, x_depth), granule(product.weight, w_depth))
        return product.partial_sums(cuts) if cuts else None
    if not product.is_grouped and y_outputs in too_long(op, y):
        step = max(granule(product.weight, w_outputs), granule(product.bias, 0) if product.bias else 1)
        parts = [_channels(product, cut) for cut in _ranges(product.outputs, limit(op, y, y_outputs), step)]
        return joined(product.editor, parts, y_outputs) if parts else None
    if op.type == "conv":
        return next((_cut_image(product, axis) for axis in {*too_long(op, x), *too_long(op, y)} if axis > 1), None)
    for axis in too_long(op, y):
        own = axis + len(x.shape) - len(y.shape)
        own = own if own != x_depth else 2 * len(x.shape) - 3 - own  # the operand is transposed
        cuts = _ranges(y.shape[axis] or 0, limit(op, y, axis))
        parts = [product.copy(resized(y.shape, axis, len(cut)), part(product.editor, x, own, cut)) for cut in cuts]
        return joined(product.editor, parts, axis)
    return None


def _channels(product: Product, cut: range) -> Var:
    (y_axis, w_axis), bias = product.output_axes, product.bias
    changes = {"bias": emit(bias.sliced(0, cut.start, cut.stop), product.editor.build)} if bias else {}
    weight = product.weight.sliced(w_axis, cut.start, cut.stop)
    return product.copy(resized(product.y.shape, y_axis, len(cut)), product.x, weight, **changes)


def _explicit_pads(product: Product, strides: list[int], spans: list[int]) -> list[int] | None:
    """The two ends of each spatial axis."""
    kind = product.editor.parameter(product.op, "pad_type", "valid")
    if kind in ("valid", "custom"):
        none = [0] * 2 * len(spans)
        return none if kind == "valid" else product.editor.parameter(product.op, "pad", none)
    pads = []
    for before, after, stride, span in zip(product.x.shape[2:], product.y.shape[2:], strides, spans, strict=True):
        if before is None or after is None:
            return None
        total = max(0, (after - 1) * stride + span - before)
        pads += [total // 2, total - total // 2][:: 1 if kind == "same" else -1]
    return pads


def _cut_image(product: Product, axis: int) -> Var | None:
    """Each piece reads its own halo, and only those at the ends are padded."""
    editor, x, y, place = product.editor, product.x, product.y, axis - 2
    strides, dilations = (editor.parameter(product.op, key, [1] * len(x.shape[2:])) for key in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(product.weight.shape[2:], dilations, strict=True)]
    pads, length, stride, span = _explicit_pads(product, strides, spans), x.shape[axis], strides[place], spans[place]
    if pads is None or length is None or max(pads[2 * place : 2 * place + 2]) >= span:
        return None
    parts = []
    for cut in _ranges(y.shape[axis] or 0, (limit(product.op, x, axis) - span) // stride + 1):
        start = cut.start * stride - pads[2 * place]
        stop = start + (len(cut) - 1) * stride + span
        own = (*pads[: 2 * place], max(0, -start), max(0, stop - length), *pads[2 * place + 2 :])
        changes = {"pad_type": editor.build.const("custom", "pad_type"), "pad": editor.build.const(own, "pad")}
        read = part(editor, x, axis, range(max(0, start), min(stop, length)))
        parts.append(product.copy(resized(y.shape, axis, len(cut)), read, None, **changes))
    return joined(editor, parts, axis) if parts else None


def _cut_elementwise(editor: Editor, op: Message) -> Var | None:
    """Only where an operand is in pieces already: to cut a tensor for one such op would cost more than the op."""
    if op.type not in _ELEMENTWISE or (y := editor.result(op)) is None or y.element != FP16:
        return None
    operands = {key: x for key in ("x", "y") if (x := editor.operand(op, key))}
    for axis in too_long(op, y):
        back = axis - len(y.shape)
        along = {key: x for key, x in operands.items() if len(x.shape) >= -back and x.shape[back] != 1}
        cuts = next(filter(None, (pieces(editor, x, back + len(x.shape)) for x in along.values())), [])
        if len(cuts) > 1 and len(operands) == len({"x", "y"} & set(op.inputs)):
            parts = []
            for cut, _ in cuts:
                changes = {key: part(editor, x, back + len(x.shape), cut) for key, x in along.items()}
                parts.append(editor.build.like(op, resized(y.shape, axis, len(cut)), **changes))
            return joined(editor, parts, axis)
    return None
