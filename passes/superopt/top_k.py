"""`nn.top_k`: a few picks as maxima that share a loop nest with their neighbours, and more as `nugraph.largest`."""

from math import isqrt

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.simplify.matching import producer, shape_of
from npu.dialects.nugraph import Largest, Narrow
from npu.dialects.sizes import round_up
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, I32, is_float, with_entry
from npu.passes.superopt.positions import in_f32, positions
from npu.passes.superopt.predicates import LARGEST
from npu.passes.superopt.storage import reshaped

_MOST_FUSED = 3
"""For a router of 16 experts, a fourth pick by maxima takes longer than a stage of its own."""
_MOST_PICKS = 64
"""Each pick by maxima is a few passes over its row, and as many lines of source."""
_INSTRUCTIONS = {"max8", "nc_find_index8", "nc_match_replace8", "tensor_scalar"}


def expand_top_k(chip: TrainiumChip, top: nn.TopK, x: SSAValue, build: nn.Builder) -> SSAValue:
    last, negation = build.spec(x).rank - 1, None if top.largest else producer(x, nn.Neg)
    swap = nn.Transpose(with_entry(with_entry(tuple(range(last + 1)), last, top.axis), top.axis, last))
    x = negation.operands[0] if negation else x if top.largest else build(nn.Neg(), build.cast(x, F32))
    x = x if top.axis == last else build(swap, x)
    *outer, length = shape_of(x)
    chunks = _chunks(chip, length, top.k) if top.k > _MOST_FUSED else None
    if chunks is not None:
        picks = _in_chunks(build, reshaped(build, x, (build.spec(x).size // length, length)), top.k, chunks)
        return build(swap, reshaped(build, picks, (*outer, top.k)))
    if top.k > _MOST_PICKS:
        raise NpuError(f"Trainium cannot pick {top.k} of a row of {length}; take fewer, or sort on the host")
    parts = [build(swap, build(Narrow(I32), pick)) for pick in _by_maxima(build, build.cast(x, F32), top.k)]
    return build(nn.Concat(top.axis), *parts) if parts[1:] else parts[0]


def _by_maxima(build: nn.Builder, x: SSAValue, k: int) -> list[SSAValue]:
    """Find the first position of the maximum, put it out of the running, and so on."""
    last, length = build.spec(x).rank - 1, shape_of(x)[-1]
    if k > 1:
        x = build(nn.Maximum(), x, in_f32(build, Largest.FLOOR))
    places, picks = positions(build, length), list[SSAValue]()
    for _ in range(k):
        if picks:
            x = build(nn.Select(), build(nn.Compare("eq"), places, picks[-1]), in_f32(build, -LARGEST), x)
        hit = build(nn.Compare("eq"), x, build(nn.Reduce("max", (last,)), x))
        picks.append(build(nn.Reduce("min", (last,)), build(nn.Select(), hit, places, in_f32(build, length - 1))))
    return picks


def _chunks(chip: TrainiumChip, length: int, k: int) -> int | None:
    """Into how many a row is cut for the instructions to take it. A long one is best as many as their picks are."""

    def fits(size: int) -> bool:
        is_small = Largest.partition_bytes(size, round_up(k, chip.ranked_at_once)) <= chip.usable_partition_bytes
        return is_small and max(k, chip.ranked_at_once) <= size <= chip.most_ranked

    if not _INSTRUCTIONS.issubset(chip.instructions):
        return None
    count = max(isqrt(length // k), 2)
    return 1 if fits(length) else count if fits(-(-length // count)) and fits(count * k) else None


def _in_chunks(build: nn.Builder, x: SSAValue, k: int, chunks: int) -> SSAValue:
    """The best of the best of each chunk. The earlier still wins a tie."""
    if chunks == 1:
        return build(Largest(k), x)
    rows, length = shape_of(x)
    size = -(-length // chunks)
    if margin := chunks * size - length:
        x = x if is_float(build.spec(x).dtype) else build.cast(x, F32)
        x = build(nn.Pad((0, 0, 0, margin), -np.inf), x)
    x = reshaped(build, x, (rows * chunks, size))
    values = reshaped(build, build(Largest(k, gives_values=True), x), (rows, chunks * k))
    own = reshaped(build, build(Largest(k), x), (rows, 1, chunks * k))
    winners = build.cast(reshaped(build, build(Largest(k), values), (rows, k, 1)), F32)
    starts = in_f32(build, np.arange(chunks).repeat(k) * size)
    hit = build(nn.Compare("eq"), positions(build, chunks * k), winners)
    places = build(nn.Mul(), build.cast(hit, F32), build(nn.Add(), build.cast(own, F32), starts))
    return reshaped(build, build(Narrow(I32), build(nn.Reduce("sum", (2,)), places)), (rows, k))
