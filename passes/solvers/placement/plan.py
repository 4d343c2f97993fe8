"""The placement problem and its answer, as plain records. `planner.place` turns one into the other.

Steps run in a fixed order, and every buffer that a step touches is on its core while it runs. Before a step come
its moves, in order, and then its arrivals; after it come its spills. The objective is the bytes of all transfers
that unlimited memory on one core would not need.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

DEFAULT_GRANULE = 2048
DEFAULT_BALANCE = 0.1


class Buffer(NamedTuple):
    """`size` is the bytes of one transfer; on chip it is rounded up to the granule.

    A clean buffer is a copy of data in DRAM. No step writes it: it is loaded when first read and drops for free.
    Any other buffer is written by the first step that touches it.
    """

    size: int
    clean: bool = False


class Step(NamedTuple):
    """Indices of buffers. A write keeps what earlier steps wrote, so it needs the buffer's contents as a read does."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    work: int = 1


@dataclass(frozen=True)
class Problem:
    """`capacity` is the bytes of each core. A core may take `balance` more than an even share of the work."""

    buffers: Sequence[Buffer]
    steps: Sequence[Step]
    capacity: int
    granule: int = DEFAULT_GRANULE
    cores: int = 1
    balance: float = DEFAULT_BALANCE

    @property
    def room(self) -> int:
        """The capacity in granules."""
        return self.capacity // self.granule

    @cached_property
    def granules(self) -> list[int]:
        """The room that each buffer takes."""
        return [-(-buffer.size // self.granule) for buffer in self.buffers]

    @cached_property
    def touched(self) -> list[tuple[int, ...]]:
        """The buffers of each step, each once."""
        return [tuple(dict.fromkeys(step.reads + step.writes)) for step in self.steps]

    def check_steps_fit(self) -> None:
        for step, buffers in enumerate(self.touched):
            needed = sum(self.granules[buffer] for buffer in buffers)
            if needed > self.room:
                raise StepTooLargeError(step, needed * self.granule)


class StepTooLargeError(ValueError):
    """The buffers of one step exceed the capacity, so there is no plan."""

    def __init__(self, step: int, needed: int) -> None:
        super().__init__(f"step {step} needs {needed} bytes")
        self.step = step
        self.needed = needed


class Origin(Enum):
    """Where the contents of a buffer come from when it arrives on a core."""

    NEW = "new"  # nowhere: the step is the first to write it
    LOAD = "load"  # a clean buffer's source, for the first time
    RELOAD = "reload"  # the same, again
    FILL = "fill"  # its last spill
    SEND = "send"  # the core that wrote it


@dataclass(slots=True)
class LiveRange:
    """An unbroken time on one core, from step `first` to step `last` inclusive. `offset` is the address on arrival."""

    buffer: int
    core: int
    first: int
    last: int
    origin: Origin
    offset: int | None = None


class Spill(NamedTuple):
    """After `step`, which wrote it, `buffer` is copied to DRAM."""

    step: int
    buffer: int


class Move(NamedTuple):
    """Before `step`, on its core, `buffer` goes to `offset`. The old and the new place may overlap."""

    step: int
    buffer: int
    offset: int


class Traffic(NamedTuple):
    """Bytes by kind of transfer."""

    spilled: int
    filled: int
    reloaded: int
    sent: int
    moved: int

    @property
    def objective(self) -> int:
        """Moves stay within a core, so they are no part of it."""
        return self.spilled + self.filled + self.reloaded + self.sent


@dataclass
class PlacementPlan:
    """`cores` has the core of each step, and `live_ranges` are in order of arrival.

    No plan with this order of steps and these cores has an objective below `bound`.
    """

    problem: Problem
    cores: Sequence[int]
    live_ranges: list[LiveRange]
    spills: list[Spill]
    bound: int
    moves: list[Move] = field(default_factory=list)

    @property
    def traffic(self) -> Traffic:
        buffers = self.problem.buffers
        arrived: Counter[Origin] = Counter()
        for live_range in self.live_ranges:
            arrived[live_range.origin] += buffers[live_range.buffer].size
        return Traffic(
            spilled=sum(buffers[spill.buffer].size for spill in self.spills),
            filled=arrived[Origin.FILL],
            reloaded=arrived[Origin.RELOAD],
            sent=arrived[Origin.SEND],
            moved=sum(buffers[move.buffer].size for move in self.moves),
        )

    @property
    def objective(self) -> int:
        return self.traffic.objective

    @property
    def gap(self) -> float:
        """The share of the objective that is not proved necessary."""
        objective = self.objective
        return (objective - self.bound) / objective if objective else 0.0
