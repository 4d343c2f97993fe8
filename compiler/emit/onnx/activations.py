"""Activations that `nn` holds in pieces, as the single ONNX operators that runtimes fuse and quantize."""

from npu.compiler.emit.onnx.writer import Speller, spells
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import F16, F32


def _number(x: Tensor) -> float | None:
    """The value of a scalar constant, in a type that runtimes have activations for."""
    is_number = not x.spec.rank and x.spec.dtype in (F16, F32)
    return float(x.constant.array()) if x.constant and is_number else None


def _with_number(y: Tensor, operator: type[nn.Operator]) -> tuple[Tensor, float] | None:
    """The operands of `y`, if it is that operator on a tensor and a scalar constant."""
    if not isinstance(y.operator, operator) or (number := _number(y.operands[1])) is None:
        return None
    return y.operands[0], number


def _is_same(a: Tensor, b: Tensor) -> bool:
    """Each use of a constant, and of a dequantization, is a tensor of its own."""
    if isinstance(a.operator, nn.Dequantize) and a.operator == b.operator:
        return all(map(_is_same, a.operands, b.operands))
    return a is b or (a.constant is not None and a.constant == b.constant)


def _clamp(y: Tensor) -> tuple[Tensor, float, float] | None:
    """What `y` clamps, and the bounds."""
    if not (capped := _with_number(y, nn.Minimum)):
        return None
    inner, high = capped
    raised = (inner.operands[0], 0.0) if isinstance(inner.operator, nn.Relu) else _with_number(inner, nn.Maximum)
    return (*raised, high) if raised else None


@spells(nn.Minimum)
def _clip(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    if not (clamp := _clamp(y)):
        return None
    x, *bounds = clamp
    return spell.onnx("Clip", y.spec, x, *(spell.number(bound, y.spec.dtype) for bound in bounds))


def _ramp(y: Tensor) -> tuple[Tensor, float, float] | None:
    """`x`, `alpha` and `beta`, if `y` is `alpha * x + beta` clamped between 0 and 1."""
    if not (clamp := _clamp(y)) or clamp[1:] != (0, 1) or not (shifted := _with_number(clamp[0], nn.Add)):
        return None
    scaled = _with_number(shifted[0], nn.Mul)
    return (*scaled, shifted[1]) if scaled else None


@spells(nn.Minimum, first=True)
def _hard_sigmoid(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    if not (ramp := _ramp(y)):
        return None
    x, alpha, beta = ramp
    return spell.onnx("HardSigmoid", y.spec, x, alpha=alpha, beta=beta)


@spells(nn.Mul)
def _hard_swish(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    x, gate = y.operands
    if not (ramp := _ramp(gate)):
        return None
    gated, alpha, beta = ramp
    is_swish = _is_same(x, gated) and (alpha, beta) == (float(y.spec.dtype.type(1 / 6)), 0.5)
    return spell.onnx("HardSwish", y.spec, x) if is_swish else None


@spells(nn.Maximum)
def _leaky_relu(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    x, leak = y.operands
    if not (scaled := _with_number(leak, nn.Mul)) or not _is_same(x, scaled[0]) or not 0 < scaled[1] <= 1:
        return None
    return spell.onnx("LeakyRelu", y.spec, x, alpha=scaled[1])


@spells(nn.Select, first=True)
def _prelu(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    is_negative, leak, x = y.operands
    if is_negative.operator != nn.Compare("lt") or not isinstance(leak.operator, nn.Mul) or x.spec != y.spec:
        return None
    (compared, zero), (scaled, slope) = is_negative.operands, leak.operands
    is_prelu = _number(zero) == 0 and _is_same(x, compared) and _is_same(x, scaled)
    return spell.onnx("PRelu", y.spec, x, slope) if is_prelu else None
