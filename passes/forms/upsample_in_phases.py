"""`upsample-in-phases`: after nearest upsampling, neighbouring taps read the same pixel, so their weights can be added.

With a factor `f`, tap `u` of the output at `f * p + a` reads pixel `p + (a + u - pad) // f`. A 3 x 3 filter so becomes
four of 2 x 2, one for each phase `a`, on a quarter of the pixels.
"""

from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.shuffles import depth_to_space
from npu.dialects.tensors import F64, Array, Shape
from npu.passes.forms.blocking import plain_conv
from npu.passes.forms.form import LocalForm, Patch, Uses


@dataclass(frozen=True)
class UpsampleInPhases(LocalForm):
    """Convolve an image before it is upsampled, with a filter for each phase, and shuffle the phases into place."""

    name = "upsample-in-phases"

    apart: bool = False
    """Give each phase a convolution of its own. Otherwise one gives them all, with a margin that is cropped."""

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        """Sums of quantized weights would need new scales, so only float filters are taken."""
        if not (conv := plain_conv(tensor)) or conv.strides[0] != 1 or not (filters := tensor.operands[1].constant):
            return None
        x, _, *bias = tensor.operands
        parts = x.operands if x.operator == nn.Concat(1) else (x,)
        if not any(map(_factor, parts)) or any(
            size % (_factor(x) or 1) for x in parts for size in tensor.spec.shape[2:]
        ):
            return None
        build, terms, weights = TensorBuilder.at(tensor), [], filters.array()
        starts = list(accumulate((part.spec.shape[1] for part in parts), initial=0))
        for _, run in groupby(range(len(parts)), lambda at: at if _factor(parts[at]) else None):
            first, *_ = places = list(run)
            own = weights[:, starts[first] : starts[places[-1] + 1]]
            if factor := _factor(parts[first]):
                terms.append(self._phased(tensor, parts[first].operands[0], own, factor, bias))
            else:
                joined = build(nn.Concat(1), *(parts[at] for at in places))
                terms.append(build(conv, joined, build.constant(own), *bias))
            bias = []
        result, *others = terms
        for term in others:
            result = build(nn.Add(), result, term)
        return {tensor: result}

    def _phased(self, y: Tensor, x: Tensor, weights: Array, factor: int, bias: list[Tensor]) -> Tensor:
        assert isinstance(y.operator, nn.Conv)
        build, pads = TensorBuilder.at(y), y.operator.pads[:2]
        crops = [0 if self.apart else -pad % factor for pad in pads]
        sizes = [-(-(size + crop) // factor) for size, crop in zip(y.spec.shape[2:], crops, strict=True)]
        rows, columns = (
            (np.arange(factor)[:, None] + np.arange(size) - pad - crop) // factor
            for size, pad, crop in zip(weights.shape[2:], pads, crops, strict=True)
        )
        phases = [(rows[a], columns[b]) for a, b in np.ndindex(factor, factor)]
        groups = [[phase] for phase in phases] if self.apart else [phases]
        results = [_convolved(build, x, weights, group, tuple(sizes), bias) for group in groups]
        wide = depth_to_space(build, build(nn.Concat(1), *results), factor)
        return build(nn.Slice((0, 0, *crops), y.spec.shape), wide)


def _factor(x: Tensor) -> int:
    """Of an image that is upsampled alike in both directions, or else 0."""
    factors = x.operator.factors if isinstance(x.operator, nn.Repeat) else ()
    return factors[2] if factors[:2] == (1, 1) and factors[2] == factors[3] > 1 else 0


def _convolved(
    build: TensorBuilder[Tensor],
    x: Tensor,
    weights: Array,
    phases: list[tuple[Array, Array]],
    sizes: Shape,
    bias: list[Tensor],
) -> Tensor:
    """A phase is, for rows and for columns, the pixel that each tap reads."""
    reaches = [range(min(p[axis].min() for p in phases), max(p[axis].max() for p in phases) + 1) for axis in (0, 1)]
    summed = [
        np.einsum(
            "oiuv,ur,vc->oirc",
            weights,
            *((p[:, None] == r).astype(F64) for p, r in zip(phase, reaches, strict=True)),
            optimize=True,
        )
        for phase in phases
    ]
    after = (size + reach[-1] - have for size, reach, have in zip(sizes, reaches, x.spec.shape[2:], strict=True))
    conv = nn.Conv((1, 1), (1, 1), (*(-reach[0] for reach in reaches), *after), 1)
    starts = [build(nn.Concat(-3 % b.spec.rank), *[b] * len(phases)) if b.spec.size > 1 else b for b in bias]
    return build(conv, x, build.constant(np.concatenate(summed).astype(weights.dtype)), *starts)
