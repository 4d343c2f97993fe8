"""`fuse-composites`: Qualcomm's compiler has kernels for layer norm, softmax and GELU, but misses many spellings."""

from collections.abc import Iterator
from dataclasses import dataclass

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.passes.forms.canonical import changes_by
from npu.passes.forms.form import Form, Patch, Uses


@dataclass(frozen=True)
class FuseComposites(Form):
    """Write each norm, softmax and GELU that is in pieces as one op, a layer norm together with its gain and bias."""

    name = "fuse-composites"

    mirror: bool = False
    """Write an RMS norm as half of the layer norm of `x` beside `-x`, whose mean is 0."""

    def patches(self, uses: Uses) -> Iterator[Patch]:
        for patch in changes_by(uses, ["raise-composites"]):
            yield dict(self._finished(old, new, uses) for old, new in patch.items())

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        return not self.mirror and all(_has_norm(new) for new in patch.values())

    def _finished(self, old: Tensor, new: Tensor, uses: Uses) -> tuple[Tensor, Tensor]:
        build = TensorBuilder.at(new)
        if isinstance(norm := new.operator, nn.RmsNorm) and self.mirror and norm.axes == (new.spec.rank - 1,):
            (x,) = new.operands
            both = build(nn.LayerNorm(norm.axes, norm.epsilon), build(nn.Concat(*norm.axes), x, build(nn.Neg(), x)))
            return old, build(nn.Slice((0,) * new.spec.rank, new.spec.shape), both)
        if isinstance(norm, nn.LayerNorm) and (scaled := _with_constant(old, nn.Mul, uses)):
            old, new = scaled[0], build(nn.Mul(), new, scaled[1])
            if shifted := _with_constant(old, nn.Add, uses):
                old, new = shifted[0], build(nn.Add(), new, shifted[1])
        return old, new


def _with_constant(x: Tensor, operator: type[nn.Operator], uses: Uses) -> tuple[Tensor, Tensor] | None:
    """The only reader of `x` and its other operand, if it is that operator with a constant."""
    user = uses.only_user(x)
    if not user or not isinstance(user.operator, operator) or user.spec != x.spec:
        return None
    return next(((user, other) for other in user.operands if other.constant), None)


def _has_norm(x: Tensor) -> bool:
    while isinstance(x.operator, nn.Add | nn.Mul):
        x = x.operands[0]
    return isinstance(x.operator, nn.LayerNorm | nn.RmsNorm) and x.operator.axes == (x.spec.rank - 1,)
