"""A cost model of Qualcomm's compiler: its traffic for a fusion group under each candidate tiling.

That compiler tiles every op itself. What we saw of it from outside: it walks down an image in bands of eight rows,
takes a batch of matrices one at a time, and starts to spill long before the memory is full. The constants are
fitted to its byte counts, which are erratic, so the model is a guide and no promise.
"""

from typing import NamedTuple

import numpy as np

from npu.dialects import nn
from npu.dialects.tile.layout import CROUTON_DEPTH, CROUTON_HEIGHT
from npu.passes.retile.cuts import stays_whole, tilings
from npu.passes.retile.memory import CHANNELS, COLUMNS, ROWS, MemoryModel
from npu.passes.tiling.bounds import GroupBounds
from npu.passes.tiling.liveness import Liveness
from npu.passes.tiling.regions import Boxes, Flags, Floats
from npu.passes.tiling.tensors import TiledTensor

_FIRST_SPILL, _ALL_SPILL = 0.5, 1.3
"""The live bytes, as a share of the memory, at which tensors begin to spill and at which all of them do."""
_BANDS_IN_FLIGHT = 4
"""Under pressure, an image spills in proportion to the memory that this many of its bands would take."""
_WEIGHTS_SHARE = 0.25
"""The most of the memory that the weights of one op take at a time."""
_SOON = 4
"""A tensor that is read within this many steps can be streamed to its reader."""


def _waits(line: Liveness, at: int) -> bool:
    """Whether all of a tensor must be kept at once: for a distant reader, or until a reduction over it is done."""
    early = (line.nodes[reader].reduction for reader in line.readers[at][:-1])
    return line.death[at] - at > _SOON or any(
        reduction and isinstance(reduction.operator, nn.Reduce) for reduction in early
    )


class _Use(NamedTuple):
    """How each tiling uses one tensor."""

    tile: Floats
    """The bytes that its largest tile keeps live."""
    total: Floats
    """The bytes of all its tiles."""
    streamed: Floats
    """The share of it that spills under full pressure, if it is streamed."""


