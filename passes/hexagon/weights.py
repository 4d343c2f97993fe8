"""Packs the constants that are loaded as croutons."""

from collections import defaultdict

from xdsl.ir import Block

from npu.dialects import nn, vtcm
from npu.dialects.hexagon import Pack
from npu.dialects.tensors import Box
from npu.dialects.tile import CROUTON_BYTES, FLAT, Layout, View, tile_of


def pack_weights(block: Block, loads: list[vtcm.LoadOp]) -> dict[vtcm.LoadOp, View]:
    """Add one packed constant for each weight, holding each distinct tile once. Gives each load its new source."""
    by_weight: defaultdict[nn.ConstantOp, defaultdict[tuple[Box, Layout], list[vtcm.LoadOp]]]
    by_weight = defaultdict(lambda: defaultdict(list))
    for load in loads:
        weight, layout = load.operands[0].owner, tile_of(load.operands[1]).layout
        if layout != FLAT and isinstance(weight, nn.ConstantOp):
            by_weight[weight][load.views[0].box, layout].append(load)

    sources = {}
    for weight, tiles in by_weight.items():
        packed = nn.ConstantOp.of(nn.derive(Pack.of(list(tiles)), weight.value), weight.location)
        packed.result.name_hint = weight.result.name_hint
        block.insert_op_after(packed, weight)
        row, width = 0, packed.spec.shape[1]
        for users in tiles.values():
            stop = row + tile_of(users[0].operands[1]).nbytes // CROUTON_BYTES
            sources.update(dict.fromkeys(users, View(packed.result, ((row, stop), (0, width)))))
            row = stop
    return sources
