"""The patterns that the compiler recognises: as one op, in pieces, or in pieces with a flaw that makes a near miss."""

from math import pi, sqrt

import numpy as np

SOFTMAX_FLAWS = ("plus one", "other numerator", "shared", "crossed sum", "dropped axis")
NORM_FLAWS = ("unbiased", "epsilon outside", "uncentred", "shared", "crossed mean", "crossed variance", "dropped axis")
GELU_FLAWS = ("gain", "half", "offset", "other gate", "shared")
ROPE_FLAWS = ("unsigned", "backwards", "unswapped", "uneven", "unpaired angles", "shared")


def _form(net, flaws):
    return net.pick("named", "pieces", net.pick(*flaws))


def _crossed(net, x, axis):
    """Another axis, and one of the same length if there is any."""
    shape = net.shape(x)
    others = [other for other in range(len(shape)) if other != axis]
    return net.pick(*[other for other in others if shape[other] == shape[axis]] or others)


def _statistic(net, kind, x, axis, dropped=False):
    """Without its axis, the statistic of a square's rows lines up with the columns."""
    shape = net.shape(x)
    still_fits = all(size == shape[before + 1] for before, size in enumerate(shape[:axis]))
    return net.op(kind, x, [axis], keepdims=int(not (dropped and still_fits)))


def _divided(net, x, divisor):
    return net.op("Mul", x, net.op("Reciprocal", divisor)) if net.one_in(3) else net.op("Div", x, divisor)


def softmax(net, x, axis, flaws=SOFTMAX_FLAWS):
    form = _form(net, flaws)
    if form == "named":
        return net.op("Softmax", x, axis=axis)
    shifted = net.op("Sub", x, _statistic(net, "ReduceMax", x, axis))
    weights = net.op("Exp", shifted)
    along = _crossed(net, x, axis) if form == "crossed sum" else axis
    total = _statistic(net, "ReduceSum", weights, along, form == "dropped axis")
    match form:
        case "plus one" | "crossed sum":
            total = net.op("Add", total, 1.0)
        case "other numerator":
            weights = net.op("Exp", net.op("Mul", shifted, 2.0))
        case "shared":
            net.expose(net.pick(weights, total))
    return _divided(net, weights, total)


def norm(net, x, axis, epsilon):
    """A layer norm or an RMS norm."""
    form, centres, count = _form(net, NORM_FLAWS), net.one_in(2), net.shape(x)[axis]
    if form == "named" and centres and axis == net.rank(x) - 1:
        return net.op("LayerNormalization", x, net.normal((count,), 0.1, 1.0), epsilon=epsilon)
    across, centred = _crossed(net, x, axis), x
    if centres or form in ("uncentred", "crossed mean"):
        centred = net.op("Sub", x, _statistic(net, "ReduceMean", x, across if form == "crossed mean" else axis))
    base = x if form == "uncentred" else centred
    squares = net.op("Pow", base, 2.0) if net.one_in(2) else net.op("Mul", base, base)
    if form == "unbiased":
        variance = net.op("Div", _statistic(net, "ReduceSum", squares, axis), max(1.0, count - 1.0))
    else:
        along = across if form == "crossed variance" else axis
        variance = _statistic(net, "ReduceMean", squares, along, form == "dropped axis")
    if form == "shared":
        net.expose(net.pick(centred, variance))
    if form == "epsilon outside":
        return _divided(net, centred, net.op("Add", net.op("Sqrt", net.op("Add", variance, epsilon)), 0.25))
    # The other axis may be short, and its variance then near 0.
    floor = 0.5 if form in ("crossed variance", "dropped axis") else epsilon
    return _divided(net, centred, net.op("Sqrt", net.op("Add", variance, floor)))


def gelu(net, x):
    form, approximate = _form(net, GELU_FLAWS), net.one_in(2)
    if form == "named":
        return net.op("Gelu", x, approximate="tanh" if approximate else "none")
    z, gain = net.op("Neg", x) if form == "other gate" else x, 1.5 if form == "gain" else 1.0
    if approximate:
        cubic = net.op("Add", z, net.op("Mul", net.op("Pow", z, 3.0), 0.044715))
        curve = net.op("Tanh", net.op("Mul", cubic, gain * sqrt(2 / pi)))
    else:
        curve = net.op("Erf", net.op("Div", z, gain * sqrt(2)))
    gate, half = net.op("Add", curve, 1.25 if form == "offset" else 1.0), 0.6 if form == "half" else 0.5
    if form == "shared":
        net.expose(gate)
    a, b, c = net.pick((x, gate, half), (x, half, gate), (gate, half, x))
    return net.op("Mul", net.op("Mul", a, b), c)


def rope(net, x):
    """A rotary position embedding along the last axis, whose pairs are its halves or its neighbours."""
    form, shape, last = _form(net, ROPE_FLAWS), net.shape(x), net.rank(x) - 1
    interleaved, half = form != "uneven" and net.one_in(2), shape[-1] // 2
    if interleaved:
        pairs = net.op("Reshape", x, [*shape[:-1], half, 2])
        low, high = net.op("Split", pairs, axis=-1, num_outputs=2, outputs=2)
    else:
        middle = half + (form == "uneven")
        low, high = net.slice(x, last, 0, middle), net.slice(x, last, middle, shape[-1])
    first, second = (low, high) if form == "unswapped" else (high, low)
    if form == "backwards":
        second = net.op("Neg", second)
    elif form != "unsigned":
        first = net.op("Neg", first)
    turned = net.op("Reshape", net.op("Concat", first, second, axis=-1), shape)
    if form == "shared":
        net.expose(turned)
    angles = net.rng.uniform(0, 2 * pi, shape[-2:])
    if form != "unpaired angles":
        angles = np.repeat(angles[:, :half], 2, 1) if interleaved else np.tile(angles[:, :half], 2)
    cos, sin = (wave(angles).astype(net.dtype) for wave in (np.cos, np.sin))
    return net.op("Add", net.op("Mul", x, cos), net.op("Mul", turned, sin))


def attention(net, q, k, v):
    """Of operands that end in tokens and features."""
    *_, tokens, depth = net.shape(q)
    flaw = net.pick(None, None, net.pick("along queries", "keys unturned", "keys as values", "late scale", "shared"))
    turned = k if flaw == "keys unturned" and tokens == depth else net.swapped(k)
    scores = net.op("Mul", net.op("MatMul", q, turned), depth**-0.5)
    causal = np.triu(np.full((tokens, tokens), net.pick(-np.inf, -1e4)), 1).astype(net.dtype)
    mask = net.pick(None, None, causal, causal, causal.T, net.normal((tokens, tokens)))
    if mask is not None:
        scores = net.op("Add", scores, mask)
    weights = softmax(net, scores, net.rank(q) - (2 if flaw == "along queries" else 1), SOFTMAX_FLAWS[:3])
    if flaw == "shared":
        net.expose(weights)
    if flaw == "late scale":
        weights = net.op("Mul", weights, net.normal((tokens,), 0.2, 1.0))
    return net.op("MatMul", weights, k if flaw == "keys as values" else v)
