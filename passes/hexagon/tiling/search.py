"""Hexagon's answers to the partitioner: which groups are worth pricing, and under which candidate tilings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu.passes.hexagon.tiling.candidates import SearchLimits
from npu.passes.hexagon.tiling.costs import MULTIPLIERS, UNTILED, CandidateCosts, Objective
from npu.passes.hexagon.tiling.pricing import GroupPricer
from npu.passes.tiling.liveness import Liveness, largest_tile
from npu.passes.tiling.nodes import FusedNode
from npu.passes.tiling.partition import Cost, Front, Partition, StatelessFront, partition
from npu.passes.tiling.regions import Floats
from npu.passes.tiling.tensors import TiledTensor

MOST_TILES = 1 << 14
"""Of one op. Past this the unrolled program would be too large to handle."""

_LONGEST_GROUP = (1, 24, 48)
_GROWTH = (1.6, 1.4, 1.2)
"""By effort: the most nodes in a group, and the ratio between the tile counts that are tried."""
_LEAD = 2
"""How many nodes without memory pressure a group may take in at either end, to reach a cheaper cut."""
_TILES_PER_CAPACITY = 12
_LAST_RESORTS = (
    SearchLimits(64, 1024, 3, 2),
    SearchLimits(1024, MOST_TILES, 4, 3),
    SearchLimits(64, MOST_TILES, 4, 4, aligned=False),
    SearchLimits(MOST_TILES, MOST_TILES, 6, 16, aligned=False),
)


class NoFitError(Exception):
    """No tiling of these nodes fits the chip."""

    def __init__(self, nodes: list[FusedNode]) -> None:
        self.nodes = nodes


class Partitioner:
    """Memoizes costs by the structure of each group, so that repeated layers are priced once."""

    def __init__(self, capacity: int, effort: int, seconds: Cost | None = None) -> None:
        self.capacity, self.effort, self.seconds = capacity, effort, seconds
        self._walks: dict[object, int] = {}
        self._priced: dict[object, CandidateCosts | None] = {}

    def plan(self, line: Liveness, most_recomputed: float) -> Partition:
        alone = [self.alone(line, at) for at in range(len(line.nodes))]
        if stuck := [node for node, priced in zip(line.nodes, alone, strict=True) if priced is None]:
            raise NoFitError(stuck)
        choices = [{at: priced} for at, priced in enumerate(alone) if priced]
        pressured = [not self._fits_untiled(line, at) or choices[at][at].costs[0, 0] > 0 for at in range(len(choices))]
        for last, its_choices in enumerate(choices):
            if any(pressured[max(0, last - _LEAD) : last + 1]):
                its_choices.update(self._longer(line, last, pressured, choices, most_recomputed))
        loads = sum(x.tile.nbytes for node in line.nodes for x in node.resident if x.in_dram)
        compulsory = loads + sum(output.spec.nbytes for output in line.outputs)
        objective = Objective(
            compulsory, sum(node.macs for node in line.nodes), len(choices), self.effort, self.seconds
        )
        return partition(line, _Prices(choices, objective), most_recomputed)

    def _fits_untiled(self, line: Liveness, at: int, besides: int = 0) -> bool:
        """Whether a node can run on whole tensors with everything that is live on the chip."""
        largest = max(line.sizes[i] for i in (at, *line.operands[at]))
        made = 0 if line.nodes[at].overwritable else line.sizes[at]
        return line.crossing[at] + made + besides <= self.capacity and largest <= largest_tile(self.capacity)

    def alone(self, line: Liveness, at: int) -> CandidateCosts | None:
        node = line.nodes[at]
        loads = sum(x.tile.footprint for x in node.resident if x.in_dram)
        if self._fits_untiled(line, at, loads + node.scratch):
            return UNTILED
        for limits in (self._limits(line, at, at), *_LAST_RESORTS):
            if priced := next(self._walk(line, at, limits)):
                return priced
        return None

    def _limits(self, line: Liveness, first: int, last: int) -> SearchLimits:
        nodes = line.nodes[first : last + 1]
        largest = max(x.tile.nbytes for node in nodes for x in (node.output, *node.resident))
        # A power of two, so that neighbouring nodes share their candidates.
        tiles = 1 << (max(_TILES_PER_CAPACITY, _TILES_PER_CAPACITY * largest // self.capacity) - 1).bit_length()
        # Only a tensor far larger than the chip, such as the scores of a long prompt, needs longer loops.
        return SearchLimits(min(tiles, max(64, tiles // 8)), min(2 * tiles, MOST_TILES), 2, _GROWTH[self.effort])

    def _longer(
        self,
        line: Liveness,
        last: int,
        pressured: list[bool],
        choices: list[dict[int, CandidateCosts]],
        allowance: float,
    ) -> Iterator[tuple[int, CandidateCosts]]:
        """The costs of groups of several nodes that end at `last`, by where they start."""
        earliest = max(0, last + 1 - _LONGEST_GROUP[self.effort])
        apart = choices[last][last].lagrangians
        walk = self._walk(line, last, self._limits(line, earliest, last), allowance, skip=1)
        for start in range(last - 1, earliest - 1, -1):
            if not any(pressured[start : start + _LEAD + 1]) or not (priced := next(walk, None)):
                return
            yield start, priced
            apart = apart + choices[start][start].lagrangians
            if (priced.lagrangians > apart + 2 * line.crossing[start]).all():
                return

    def _walk(
        self, line: Liveness, last: int, limits: SearchLimits, allowance: float = 0, skip: int = 0
    ) -> Iterator[CandidateCosts | None]:
        """The costs of ever longer groups. Nothing is traced until one is found that has not been priced."""
        model: GroupPricer | None = None
        seen: dict[TiledTensor, int] = {line.nodes[last].output: 0}
        walk: object = limits, allowance
        for start in range(last, -1, -1):
            node = line.nodes[start]
            if node.output not in seen:
                return  # It feeds nothing in the group, so the group's tiles would never ask for it.
            wiring = tuple(seen.setdefault(x, len(seen)) for x in (node.output, *node.inputs))
            walk = self._walks.setdefault((walk, node.signature, wiring), len(self._walks))
            if last - start < skip:
                continue
            context = line.context(start, last + 1)
            sets = context.needed_later, context.results, context.loaded_before
            marked = (frozenset(map(seen.get, tensors)) for tensors in sets)
            key = walk, *marked, context.live_through, context.spill_share
            if key not in self._priced:
                model = model or GroupPricer(line.nodes[last], self.capacity, limits, allowance)
                for earlier in reversed(line.nodes[start : last + 1 - len(model.nodes)]):
                    model.prepend(earlier)
                self._priced[key] = model.price(context)
            yield self._priced[key]


class _Prices(NamedTuple):
    """The `CostModel` of one order of nodes."""

    choices: list[dict[int, CandidateCosts]]
    objective: Objective
    multipliers: Floats = MULTIPLIERS
    state_prices: Floats = np.zeros(1)

    def fronts(self, last: int, least: Sequence[float]) -> Iterator[tuple[int, Front]]:
        for start, priced in self.choices[last].items():
            yield start, StatelessFront(priced.costs, list(map(priced.tiling, range(len(priced.costs)))))

    def scores(self, costs: Floats) -> Floats:
        return self.objective.scores(costs)
