"""The planner's cost model: the traffic of a fusion group under each candidate tiling, beyond the compulsory bytes.

On-chip memory goes first to the group's working set. What is left holds, in this order, the loop-invariant tiles
(or they are reloaded on each iteration), the live-in and live-out tensors (or the excess is filled and spilled),
and the live-through tensors, which the group does not touch.

All candidates are priced at once: a table has a row for each tensor and a column for each candidate. The formulas
below are for one column, and use these names beside the fields of `TileStats`:

    C        the capacity                    n        the iterations of the whole loop nest
    size     the bytes of a whole tensor     (a)+     max(a, 0)
"""

import numpy as np

from npu.passes.hexagon.tiling.candidates import SearchLimits, TileStats, candidates, units
from npu.passes.hexagon.tiling.costs import CandidateCosts
from npu.passes.tiling.bounds import GroupBounds
from npu.passes.tiling.liveness import GroupContext, largest_tile
from npu.passes.tiling.nodes import FusedNode, Unit
from npu.passes.tiling.regions import Flags, Floats, Ints
from npu.passes.tiling.tensors import TiledTensor

_CELLS_ACROSS = 12
"""A guess at how many strips the group on the other side of a boundary cuts a tensor into."""
_STEPS_PER_CELL = 3
"""A cell is copied out of its tile, perhaps spilled and filled, and copied into another."""
_WORTH_NARROWING = 0.7


