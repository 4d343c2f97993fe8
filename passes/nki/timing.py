"""How long a stage takes. Enough rounds of each loop are unrolled and scheduled to extrapolate the others."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, count
from math import prod
from operator import sub
from typing import NamedTuple

from npu.dialects.index import Index
from npu.dialects.nki.instruction import LEAST_CYCLES, QUEUES, TENSOR, Instruction, Operand
from npu.dialects.nki.program import (
    Branch,
    BufferSlice,
    Issue,
    Loop,
    Span,
    Stage,
    Statement,
    count_name,
    statements_of,
    uneven_loops,
    weighted_issues,
)
from npu.dialects.nki.tiles import HBM, PSUM
from npu.dialects.sizes import round_up
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.nki.list_schedule import Cell, Trace

_NARROW_CELL, _WIDE_CELL = 128, 512
"""Dependences are tracked for runs of this many columns, in narrow and in wide tiles."""
_SETTLED_AFTER = {1: 2500, 2: 600, 3: 200}
"""A loop is extrapolated once this many rounds (or more than any here) have issued this many instructions."""
_CAREFUL_PATIENCE = 10
_ROUNDS_IN_STEP = 8
_UNEVEN_ROUNDS = 16
"""How many rounds of an uneven loop are scheduled, evenly spaced."""


class Usage(NamedTuple):
    busy_ns: dict[str, float]
    instructions: int
    """With every loop unrolled, as the vendor's compiler sees them."""


@lru_cache(maxsize=1 << 14)
def nanoseconds(chip: TrainiumChip, instruction: Instruction, sums: bool, dst: Operand, *operands: Operand) -> float:
    assert not isinstance(dst, float)
    return instruction.nanoseconds(chip, dst, operands) + (
        LEAST_CYCLES * chip.cycle_ns(instruction.engine) if sums else 0
    )


def duration(chip: TrainiumChip, issue: Issue, values: Mapping[str, int]) -> float:
    operands = [x.extent(values) if isinstance(x, BufferSlice) else 0.0 for x in (issue.dst, *issue.operands)]
    return nanoseconds(chip, issue.instruction, issue.reads_out(values), *operands)


def _busiest_cores(stage: Stage) -> range:
    """The first core never has fewer rounds than the second, so it is the busier unless rounds are uneven."""
    return range(stage.cores if stage.shard and stage.shard in uneven_loops(stage.body) else 1)


def usage(chip: TrainiumChip, stage: Stage, exact: bool = True) -> Usage:
    """Of the busier core. The busiest queue is a lower bound on the schedule."""
    found = []
    for core in _busiest_cores(stage):
        busy, instructions = dict.fromkeys(QUEUES, 0.0), 0
        for issue, values, times in weighted_issues(stage, [core], exact=exact):
            busy[issue.instruction.engine] += times * duration(chip, issue, values)
            instructions += times
        found.append(Usage(busy, instructions))
    return max(found, key=lambda each: max(each.busy_ns.values()))


def elapsed_ns(chip: TrainiumChip, stage: Stage, patience: float = 1) -> float:
    """More `patience` schedules more of each loop before extrapolating; an infinite one schedules all."""
    return max(_Unroller(chip, stage, patience, core).elapsed_ns() for core in _busiest_cores(stage))


def careful_ns(chip: TrainiumChip, stage: Stage) -> float:
    """The time that is reported, for which much more of each loop is scheduled."""
    return _careful_ns(chip, stage._replace(tensors=(), sources=()))


@lru_cache(maxsize=1 << 8)
def _careful_ns(chip: TrainiumChip, stage: Stage) -> float:
    """Repeated layers have equal stages, and the report asks again for those that the search chose."""
    return max(*usage(chip, stage).busy_ns.values(), elapsed_ns(chip, stage, _CAREFUL_PATIENCE))


Replay = Callable[[dict[str, int]], None]