class Estimator:
    """Prices ever longer groups that end in one step, under all of that step's tilings at once."""

    def __init__(self, line: Liveness, last: int, memory: MemoryModel) -> None:
        self.line, self.memory, self.start, self.stop = line, memory, last, last + 1
        node = line.nodes[last]
        self.tilings = tilings(node, memory)
        each = [tiling.tiles(node.domain) for tiling in self.tilings]
        self.counts = np.array([len(boxes.used) for boxes in each])
        self._firsts = np.cumsum(self.counts) - self.counts
        tiles = Boxes(*map(np.concatenate, zip(*each, strict=True)))
        follows = tiles.used.copy()
        follows[self._firsts] = False
        self.bounds = GroupBounds(node, tiles, follows, ~tiles.used)
        self.resumes = np.array([max(t.axes, default=-1) >= node.output.spec.rank for t in self.tilings])
        self._uses: dict[TiledTensor, _Use] = {}

    def grow(self) -> bool:
        """Take in the step before the group, unless the group does not read it."""
        node = self.line.nodes[self.start - 1]
        if not self.start or node.output not in self.bounds.needs or stays_whole(node):
            return False
        self.start -= 1
        self.bounds.add(node)
        for tensor in (node.output, *node.resident):
            self._uses.pop(tensor, None)
        is_needed_later = self.line.death[self.start] >= self.stop or node.output in self.line.outputs
        return not is_needed_later or self.bounds.covers(node.output)

    def _use(self, tensor: TiledTensor) -> _Use:
        if tensor not in self._uses:
            fresh, itemsize = self.bounds.fresh(tensor), self.memory.itemsize(tensor)
            extents = (fresh.hi - fresh.lo) * fresh.used[:, None]
            total = np.add.reduceat(extents.prod(1, dtype=float) * fresh.used, self._firsts) * itemsize
            largest = np.maximum.reduceat(extents, self._firsts).astype(float)
            if tensor in self.memory.images and not tensor.constant:
                band = CROUTON_HEIGHT * largest[:, COLUMNS] * np.maximum(largest[:, CHANNELS], CROUTON_DEPTH)
                tile, streamed = largest[:, 1:].prod(1), _BANDS_IN_FLIGHT * band * itemsize / self.memory.capacity
                # Blocks help only if they fit: the compiler does not stream tiles that lie above one another.
                streamed[largest[:, ROWS] < largest[0, ROWS]] = 1
            else:
                is_whole = tensor.constant or self.memory.strategy.split_batches
                tile, streamed = largest[:, 0 if is_whole else -2 :].prod(1), np.ones_like(total)
            self._uses[tensor] = _Use(tile * itemsize, total, np.minimum(streamed, 1))
        return self._uses[tensor]

    def recomputed(self) -> Floats:
        nodes = self.line.nodes[self.start : self.stop - 1]
        extra = (n.macs * np.maximum(self._use(n.output).total / self.memory.size(n.output) - 1, 0) for n in nodes)
        return sum(extra, np.zeros(len(self.tilings)))

    def _pressure(self, live: Floats) -> Floats:
        """The share of their bytes that tensors spill."""
        return np.asarray(np.clip((live / self.memory.capacity - _FIRST_SPILL) / (_ALL_SPILL - _FIRST_SPILL), 0, 1))

    def _live(self, tensors: list[TiledTensor], tile: Floats, shared: Flags) -> tuple[Flags, Floats]:
        """For each step, the tensors that it touches, and the bytes live under each tiling."""
        nodes = self.line.nodes[self.start : self.stop]
        touches = np.array([[x is node.output or x in node.resident for x in tensors] for node in nodes])
        spans = np.logical_or.accumulate(touches) & np.logical_or.accumulate(touches[::-1])[::-1]
        partial_sum = tile[tensors.index(nodes[-1].output)] * self.resumes
        return touches, spans @ (tile * ~shared) + (tile * shared).sum(0) + partial_sum

    def traffic(self) -> Floats:
        """The bytes moved beyond the compulsory ones. The tables have a row a tensor and a column a tiling."""
        line, is_tiled = self.line, self.counts > 1
        reductions = [node.reduction for node in line.nodes[self.start : self.stop] if node.reduction]
        gathered = {reduction.operands[0] for reduction in reductions if isinstance(reduction.operator, nn.Gather)}
        tensors = [x for x in self.bounds.needs if not (x.in_dram and x in gathered)]
        tile, total, streamed = map(np.array, zip(*map(self._use, tensors), strict=True))
        size = np.array([[float(self.memory.size(x))] for x in tensors])
        births = [line.birth.get(x) for x in tensors]
        loaded = np.array([[at is None] for at in births])
        crosses = np.array([[at is not None and (at < self.start or line.death[at] >= self.stop)] for at in births])
        waits = np.array([[at is not None and _waits(line, at)] for at in births])

        # What every tile reads stays live throughout. Bulky weights come in pieces, and under pressure come again.
        shared = is_tiled & (total <= size) & (tile >= tile[:, :1])
        most_weights = _WEIGHTS_SHARE * self.memory.capacity
        is_bulky = loaded & ~shared & (tile > most_weights)
        touches, live = self._live(tensors, np.where(is_bulky, most_weights, tile), shared)
        pressure = touches.T @ self._pressure(live)
        reloaded = total * np.where(shared, self.counts - 1, is_bulky) * pressure + np.maximum(total - size, 0)

        # A tensor that enters or leaves in tiles is whole on the other side, and waits beside the group.
        is_joined = crosses & is_tiled & ~shared
        pressure = np.where(is_joined, self._pressure(live.max(0) + (size * is_joined).sum(0)), pressure)
        is_streamed = np.where(crosses, ~waits & ~is_tiled, ~shared)
        spilled = total * np.where(is_streamed, streamed, 1) * pressure
        return np.asarray(np.where(loaded, reloaded, spilled).sum(0))