class GroupPricer:
    """Prices the fusion groups that end in one node. `prepend` fuses one more producer."""

    def __init__(self, last: FusedNode, capacity: int, limits: SearchLimits, allowance: float) -> None:
        self.capacity, self.allowance, self.nodes = capacity, allowance, [last]
        steps = units(last) if limits.aligned else last.granules
        self.candidates = c = candidates(last.domain, last.output.spec.rank, steps, limits)
        self.bounds = GroupBounds(last, c.tiles, c.keeps, c.keeps)
        self.stats: dict[TiledTensor, TileStats] = {}
        self.partial: Floats = np.zeros_like(c.counts)
        if c.splits_reduction.any():
            needs = self.bounds.needs[last.output]
            self.partial = c.stats(last.partial, needs, self.bounds.fresh(last.output)).footprint * c.splits_reduction

    def prepend(self, node: FusedNode) -> None:
        before = self.bounds.needs[node.output]
        self.nodes.insert(0, node)
        self.bounds.add(node)
        for tensor in [*node.resident, *([node.output] if self.bounds.needs[node.output] is not before else [])]:
            self.stats.pop(tensor, None)

    def _stats(self, tensor: TiledTensor) -> TileStats:
        if tensor not in self.stats:
            needs, fresh = self.bounds.needs[tensor], self.bounds.fresh(tensor)
            self.stats[tensor] = self.candidates.stats(tensor.tile, needs, fresh)
        return self.stats[tensor]

    def price(self, context: GroupContext) -> CandidateCosts | None:
        """The best tiling under each Lagrange multiplier, or None if none fits. Beside `_traffic`, a tiling costs

        recomputed = sum over nodes of padded_macs * (padded_passes of its result - 1)+
        steps      = sum over tensors of parts, times 3 with a halo (one copy to keep it, one to join it)
                     + n, if the reduction is split
                     + cells * (_STEPS_PER_CELL if inputs are unlikely to stay on chip, else 1 / _CELLS_ACROSS)
        cells      = sum over live-in and live-out tensors of
                     parts + _CELLS_ACROSS * crosscuts if crosscuts > 1, else 2 * (parts - 1)
        """
        tensors, candidates = list(self.bounds.needs), self.candidates
        made = {node.output for node in self.nodes}
        if not all(map(self.bounds.covers, made & (context.needed_later | context.results))):
            return None
        table = TileStats(*map(np.array, zip(*map(self._stats, tensors), strict=True)))
        entering = np.array([tensor not in made for tensor in tensors])
        later = np.array([tensor in context.needed_later for tensor in tensors])
        fits, demand, held_over = self._memory(tensors, table, entering, later)
        if not fits.any():
            return None
        traffic, tight = self._traffic(tensors, table, entering, later, demand, held_over, context)
        rows = [tensors.index(node.output) for node in self.nodes]
        padded_macs = np.array([node.padded_macs for node in self.nodes])
        # The rounding drops floating-point dust, which the largest multiplier would magnify.
        recomputed = np.round(padded_macs @ np.maximum(table.padded_passes[rows] - 1, 0))
        steps = (table.parts * (1 + 2 * (table.halo > 0))).sum(0) + candidates.counts * candidates.splits_reduction
        boundary = [not x.in_dram and (x not in made or x in context.needed_later) for x in tensors]
        parts, crosscuts = table.parts[boundary], table.crosscuts[boundary]
        cells = np.where(crosscuts > 1, parts + _CELLS_ACROSS * crosscuts, 2 * (parts - 1)).sum(0)
        steps += cells * np.where(tight, _STEPS_PER_CELL, 1 / _CELLS_ACROSS)
        feasible = np.flatnonzero(fits & ((recomputed <= self.allowance) | (len(self.nodes) == 1)))
        if not feasible.size:
            return None
        if feasible.size < _WORTH_NARROWING * fits.size and len(self.nodes) > 1:
            self._narrow(feasible)
        costs, tight = np.stack([traffic, steps, recomputed], 1)[feasible], tight[feasible]
        return CandidateCosts.best_of(costs, lambda row: candidates.tiling(feasible[row], bool(tight[row])))

    def _narrow(self, kept: Ints) -> None:
        """A tiling that fails a group fails every longer one."""
        self.candidates, self.partial = self.candidates.subset(kept), self.partial[kept]
        self.stats = {tensor: TileStats(*(column[kept] for column in row)) for tensor, row in self.stats.items()}  # type: ignore[arg-type]

    def _memory(
        self, tensors: list[TiledTensor], table: TileStats, entering: Flags, later: Flags
    ) -> tuple[Flags, Floats, Floats]:
        """`fits`, `demand` and `held_over`. Sums are of tile footprints, and k runs over the group's nodes.

            streamed(k) = tiles live at k that are not loop-invariant + scratch(k) + halos + partial result
                          - the operand that k overwrites
            working     = max(streamed(k) + invariant inputs live at k) + invariant tiles made in the group
            alone       = max(tiles that k touches + scratch(k)), with the partial result at the last node
            fits        = max(working, alone) <= C, and no tile that is computed or has a halo is over C / 2
            demand      = max(streamed(k)) + all invariant tiles
            held_over   = max(streamed(k) + whole live-out tensors last touched before k) - max(streamed(k))

        With `demand` bytes, no invariant tile is ever reloaded.
        """
        row = {tensor: at for at, tensor in enumerate(tensors)}
        touches = np.zeros((len(self.nodes), len(tensors)), np.bool_)
        for step, node in enumerate(self.nodes):
            touches[step, [row[tensor] for tensor in (*node.resident, node.output)]] = True
        live = np.logical_or.accumulate(touches) & np.logical_or.accumulate(touches[::-1])[::-1]
        extra = np.array([[node.scratch] for node in self.nodes]) + np.zeros_like(self.partial)
        alone = touches @ table.footprint + extra
        alone[-1] += self.partial
        for step, node in enumerate(self.nodes):
            for tensor in node.overwritable[:1]:
                size = table.footprint[row[tensor]]
                if not entering[row[tensor]]:
                    extra[step] -= size * ((size == table.footprint[row[node.output]]) & ~table.invariant[row[tensor]])
                elif len(self.nodes) == 1:
                    # Only this case is certain, so only it may make a step fit that otherwise would not.
                    extra[step, 0] -= size[0]
                    alone[step, 0] -= size[0]
        invariant = table.invariant.copy()
        invariant[row[self.nodes[-1].output]] = False
        hoisted = table.footprint * invariant
        streamed = live @ (table.footprint - hoisted) + extra + table.halo.sum(0) + self.partial
        working = (streamed + live[:, entering] @ hoisted[entering]).max(0) + hoisted[~entering].sum(0)
        computed = np.array([not tensor.in_dram for tensor in tensors]) | (table.halo > 0).any(1)
        fits = np.maximum(working, alone.max(0)) <= self.capacity
        fits &= table.footprint[computed].max(0) <= largest_tile(self.capacity)
        whole = table.footprint >= np.array([[tensor.tile.nbytes] for tensor in tensors])
        done = np.logical_or.accumulate(touches) & ~live & later
        held_over = (streamed + done @ ((table.footprint - hoisted) * whole)).max(0) - streamed.max(0)
        return fits, streamed.max(0) + hoisted.sum(0), held_over

    def _traffic(
        self,
        tensors: list[TiledTensor],
        table: TileStats,
        entering: Flags,
        later: Flags,
        demand: Floats,
        held_over: Floats,
        context: GroupContext,
    ) -> tuple[Floats, Flags]:
        """The bytes moved, which are the sum of these terms, and whether the inputs are unlikely to stay on chip.

            reloads       size * (padded_passes - 1)+, for each weight and model input
            invariants    (n - 1) * min(demand - C + half the largest invariant input, all of them), if demand > C
            second loads  the bytes read of a model input that an earlier group loaded, if this one tiles it
            gathers       size * (passes - 1)+, for the result of each
            held over     2 * (held_over - (C - demand)+)+, a spill and a fill
            fills         (incoming - kept_in) * the mean of their passes, weighted by size
            spills        outgoing - kept_out
            live-through  2 * spill_share * (live_through - left)+; all of live_through if that is at most C / 2
                          and any of it lacks room

        `incoming` and `outgoing` are the sizes of the live-in and live-out tensors that the group tiles, and

            room     = (C - demand - held_over)+
            kept_in  = min(incoming, room), of which `lingering` is read twice or by a later group
            kept_out = min(outgoing, room - lingering)
            left     = room - max(kept_in, kept_out + lingering)
        """
        sizes = np.array([[float(tensor.tile.nbytes)] for tensor in tensors])
        loaded = np.array([tensor.in_dram for tensor in tensors])
        traffic = (sizes * np.maximum(table.padded_passes - 1, 0))[loaded].sum(0)
        # An invariant tile is dropped whole, so on average half a tile more goes than was lacking.
        hoisted = (table.footprint * table.invariant)[entering]
        dropped = np.minimum(demand - self.capacity + hoisted.max(0, initial=0) / 2, hoisted.sum(0))
        traffic += dropped * (demand > self.capacity) * (self.candidates.counts - 1)
        for at, tensor in enumerate(tensors):
            if tensor in context.loaded_before:
                # Groups share a load only if they cut it alike, which is certain only when they do not cut it.
                lo, hi, _ = self.bounds.needs[tensor]
                traffic += (hi[0] - lo[0]).prod() * tensor.spec.dtype.itemsize * (table.parts[at] > 1)
        for node in self.nodes:
            if node.unit is Unit.GATHER:
                traffic += node.output.spec.nbytes * np.maximum(self.stats[node.output].passes - 1, 0)

        # A tensor that is used whole is in the working set already; tiles of one are copies of its parts.
        waiting = sizes * (table.footprint < sizes)
        inputs = entering & ~loaded
        incoming, outgoing = waiting[inputs].sum(0), waiting[~entering & later].sum(0)
        room = np.maximum(self.capacity - demand, 0)
        traffic += 2 * np.maximum(held_over - room, 0)
        room = np.maximum(room - held_over, 0)
        kept_in = np.minimum(incoming, room)
        # An input that is read only once makes room for the outputs as it is consumed.
        lingering = np.minimum((waiting * (later[:, None] | (table.passes >= 2)))[inputs].sum(0), kept_in)
        kept_out = np.minimum(outgoing, room - lingering)
        rereads = (waiting * np.maximum(table.passes, 1))[inputs].sum(0) / np.maximum(incoming, 1)
        traffic += (incoming - kept_in) * rereads + outgoing - kept_out
        left = room - np.maximum(kept_in, kept_out + lingering)
        # A live-through tensor that is small enough to be one tile spills whole, however little room it lacks.
        lacking = np.maximum(context.live_through - left, 0)
        lump = context.live_through if context.live_through <= largest_tile(self.capacity) else 0
        traffic += 2 * context.spill_share * np.maximum(lacking, lump * (lacking > 0))
        return traffic, incoming + outgoing + context.live_through > room
