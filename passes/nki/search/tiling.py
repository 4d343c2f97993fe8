"""Searches the schedules of a nest: block sizes, what to keep on the chip, buffer counts and engines."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf
from typing import Any, cast

from npu.dialects import nki
from npu.dialects.nki.program import KernelBuffer, Stage, rename, views_of
from npu.dialects.nki.tiles import HBM
from npu.passes.nki.codegen.loops import Loops
from npu.passes.nki.codegen.nests import Value
from npu.passes.nki.codegen.schedules import TILE, Keep, Problem, Schedule, Watched
from npu.passes.nki.codegen.visibility import Sight
from npu.passes.nki.timing import Usage, careful_ns, elapsed_ns, usage

_ROW_BLOCKS = (128, 256, 512, 1024, 2048)
_COLUMN_BLOCKS = (128, 256, 512, 1024, 2048, 4096, 8192)
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "keep": tuple(Keep),
    "late_loads": (False, True),
    "dma_transposes": (False, True),
    "held_depth": (1, 2),
    "work_depth": (1, 2, 4, 8),
    "load_depth": (1, 2, 4, 8),
    "whole_rows": (True, False),
    "scalar_copies_products": (True, False),
    "scalar_copies_transposes": (True, False),
    "shared_copies": (1, 2, 3),
    "dma_eighths": (0, 4, 5, 6, 8),
    "piece_columns": (1024, 2048, 8192),
    "turning_banks": (1, 2),
    "gpsimd_fills": (False, True),
    "scalar_scales": (False, True),
    "psum_depth": (1, 2, 3, 4, 5),
    "minor_depth": (1, 2),
    "banks_per_read": (1, 2),
    "streams": (True, False),
    "folded": (True, False),
}
_STARTS = (
    Schedule((128, 2048), Keep.LOADS),
    Schedule((512, 1024), Keep.PRODUCTS),
    Schedule((1024, 512), Keep.TRANSPOSES),
    Schedule(
        (128, 8192), work_depth=4, psum_depth=4, minor_depth=1, shared_copies=3, late_loads=True, dma_transposes=True
    ),
)
"""The first suits streaming, the next two large products, and the last products whose weights all stay on the chip."""
_PACKED_STARTS = tuple(
    Schedule((128, columns), Keep.LOADS, load_depth=depth, minor_depth=1, dma_transposes=True)
    for columns, depth in ((8192, 8), (1024, 8), (1024, 2))
)
"""Packed heads stream their keys and values in small transfers, of which many must be under way."""
_SIDE_WEIGHT = 0.03
"""How much the queues other than the busiest count in an estimate."""
_WORTHWHILE, _PRICE_OF_FITTING = 0.99, 1.1
"""A neighbour is taken if its figure is below this multiple of the current one; the second, if only it fits."""
_FINALISTS, _MOST_REFINEMENTS, _MOST_TIMED = 3, 3, 200
_MOST_DESCENTS = 2
_NOTICEABLE = 0.998
"""The same for a time."""
_MISJUDGED = 1.05
_BANK_RINGS = ("turning_banks", "minor_depth", "psum_depth")
_CLOSE_ENOUGH = 0.95
"""Search ends when the busiest queue accounts for this share of the best time."""


@dataclass(eq=False)
class Candidate:
    problem: Problem
    schedule: Schedule
    stage: Stage

    @cached_property
    def overflow(self) -> float:
        """The share by which it exceeds SBUF or PSUM."""
        chip = self.problem.chip
        shares = self.stage.sbuf_bytes / chip.usable_partition_bytes, self.stage.banks(chip) / chip.psum_banks
        return sum(max(0, share - 1) for share in shares)

    @cached_property
    def usage(self) -> Usage:
        return usage(self.problem.chip, self.stage, exact=False)

    @cached_property
    def bound_ns(self) -> float:
        return max(self.usage.busy_ns.values())

    @cached_property
    def estimate(self) -> float:
        """A quick score that also leads a candidate that is too large towards one that fits."""
        return (self.bound_ns + _SIDE_WEIGHT * sum(self.usage.busy_ns.values())) * (1 + self.overflow) ** 2

    @cached_property
    def time_ns(self) -> float:
        return inf if self.overflow else max(self.bound_ns, elapsed_ns(self.problem.chip, self.stage))

    @cached_property
    def careful_ns(self) -> float:
        return careful_ns(self.problem.chip, self.stage)

    def is_misjudged(self) -> bool:
        """Whether stalls set in only after the rounds that `time_ns` has seen. If so, that is put right."""
        if is_so := self.careful_ns > self.time_ns * _MISJUDGED:
            self.time_ns = self.careful_ns
        return is_so


class Tiler:
    """Local search, first on the estimate and then on the timing model. No candidate that overflows is returned."""

    def __init__(self, problem: Problem, columns: int | None = None) -> None:
        self.problem, nest = problem, problem.nest
        self.extents = [axis.extent if axis else 1 for axis in (nest.rows, *nest.columns)]
        choices = [_row_blocks(problem), *[(columns,) if columns else _COLUMN_BLOCKS] * len(nest.columns)]
        self.sizes = [sorted({min(size, n) for size in sizes}) for sizes, n in zip(choices, self.extents, strict=True)]
        self.tried: dict[Schedule, Candidate] = {}
        self._stages: dict[Stage, Candidate] = {}
        self._kept: dict[object, frozenset[Value]] = {}
        self._earlier: dict[object, list[tuple[Watched, Loops]]] = {}

    @cached_property
    def sight(self) -> Sight | None:
        return Sight.of(self.problem)

    def candidate(self, schedule: Schedule) -> Candidate:
        if schedule not in self.tried:
            stage = self._loops(schedule).stage
            # Schedules that give the same loops share one candidate.
            self.tried[schedule] = self._stages.setdefault(stage, Candidate(self.problem, schedule, stage))
        return self.tried[schedule]

    def _loops(self, schedule: Schedule) -> Loops:
        """Keep the last value that is computed twice, until the schedule allows keeping no more."""
        key = (
            schedule.keep,
            schedule.streams,
            *(block < extent for block, extent in zip(schedule.blocks, self.extents, strict=True)),
        )
        if key in self._kept:
            return self._generated(schedule, self._kept[key])
        kept: frozenset[Value] = frozenset()
        while True:
            loops = self._generated(schedule, kept)
            repeated = [x for x in loops.nest.values if loops.made[x] > 1 and x not in kept | loops.provisional]
            if not (allowed := [value for value in repeated if _level(value) <= schedule.keep]):
                self._kept[key] = kept
                return loops
            kept |= {allowed[-1]}

    def _generated(self, schedule: Schedule, kept: frozenset[Value]) -> Loops:
        """Most neighbours differ only in a choice that this nest has no use for."""
        earlier = self._earlier.setdefault((schedule.blocks, kept), [])
        for watched, loops in earlier:
            if watched.agrees_with(schedule):
                return loops
        watched = Watched(schedule)
        earlier.append((watched, loops := Loops(self.problem, cast(Schedule, watched), kept, self.sight)))
        return loops

    def _neighbours(self, schedule: Schedule) -> Iterator[Schedule]:
        def resized(blocks: tuple[int, ...], axis: int, by: int) -> tuple[int, ...]:
            sizes = self.sizes[axis]
            index = min(max(sizes.index(blocks[axis]) + by, 0), len(sizes) - 1)
            return (*blocks[:axis], sizes[index], *blocks[axis + 1 :])

        axes = range(len(self.sizes))
        for axis in axes:
            for by in (-1, 1, len(self.sizes[axis])):
                yield schedule._replace(blocks=resized(schedule.blocks, axis, by))
        for name, settings in _SETTINGS.items():
            yield from (schedule._replace(**{name: setting}) for setting in settings)
        for up in axes:
            for down in axes:
                yield schedule._replace(blocks=resized(resized(schedule.blocks, up, 1), down, -1))

    def _start(self, start: Schedule) -> Schedule:
        rows, columns = start.blocks
        if (nest := self.problem.nest).head_rows and nest.rows and not nest.batch:
            rows = -(-nest.rows.extent // self.problem.cores)
        wanted = [rows, *[columns] * (len(self.sizes) - 1)]
        nearest = (min(sizes, key=lambda size: abs(size - w)) for sizes, w in zip(self.sizes, wanted, strict=True))
        return start._replace(blocks=tuple(nearest))

    @cached_property
    def _starts(self) -> list[Candidate]:
        starts = _PACKED_STARTS if self.problem.nest.head_rows else _STARTS
        return sorted((self.candidate(self._start(start)) for start in starts), key=lambda x: x.estimate)

    @cached_property
    def settled(self) -> Candidate:
        """The one with the best estimate among those that fit, or else the one that overflows least."""
        for start in self._starts[:2]:
            self._settle(start.schedule)
        if all(candidate.overflow for candidate in self.tried.values()):
            smallest = self._start(Schedule((TILE, TILE), Keep.COLUMNS))
            self._settle(
                smallest._replace(
                    whole_rows=False, load_depth=1, work_depth=1, held_depth=1, psum_depth=1, minor_depth=1
                )
            )
        return min(self.tried.values(), key=lambda candidate: (candidate.overflow, candidate.estimate))

    @cached_property
    def best(self) -> Candidate:
        return self.settled if self.settled.overflow else self._refine()

    @property
    def rough(self) -> float:
        """The estimate of the best starting point, whether or not it fits."""
        return self._starts[0].estimate

    def _settle(self, schedule: Schedule) -> None:
        """Descend on the estimate. It cannot see stalls, so rings shrink only while there is no room."""
        while True:
            current = self.candidate(schedule)
            for neighbour in self._neighbours(schedule):
                shrinks = neighbour.load_depth < schedule.load_depth or neighbour.psum_depth < schedule.psum_depth
                other = self.candidate(neighbour) if current.overflow or not shrinks else current
                if _is_step_forward(current, other):
                    schedule = neighbour
                    break
            else:
                return

    def _refine(self) -> Candidate:
        """Descend on the timing model from the fastest few, since what the estimate favours may stall."""
        fitting = sorted(dict.fromkeys(x for x in self.tried.values() if not x.overflow), key=lambda x: x.estimate)
        seeds = [fitting[0]]
        for other in (*fitting[1:_FINALISTS], *self._starts):
            if not other.overflow and other.bound_ns < min(x.time_ns for x in seeds) * _WORTHWHILE:
                seeds.append(other)
        seeds.sort(key=lambda x: x.time_ns)
        enough_ns = fitting[0].bound_ns / _CLOSE_ENOUGH
        for seed in dict.fromkeys([seeds[0], *(x for x in seeds if x in self._starts)][:_MOST_DESCENTS]):
            self._descend(seed, enough_ns)
        if self.timed()[0].is_misjudged():
            self._descend(self._fastest(is_wary=True), enough_ns, is_wary=True)
        return self.timed()[0]

    def _fastest(self, is_wary: bool) -> Candidate:
        """A wary search believes no time until the careful one bears it out."""
        first = self.timed()[0]
        return self._fastest(is_wary) if is_wary and first.is_misjudged() else first

    def _descend(self, best: Candidate, enough_ns: float, is_wary: bool = False) -> None:
        for _ in range(_MOST_REFINEMENTS):
            start = best
            for move in range(len(list(self._moves(best.schedule)))):
                if (least_ns := self._fastest(is_wary).time_ns) < enough_ns or len(self.timed()) >= _MOST_TIMED:
                    return
                other = self._fitted(next(islice(self._moves(best.schedule), move, None)), best.schedule)
                if other.bound_ns < least_ns * _WORTHWHILE and other.time_ns < best.time_ns * _NOTICEABLE:
                    best = self._fastest(is_wary) if is_wary else other
            if best is start:
                return

    def _moves(self, schedule: Schedule) -> Iterator[Schedule]:
        """Stalls often go only when several rings grow at once."""
        yield schedule._replace(
            **{x: _next_setting(x, schedule, 1) for x in ("work_depth", "load_depth", "minor_depth")}
        )
        yield from self._neighbours(schedule)
        # The next size of a block of rows may gain too little to be noticed, though a further one gains more.
        yield from (schedule._replace(blocks=(rows, *schedule.blocks[1:])) for rows in self.sizes[0])

    def _fitted(self, schedule: Schedule, before: Schedule) -> Candidate:
        """A move that takes too many banks of PSUM gets them from the rings that it did not change."""
        chip = self.problem.chip
        for name in _BANK_RINGS:
            while (
                self.candidate(schedule).stage.banks(chip) > chip.psum_banks
                and getattr(before, name) == getattr(schedule, name) > 1
            ):
                schedule = schedule._replace(**{name: _next_setting(name, schedule, -1)})
                before = before._replace(**{name: getattr(schedule, name)})
        return self.candidate(schedule)

    def timed(self) -> list[Candidate]:
        """Those that the timing model has seen, fastest first."""
        seen = [x for x in dict.fromkeys(self.tried.values()) if "time_ns" in vars(x) and not x.overflow]
        return sorted(seen, key=lambda candidate: candidate.time_ns)


def _row_blocks(problem: Problem) -> tuple[int, ...]:
    """Of packed heads, a block is a power of two or one core's share."""
    heads, rows = problem.nest.rows, problem.nest.head_rows
    if heads is None or rows is None:
        return _ROW_BLOCKS
    counts = (*(1 << power for power in range(1, TILE.bit_length())), -(-heads.extent // problem.cores))
    return tuple(min(count, TILE // rows.extent) for count in counts)


def _next_setting(name: str, schedule: Schedule, by: int) -> Any:
    settings = _SETTINGS[name]
    return settings[min(settings.index(getattr(schedule, name)) + by, len(settings) - 1)]


def _is_step_forward(current: Candidate, other: Candidate) -> bool:
    if other.overflow > current.overflow:
        return False
    fits_at_last = current.overflow and not other.overflow
    return other.estimate < current.estimate * (_PRICE_OF_FITTING if fits_at_last else _WORTHWHILE)


def _level(value: Value) -> Keep:
    if value.column is None:
        return Keep.COLUMNS
    if value.tensor is not None:
        return Keep.LOADS
    if isinstance(value.operator, nki.NcTranspose):
        return Keep.TRANSPOSES
    return Keep.PRODUCTS if isinstance(value.operator, nki.NcMatmul) else Keep.ALL


def with_ports(stage: Stage, names: dict[str, str]) -> Stage:
    """Declare the tensors that a stage uses. `names` gives the kernel's name for each buffer."""
    ports: dict[KernelBuffer, KernelBuffer] = {}
    for view in views_of(stage.body):
        if view.buffer.memory == HBM and view.buffer not in ports:
            earlier = sum(old.name == view.buffer.name for old in ports)
            ports[view.buffer] = view.buffer._replace(name=view.buffer.name + "_view" * earlier)
    return stage._replace(
        tensors=tuple(ports.values()), sources=tuple(names[old.name] for old in ports), body=rename(stage.body, ports)
    )
