"""The work and the bytes that a model needs, beside the work that its tiling recomputes."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod
from typing import TypeAlias

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.passes.tiling.bounds import GroupBounds
from npu.passes.tiling.nodes import FusedNode, Unit
from npu.passes.tiling.regions import Boxes
from npu.passes.tiling.tensors import TiledGraph, TiledTensor

Loaded: TypeAlias = Mapping[Tensor | nn.Constant, int]


def _identities(graph: TiledGraph) -> dict[TiledTensor, object]:
    """Equal for tensors that hold the same values, such as a rematerialized tensor and its original."""
    numbers: dict[object, int] = {}
    identity: dict[TiledTensor, object] = {}
    for tensor in graph.computed:
        key = tensor.operator, *(identity.get(x) or x.constant or x for x in tensor.operands)
        identity[tensor] = numbers.setdefault(key, len(numbers) + 1)
    return identity


def _macs_done(node: FusedNode, bounds: GroupBounds) -> float:
    tiles = bounds.tiles if node is bounds.last else bounds.traces[node].boxes[node.output]
    extents, output = (tiles.hi - tiles.lo)[tiles.used], node.output
    steps = np.array((*output.layout.alignment(output.spec), *(1 for _ in node.reduction_extents)))[: extents.shape[1]]
    whole = -(-np.array(node.domain[: len(steps)]) // steps) * steps
    return node.padded_macs * float((-(-extents // steps) * steps / whole).prod(1).sum())


def _compulsory_bytes(
    graph: TiledGraph, group_bounds: list[GroupBounds], identity: dict[TiledTensor, object], loaded: Loaded
) -> int:
    """Of each input and weight, the box that is read; of a table, the rows gathered."""
    spans: dict[TiledTensor | nn.Constant, tuple[Boxes, int]] = {}
    gathered: dict[TiledTensor | nn.Constant, dict[object, int]] = {}
    for bounds in group_bounds:
        for tensor, needs in bounds.needs.items():
            if tensor.in_dram and needs.used.any():
                source = tensor.constant or tensor
                span = Boxes(needs.lo[needs.used].min(0)[None], needs.hi[needs.used].max(0)[None], np.ones(1, np.bool_))
                spans[source] = span.bounding(spans[source][0] if source in spans else None), tensor.spec.dtype.itemsize
        for node in bounds.traces:
            if node.unit is Unit.GATHER:
                table = node.output.operands[0]
                gathered.setdefault(table.constant or table, {})[identity[node.output]] = node.output.spec.nbytes
    # The box can have gaps, or parts that only fed tiles which nothing reads.
    read = {
        source: min(prod((span.hi - span.lo)[0].tolist()), loaded[source]) * itemsize
        for source, (span, itemsize) in spans.items()
    }
    for source, rows in gathered.items():
        read[source] = min(source.spec.nbytes, read.get(source, 0) + sum(rows.values()))
    return sum(read.values()) + sum(output.spec.nbytes for output in graph.outputs)


def statistics(
    graph: TiledGraph, group_bounds: list[GroupBounds], caches: dict[int, int], loaded: Loaded
) -> dict[str, int]:
    unwritten = sum(graph.inputs[argument].spec.nbytes for argument in caches.values())
    identity = _identities(graph)
    useful: dict[object, FusedNode] = {}
    done: defaultdict[object, float] = defaultdict(float)
    for bounds in group_bounds:
        for node in bounds.traces:
            if node.reduction and node.macs:
                useful[identity[node.reduction]] = node
                done[identity[node.reduction]] += _macs_done(node, bounds)
    return {
        "macs": sum(node.macs for node in useful.values()),
        "recomputed_macs": sum(max(0, round(done[key] - node.padded_macs)) for key, node in useful.items()),
        "compulsory_bytes": _compulsory_bytes(graph, group_bounds, identity, loaded) - unwritten,
    }