def _cell_columns(chip: TrainiumChip, stage: Stage) -> dict[str, int]:
    """PSUM is tracked by whole banks, which two engines cannot use at once.

    A wide tile that is loaded bit by bit needs narrow cells, or each load would wait for the last one's readers.
    """
    loads = (
        x.dst
        for x in statements_of(stage.body)
        if isinstance(x, Issue) and any(y.buffer.memory == HBM for y in x.reads)
    )
    piecemeal = {x.buffer for x in loads if x.columns.start.terms and x.columns.size.constant % _WIDE_CELL}
    narrow = piecemeal | {x for x in stage.tiles if x.shape[-1] < 2 * _WIDE_CELL}
    banks = {x.name: chip.bank_bytes // x.dtype.itemsize for x in stage.tiles if x.memory == PSUM}
    return {x.name: _NARROW_CELL if x in narrow else _WIDE_CELL for x in stage.tiles} | banks


class _Mark(NamedTuple):
    """A point of the unrolling: how many instructions and skips lie before it, and the queues' work until then."""

    steps: int
    skips: int
    busy: list[float]


class _Skip(NamedTuple):
    """Rounds that are left out, and take this many times as long as those between two marks."""

    times: float
    start: _Mark
    stop: _Mark


class _Unroller:
    """Statements become closures first, since most of them run many times."""

    def __init__(self, chip: TrainiumChip, stage: Stage, patience: float, core: int) -> None:
        self.chip, self.patience, self.core = chip, patience, core
        self.shard, self.uneven = stage.shard, uneven_loops(stage.body)
        self.trace, self.skips = Trace(chip), list[_Skip]()
        self.counters: dict[str, Iterator[int]] = {}
        self.cell_columns = _cell_columns(chip, stage)
        counts = {x.name: prod(x.shape[1:-1]) * -(-x.shape[-1] // self.cell_columns[x.name]) for x in stage.tiles}
        self.cells = {name: [Cell() for _ in range(size)] for name, size in counts.items()}
        chains = (x for x in statements_of(stage.body) if isinstance(x, Issue) and x.row_sums and x.accumulate)
        self.last_reducing: dict[str, int | None] = {x.instruction.engine: None for x in chains}
        """An engine that carries a reduction in its registers must keep all that use them in order."""
        self.block(stage.body)({})

    def elapsed_ns(self) -> float:
        ends, skipped = list(accumulate(self.trace.ends(), max, initial=0.0)), [0.0]
        for times, start, stop in self.skips:
            period = ends[stop.steps] + skipped[stop.skips] - ends[start.steps] - skipped[start.skips]
            skipped.append(skipped[-1] + times * max(period, *map(sub, stop.busy, start.busy)))
        return ends[-1] + skipped[-1]

    def block(self, body: tuple[Statement, ...]) -> Replay:
        steps = [self._statement(statement) for statement in body]

        def run(values: dict[str, int]) -> None:
            for step in steps:
                step(values)

        return steps[0] if len(steps) == 1 else run

    def _statement(self, statement: Statement) -> Replay:
        if isinstance(statement, Issue):
            return self._issue(statement, None)
        if isinstance(statement, Branch):
            first, later = self.block(statement.first), self.block(statement.later)
            return lambda values: (later if values[statement.loop] else first)(values)
        (only, *others) = statement.body or (None,)
        if not others and isinstance(only, Issue) and only.instruction.engine == TENSOR:
            return self._issue(only, statement)
        return self._loop(statement)

    def _loop(self, loop: Loop) -> Replay:
        body = self._counting(loop) if loop.is_counted else self.block(loop.body)

        def run_own(values: dict[str, int]) -> None:
            if self.core < loop.rounds(values):
                body(loop.enter(values, self.core))

        def run_some(values: dict[str, int]) -> None:
            rounds = loop.rounds(values)
            stride = int((rounds - 1) / (self.patience * _UNEVEN_ROUNDS) + 1) | 1  # Odd, so that rings still turn.
            for round_ in range(0, rounds, stride):
                before = self._mark()
                body(loop.enter(values, round_))
                self._skip(min(stride, rounds - round_) - 1, [before, self._mark()])

        def run(values: dict[str, int]) -> None:
            whole_rounds, round_, start = loop.extent.at(values) // loop.step, 0, len(self.trace)
            rounds, marks = loop.rounds(values), [self._mark()]
            while round_ < rounds:
                body(loop.enter(values, round_))
                round_ += 1
                if round_ < whole_rounds:
                    marks.append(self._mark())
                    if len(self.trace) - start >= self.patience * _SETTLED_AFTER[min(round_, len(_SETTLED_AFTER))]:
                        self._skip(whole_rounds - round_, marks)
                        round_ = whole_rounds

        return run_own if loop.name == self.shard else run_some if loop.name in self.uneven else run

    def _counting(self, loop: Loop) -> Replay:
        body, name = self.block(loop.body), count_name(loop.name)
        counter = self.counters.setdefault(name, count())
        return lambda values: body(values | {name: next(counter)})

    def _mark(self) -> _Mark:
        return _Mark(len(self.trace), len(self.skips), list(self.trace.busy.values()))

    def _skip(self, rounds: int, marks: list[_Mark]) -> None:
        """Take the later half of the rounds so far as the steady state."""
        span = len(marks) // 2
        self.skips.append(skip := _Skip(rounds / span, marks[-1 - span], marks[-1]))
        for queue, before, after in zip(QUEUES, skip.start.busy, skip.stop.busy, strict=True):
            self.trace.busy[queue] += skip.times * (after - before)

    def _cells(self, view: BufferSlice) -> Callable[[Mapping[str, int]], tuple[int, int]]:
        *middle, columns = view.indices[1:]
        assert isinstance(columns, Span)
        shape, cell = view.buffer.shape, self.cell_columns[view.buffer.name]
        # The slots of a ring may share a bank of PSUM, but never a cell of SBUF.
        pitch = shape[-1] if view.buffer.memory == PSUM else round_up(shape[-1], cell)
        strides = [prod(shape[axis + 2 : -1]) * pitch for axis in range(len(middle))]
        leading = [(x, stride) for x, stride in zip(middle, strides, strict=True) if isinstance(x, Index)]
        start, size = columns.start, columns.size

        def cells(values: Mapping[str, int]) -> tuple[int, int]:
            first = start.at(values)
            for index, stride in leading:
                first += index.at(values) * stride
            return first // cell, (first + size.at(values) - 1) // cell + 1

        return cells

    def _issue(self, issue: Issue, run: Loop | None) -> Replay:
        """A loop of nothing but one Tensor instruction is scheduled a few rounds to a step, and those in order."""
        engine, views = issue.instruction.engine, (*issue.reads, *issue.writes)
        in_psum = any(view.buffer.memory == PSUM for view in views)
        reads, writes = (
            [(self.cells[x.buffer.name], self._cells(x)) for x in group if x.buffer.memory != HBM]
            for group in (issue.reads, issue.writes)
        )
        names = sorted(
            {x.name for view in views for span in view.indices if isinstance(span, Span) for x in span.size.variables}
        )
        lengths: dict[tuple[int, ...], float] = {}

        def step(
            values: dict[str, int], last: dict[str, int] | None = None, rounds: int = 1, follows: int | None = None
        ) -> None:
            touched = list[Cell](), list[Cell]()
            key = (issue.reads_out(values), *[values[name] for name in names])
            length = lengths.get(key) or lengths.setdefault(key, duration(self.chip, issue, values))
            for accesses, found in zip((reads, writes), touched, strict=True):
                for cells, ends in accesses:
                    low, high = ends(values)
                    found += cells[low : high if last is None else max(high, ends(last)[1])]
            if issue.row_sums and engine in self.last_reducing:
                follows, self.last_reducing[engine] = self.last_reducing[engine], len(self.trace)
            self.trace.add(engine, rounds * length, *touched, in_psum, follows)

        def steps(values: dict[str, int]) -> None:
            assert run is not None
            for first in range(0, rounds := run.rounds(values), _ROUNDS_IN_STEP):
                stop = min(first + _ROUNDS_IN_STEP, rounds)
                step(
                    run.enter(values, first),
                    run.enter(values, stop - 1),
                    stop - first,
                    len(self.trace) - 1 if first else None,
                )

        return step if run is None else steps
