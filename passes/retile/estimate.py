"""A model of the traffic of Qualcomm's compiler, for a group of steps under each way to cut it.

That compiler tiles every op itself. What we saw of it from outside: it walks down an image in bands of eight rows,
takes a batch of matrices one at a time, and starts to spill long before the memory is full. The constants are
fitted to its byte counts, which are erratic, so the model ranks plans far better than it predicts them.
"""

from itertools import product
from math import lcm
from typing import NamedTuple

import numpy as np

from npu.dialects import nn
from npu.dialects.target import Chip
from npu.dialects.tensors import F16, is_float
from npu.dialects.tile.layout import CROUTON_DEPTH, CROUTON_HEIGHT
from npu.passes.tiling.candidates import Floats
from npu.passes.tiling.graph import Graph, Tensor
from npu.passes.tiling.nodes import Node
from npu.passes.tiling.regions import Boxes
from npu.passes.tiling.sweep import Sweep, Tiling
from npu.passes.tiling.timeline import Timeline

_FIRST_SPILL, _ALL_SPILL = 0.5, 1.3
"""The live bytes, as a share of the memory, at which tensors begin to spill and at which all of them do."""
_BANDS_IN_FLIGHT = 4
"""Under pressure, an image spills in proportion to the memory that this many of its bands would take."""
_WEIGHTS_SHARE = 0.25
"""The most of the memory that the weights of one op take at a time."""
_SOON = 4
"""A tensor that is read within this many steps can be streamed to its reader."""
_TILE_COUNTS = (2, 3, 4, 6, 8)
_MOST_BLOCKS = 16
_NARROWEST = 24
"""In columns. Narrower strips, or more of them, saved nothing and took the compiler many times longer."""
_CHANNELS, _ROWS, _COLUMNS = 1, 2, 3


class Memory:
    """The chip's memory, and what the tensors of one graph take of it."""

    def __init__(self, graph: Graph, chip: Chip, share: float) -> None:
        self.capacity = chip.capacity_bytes * share
        self.quantized = any(isinstance(tensor.operator, nn.Quantize) for tensor in graph.computed)
        self.float_bytes = 1 if self.quantized else F16.itemsize if F16 in chip.matrix_types else None
        self.images: set[Tensor] = set()
        for tensor in graph.computed:
            if isinstance(tensor.operator, nn.Conv | nn.Pool):
                self.images.update(x for x in (tensor, tensor.operands[0]) if x.spec.rank == 4)
            elif tensor.spec.rank == 4 and not isinstance(tensor.operator, nn.Reshape | nn.Transpose):
                self.images.update(tensor for x in tensor.operands if x in self.images)

    def itemsize(self, tensor: Tensor) -> int:
        return (is_float(tensor.spec.dtype) and self.float_bytes) or tensor.spec.dtype.itemsize

    def size(self, tensor: Tensor) -> int:
        return tensor.spec.size * self.itemsize(tensor)

    def pressure(self, live: Floats) -> Floats:
        """The share of their bytes that tensors spill."""
        return np.asarray(np.clip((live / self.capacity - _FIRST_SPILL) / (_ALL_SPILL - _FIRST_SPILL), 0, 1))

    def compulsory(self, graph: Graph) -> int:
        """Each weight, input and output once, and of a table only the rows looked up."""
        read: dict[object, int] = {}
        for tensor in graph.computed:
            for x in (x for x in tensor.operands if x.in_dram):
                size = min(self.size(x), self.size(tensor)) if isinstance(tensor.operator, nn.Gather) else self.size(x)
                read[x.constant or x] = max(size, read.get(x.constant or x, 0))
        return sum(read.values()) + sum(map(self.size, graph.outputs))


def _converts_port(node: Node) -> bool:
    """Whether a step quantizes an input or dequantizes an output. That runs on the CPU, so it must stay one op."""
    operator = node.output.operator
    return isinstance(operator, nn.Dequantize) or (
        isinstance(operator, nn.Quantize) and node.output.operands[0].in_dram
    )


