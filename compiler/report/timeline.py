"""A program in modelled time: what ran when, and what lay where."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npu.dialects.tensors import Array
from npu.passes.analysis.timing import Schedule, rounded

ACTIVATION, WEIGHT, INPUT, SCRATCH = "activation", "weight", "input", "scratch"
UNNAMED = "(unnamed)"
NO_ROOM = "there is no room for it"
_FILL_DIGITS = 9
_LIVE_NAMED = 5
"""How many of the tensors that are live at a spill are named."""


class Event(NamedTuple):
    """One op. Its times are those at the same position in the schedule."""

    name: str
    engine: str
    node: str
    is_transfer: bool
    macs: int
    dram_bytes: int
    steps: int = 1
    """0 if it is only one engine's part in another event."""


@dataclass(slots=True)
class LiveRange:
    """A buffer, from the first event that names it to the last."""

    tensor: str
    """The node that makes it; for a weight, the one that reads it; for an input, its name."""
    role: str
    tile: str
    nbytes: int
    runs: list[tuple[int, int]]
    """Its ranges of addresses, counting through the cores. A tensor that lives in DRAM has none."""
    origin: int
    """The position of the first live range of the same data, which a fill or a move carries on."""
    first: int
    last: int
    first_needed: int | None = None
    """The first event that reads it. What is prefetched comes long before that."""


@dataclass(eq=False)
class Spill:
    live_range: int
    event: int
    sources: list[int] = field(default_factory=list)
    """The live ranges that its boxes are stored from, if it lives in DRAM."""
    refills: list[int] = field(default_factory=list)
    """The live ranges that it comes back as."""
    needed_by: int | None = None
    """The first kernel or store that reads it, or a copy of it, after a fill."""
    fills: float = 0
    """How many times over what it writes is read, whole or in boxes."""
    cause: str = NO_ROOM
    written_bytes: int = 0
    """By all its boxes, in all the turns that it stands for. If 0, its live range is written once."""


class Roofs(NamedTuple):
    dram_bytes_per_second: float
    macs_per_second: dict[str, float]


@dataclass
class Timeline:
    schedule: Schedule
    events: list[Event]
    live_ranges: list[LiveRange]
    """In the order in which they begin."""
    spills: list[Spill]
    memory_bytes: int
    """The budgets of all cores together."""
    roofs: Roofs
    cores: int = 1

    def figures(self) -> dict[str, Any]:
        """Its entries in the report."""
        return {
            "latency_s": self.schedule.latency(),
            "bound": self.schedule.bound,
            "busy_s": {part: rounded(seconds) for part, seconds in self.schedule.busy.items() if seconds},
            "nodes": self._nodes(),
            "spills": list(self._explained_spills()),
        }

    def needed_bytes(self) -> int:
        """The most that is live on one core, if nothing is loaded before it is read and buffers leave no holes."""
        changes = np.zeros((len(self.events) + 1, self.cores), np.int64)
        for position, live_range in enumerate(self.live_ranges):
            if self.events[live_range.first].is_transfer:
                first = live_range.first_needed or live_range.first
            else:  # A move may overlap its source, which counts until then.
                first = live_range.first + (live_range.origin != position)
            size = sum(hi - lo for lo, hi in live_range.runs)
            core = live_range.runs[0][0] * self.cores // self.memory_bytes if live_range.runs else 0
            changes[first, core] += size
            changes[live_range.last + 1, core] -= size
        return int(changes.cumsum(0).max())

    def _nodes(self) -> list[dict[str, Any]]:
        """Costliest first. A node's time includes what its kernels wait for, and not the transfers that they hide."""
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        seconds: defaultdict[str, float] = defaultdict(float)
        delays = self.schedule.exposed_times([event.is_transfer for event in self.events])
        for event, delay in zip(self.events, delays, strict=True):
            seconds[event.node] += delay
            total = totals[event.node]
            total["steps"] += event.steps
            total["macs"] += event.macs
            total["ddr_bytes"] += event.dram_bytes
        for spill in self.spills:
            totals[self.events[spill.event].node]["spill_bytes"] += self._spilled_bytes(spill)
        keys = "macs", "ddr_bytes", "spill_bytes", "steps"
        return [
            {"node": node, "seconds": rounded(seconds[node]), **{key: totals[node][key] for key in keys}}
            for node in sorted(totals, key=lambda node: -rounded(seconds[node]))
        ]

    def _spilled_bytes(self, spill: Spill) -> int:
        return spill.written_bytes or self.live_ranges[spill.live_range].nbytes

    def _last_fill(self, spill: Spill) -> int:
        """The last event that reads it from DRAM, or the spill's own if none does."""
        if not (live_range := self.live_ranges[spill.live_range]).runs:
            return live_range.last
        return self.live_ranges[spill.refills[-1]].first if spill.refills else spill.event

    def _explained_spills(self) -> Iterator[dict[str, Any]]:
        demand = self._demand() if self.spills else np.zeros(0)
        for spill, live in zip(self.spills, self._live_at_spills(), strict=True):
            live_range, reader = self.live_ranges[spill.live_range], spill.needed_by
            crowded = spill.event + int(demand[spill.event : self._last_fill(spill) + 1].argmax())
            largest = sorted(live.items(), key=lambda entry: -entry[1])[:_LIVE_NAMED]
            yield {
                "tensor": live_range.tensor,
                "tile": live_range.tile,
                "bytes": self._spilled_bytes(spill),
                "cause": spill.cause,
                "at_s": rounded(self.schedule.starts[spill.event]),
                "needed_by": None if reader is None else self.events[reader].node,
                "needed_at_s": None if reader is None else rounded(self.schedule.starts[reader]),
                "fills": round(spill.fills, _FILL_DIGITS),
                "crowded_by": self.events[crowded].node,
                "crowded_bytes": int(demand[crowded]),
                "live_bytes": sum(live.values()),
                "live": [{"tensor": tensor, "role": role, "bytes": nbytes} for (tensor, role), nbytes in largest],
            }

    def _demand(self) -> Array:
        """At each event, the bytes that would be on the chip if nothing were spilled or prefetched."""
        lasts = {live_range.origin: live_range.last for live_range in self.live_ranges}
        changes = np.zeros(len(self.events) + 1, np.int64)
        for origin, last in lasts.items():
            live_range = self.live_ranges[origin]
            is_loaded = self.events[live_range.first].is_transfer and bool(live_range.runs)
            changes[(is_loaded and live_range.first_needed) or live_range.first] += live_range.nbytes
            changes[last + 1] -= live_range.nbytes
        return changes.cumsum()

    def _live_at_spills(self) -> Iterator[dict[tuple[str, str], int]]:
        """At each spill, the bytes on the chip by tensor and role."""
        on_chip = [live_range for live_range in self.live_ranges if live_range.runs]
        arrivals, departures = on_chip[::-1], sorted(on_chip, key=lambda live_range: -live_range.last)
        live: defaultdict[tuple[str, str], int] = defaultdict(int)
        for spill in self.spills:
            while arrivals and arrivals[-1].first <= spill.event:
                live_range = arrivals.pop()
                live[live_range.tensor, live_range.role] += live_range.nbytes
            while departures and departures[-1].last < spill.event:
                live_range = departures.pop()
                live[live_range.tensor, live_range.role] -= live_range.nbytes
                if not live[live_range.tensor, live_range.role]:
                    del live[live_range.tensor, live_range.role]
            yield live
