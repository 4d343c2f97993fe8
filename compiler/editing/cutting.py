"""Parts of a model as models of their own, to be priced apart."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from npu.compiler.editing.analysis import Analysis
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.passes.forms.form import Uses

_CONTEXT_OPS = 16
"""The most ops taken in on each side of a site, in the search for the matrix work that it would be fused with."""


class Cut(NamedTuple):
    """The arguments with which `patched` and `assemble` give a part of the model."""

    outputs: list[str]
    boundary: set[str]


def with_context(uses: Uses, region: Collection[Tensor]) -> set[Tensor]:
    """A site, and its neighbours as far as the nearest products, which decide its layouts."""
    order, found = uses.order, set(region)
    before = [x for tensor in sorted(region, key=order.__getitem__) for x in tensor.operands]
    after = [x for tensor in sorted(region, key=order.__getitem__) for x in uses.users[tensor]]
    for frontier, is_upstream in ((before, True), (after, False)):
        count = 0
        for tensor in frontier:
            if tensor.operator and tensor not in found and count < _CONTEXT_OPS:
                found.add(tensor)
                count += 1
                if not isinstance(tensor.operator, nn.Contraction):
                    frontier += tensor.operands if is_upstream else uses.users[tensor]
    return found


def cut_of(analysis: Analysis, uses: Uses, region: Iterable[Tensor]) -> Cut:
    """The ports of a region, grown to whole nodes, and to the quantizers without which an op would be float work."""
    names, inside = analysis.names, set(region)
    pending = list(inside)
    for tensor in pending:
        joining = uses.users[tensor] if tensor not in names else _rounding_after(uses, tensor)
        pending += [x for x in joining if x not in inside]
        inside.update(joining)
    results = [x for x in sorted(inside, key=uses.order.__getitem__) if x in names and not uses.is_within(x, inside)]
    outputs = [_codes(x, inside, names) for x in results if not uses.is_weight(x)]
    outside = (x for x in names if x not in inside and not isinstance(x.operator, nn.Dequantize))
    return Cut(
        list(dict.fromkeys(names[x] for x in outputs if x)), {names[x] for x in outside if not uses.is_weight(x)}
    )


def _rounding_after(uses: Uses, tensor: Tensor) -> list[Tensor]:
    """The bias, clamp and quantization that finish an op, if it has them."""
    chain: list[Tensor] = []
    while (user := uses.only_user(tensor)) and isinstance(
        user.operator, nn.Quantize | nn.Relu | nn.Maximum | nn.Minimum
    ):
        chain.append(tensor := user)
        if isinstance(user.operator, nn.Quantize):
            return chain
    return []


def _codes(tensor: Tensor, inside: Collection[Tensor], names: Mapping[Tensor, str]) -> Tensor | None:
    if not isinstance(tensor.operator, nn.Dequantize):
        return tensor
    return codes if (codes := tensor.operands[0]) in inside and codes in names else None