def _sizes(node: Node, axis: int, is_image: bool) -> list[int]:
    """The tile sizes worth trying along one axis, which are whole croutons."""
    rank, extent = node.output.spec.rank, node.domain[axis]
    is_depth = axis == _CHANNELS if is_image and axis < rank else axis >= rank - 1
    unit = lcm(CROUTON_DEPTH if is_depth else CROUTON_HEIGHT if axis >= rank - 2 else 1, node.granules[axis])
    least = _NARROWEST if is_image and axis in (_ROWS, _COLUMNS) else 1
    sizes = (-(-extent // (count * unit)) * unit for count in _TILE_COUNTS)
    return [size for size in dict.fromkeys(sizes) if least <= size < extent]


def tilings(node: Node, memory: Memory) -> list[Tiling]:
    """No cut, then cuts along one axis, then blocks of an image."""
    if _converts_port(node):
        return [Tiling()]
    is_image, fold = node.output in memory.images, node.fold
    # A partial sum of a quantized op has no scale to be stored in.
    resumes = fold and isinstance(fold.operator, nn.MatMul | nn.Reduce) and is_float(fold.spec.dtype)
    axes = range(len(node.domain) if resumes and not memory.quantized else node.output.spec.rank)
    sizes = [_sizes(node, axis, is_image) for axis in axes]
    strips = [Tiling((axis,), (size,)) for axis in axes for size in sizes[axis]]
    blocks = [Tiling((_ROWS, _COLUMNS), block) for block in product(*sizes[_ROWS : _COLUMNS + 1])] if is_image else []
    return [Tiling(), *strips, *(block for block in blocks if block.count(node.domain) <= _MOST_BLOCKS)]


def _waits(line: Timeline, at: int) -> bool:
    """Whether all of a tensor must be kept at once: for a distant reader, or until a reduction over it is done."""
    early = (line.nodes[reader].fold for reader in line.readers[at][:-1])
    return line.death[at] - at > _SOON or any(fold and isinstance(fold.operator, nn.Reduce) for fold in early)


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

    def __init__(self, line: Timeline, last: int, memory: Memory) -> None:
        self.line, self.memory, self.start, self.stop = line, memory, last, last + 1
        node = line.nodes[last]
        self.tilings = tilings(node, memory)
        each = [tiling.tiles(node.domain) for tiling in self.tilings]
        self.counts = np.array([len(boxes.used) for boxes in each])
        self._firsts = np.cumsum(self.counts) - self.counts
        tiles = Boxes(*map(np.concatenate, zip(*each, strict=True)))
        follows = tiles.used.copy()
        follows[self._firsts] = False
        self.sweep = Sweep(node, tiles, follows, ~tiles.used)
        self.resumes = np.array([max(t.axes, default=-1) >= node.output.spec.rank for t in self.tilings])
        self._uses: dict[Tensor, _Use] = {}

    def grow(self) -> bool:
        """Take in the step before the group, unless the group does not read it."""
        node = self.line.nodes[self.start - 1]
        if not self.start or node.output not in self.sweep.needs or _converts_port(node):
            return False
        self.start -= 1
        self.sweep.add(node)
        for tensor in (node.output, *node.resident):
            self._uses.pop(tensor, None)
        is_needed_later = self.line.death[self.start] >= self.stop or node.output in self.line.outputs
        return not is_needed_later or self.sweep.covers(node.output)

    def _use(self, tensor: Tensor) -> _Use:
        if tensor not in self._uses:
            fresh, itemsize = self.sweep.fresh(tensor), self.memory.itemsize(tensor)
            extents = (fresh.hi - fresh.lo) * fresh.used[:, None]
            total = np.add.reduceat(extents.prod(1, dtype=float) * fresh.used, self._firsts) * itemsize
            largest = np.maximum.reduceat(extents, self._firsts).astype(float)
            if tensor in self.memory.images and not tensor.constant:
                band = CROUTON_HEIGHT * largest[:, _COLUMNS] * np.maximum(largest[:, _CHANNELS], CROUTON_DEPTH)
                tile, streamed = largest[:, 1:].prod(1), _BANDS_IN_FLIGHT * band * itemsize / self.memory.capacity
            else:
                tile, streamed = largest[:, 0 if tensor.constant else -2 :].prod(1), np.ones_like(total)
            self._uses[tensor] = _Use(tile * itemsize, total, np.minimum(streamed, 1))
        return self._uses[tensor]

    def recomputed(self) -> Floats:
        nodes = self.line.nodes[self.start : self.stop - 1]
        extra = (n.macs * np.maximum(self._use(n.output).total / self.memory.size(n.output) - 1, 0) for n in nodes)
        return sum(extra, np.zeros(len(self.tilings)))

    def traffic(self) -> Floats:
        """The bytes moved beyond the compulsory ones."""
        line, memory, nodes = self.line, self.memory, self.line.nodes[self.start : self.stop]
        tables = {n.fold.operands[0] for n in nodes if n.fold and isinstance(n.fold.operator, nn.Gather)}
        tensors = [x for x in self.sweep.needs if not (x.in_dram and x in tables)]
        tile, total, streamed = map(np.array, zip(*map(self._use, tensors), strict=True))
        size = np.array([[float(memory.size(x))] for x in tensors])
        born = np.array([line.birth.get(x, -1) for x in tensors])
        dies = np.array([line.death[at] if at >= 0 else -1 for at in born])
        loaded, crosses = born < 0, (born >= 0) & ((born < self.start) | (dies >= self.stop))

        touches = np.array([[x is node.output or x in node.resident for x in tensors] for node in nodes])
        spans = np.logical_or.accumulate(touches) & np.logical_or.accumulate(touches[::-1])[::-1]
        is_tiled = self.counts > 1
        # What every tile reads stays live throughout. So does a partial sum, beside the term that is added to it.
        shared = is_tiled & (total <= size) & (tile >= tile[:, :1])
        is_bulky = loaded[:, None] & ~shared & (tile > _WEIGHTS_SHARE * memory.capacity)
        tile = np.where(is_bulky, _WEIGHTS_SHARE * memory.capacity, tile)
        last = tensors.index(nodes[-1].output)
        live = spans @ (tile * ~shared) + (tile * shared).sum(0) + tile[last] * self.resumes
        pressure = memory.pressure(live)
        waiting = (size * ~shared)[crosses].sum(0) * is_tiled
        outer_pressure = memory.pressure(live.max(0) + waiting)

        rereads = np.where(shared, self.counts - 1, is_bulky)
        waits = np.array([[at >= 0 and _waits(line, at)] for at in born])
        is_streamed = np.where(crosses[:, None], ~waits & ~is_tiled, ~shared)
        share = np.where(is_streamed, streamed, 1) * ~loaded[:, None]
        own_pressure = np.where(crosses[:, None] & is_tiled & ~shared, outer_pressure, touches.T @ pressure)
        spilled = (total * share * own_pressure).sum(0)
        reloaded = (total * rereads * (touches.T @ pressure) + np.maximum(total - size, 0))[loaded].sum(0)
        return np.asarray(spilled + reloaded)
