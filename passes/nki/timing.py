"""How long a stage takes: a list schedule of its instructions on the five queues.

An instruction waits for the writers of what it reads and the readers of what it overwrites, then takes the first
gap in its queue that it fits in, since the vendor's compiler may reorder independent instructions.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import prod
from typing import NamedTuple

from npu.dialects.index import Index
from npu.dialects.nki.instruction import DMA, LEAST_CYCLES, QUEUES, SCALAR, TENSOR, VECTOR, Instruction, Operand
from npu.dialects.nki.program import Branch, BufferSlice, Issue, Loop, Span, Stage, Statement, weighted_issues
from npu.dialects.nki.tiles import HBM, PSUM
from npu.dialects.target.trainium import TrainiumChip

_DEPENDENT_CYCLES = 100
"""What a Vector or Scalar instruction loses by waiting for its predecessor on the same engine."""
_CELL = 512
"""Dependences are tracked for runs of this many columns."""
_PSUM_PORT = "psum"
_SETTLED_AFTER = {1: 2500, 2: 600, 3: 200}
"""A loop is extrapolated once this many rounds (or more than any here) have issued this many instructions."""
_CAREFUL_PATIENCE = 10


class Usage(NamedTuple):
    busy_ns: dict[str, float]
    instructions: int
    """With every loop unrolled, as the vendor's compiler sees them."""


@lru_cache(maxsize=1 << 14)
def _nanoseconds(chip: TrainiumChip, instruction: Instruction, sums: bool, dst: Operand, *operands: Operand) -> float:
    assert not isinstance(dst, float)
    return instruction.nanoseconds(chip, dst, operands) + (LEAST_CYCLES * chip.cycle_ns(SCALAR) if sums else 0)


def duration(chip: TrainiumChip, issue: Issue, values: Mapping[str, int]) -> float:
    operands = [x.extent(values) if isinstance(x, BufferSlice) else 0.0 for x in (issue.dst, *issue.operands)]
    return _nanoseconds(chip, issue.instruction, issue.row_sums is not None, *operands)


def usage(chip: TrainiumChip, stage: Stage) -> Usage:
    """The busiest queue is a lower bound on the schedule."""
    busy, instructions = dict.fromkeys(QUEUES, 0.0), 0
    for issue, values, count in weighted_issues(stage.body):
        busy[issue.instruction.engine] += count * duration(chip, issue, values)
        instructions += count
    return Usage(busy, instructions)


def elapsed_ns(chip: TrainiumChip, stage: Stage, patience: float = 1) -> float:
    """More `patience` schedules more of each loop before extrapolating; an infinite one schedules all."""
    schedule = _Schedule(chip, stage, patience)
    schedule.block(stage.body)({})
    return schedule.end + schedule.skipped


def careful_ns(chip: TrainiumChip, stage: Stage) -> float:
    """The time that is reported, for which much more of each loop is scheduled."""
    return _careful_ns(chip, stage._replace(tensors=(), sources=()))


@lru_cache(maxsize=1 << 8)
def _careful_ns(chip: TrainiumChip, stage: Stage) -> float:
    """Repeated layers have equal stages, and the report asks again for those that the search chose."""
    return max(*usage(chip, stage).busy_ns.values(), elapsed_ns(chip, stage, _CAREFUL_PATIENCE))


class _Queue:
    """The intervals in which something is taken, sorted and merged."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.ends: list[float] = []
        self.busy = 0.0

    def earliest(self, time: float, length: float) -> float:
        starts, ends = self.starts, self.ends
        index = bisect_right(ends, time)
        while index < len(starts) and starts[index] < time + length - 1e-6:
            time, index = ends[index], index + 1
        return time

    def take(self, time: float, length: float) -> None:
        self.busy += length
        index = bisect_right(self.starts, time)
        if index and time - self.ends[index - 1] < 1:
            self.ends[index - 1] = time + length
        else:
            self.starts.insert(index, time)
            self.ends.insert(index, time + length)

    def fill(self, time: float, length: float, count: int) -> float:
        """Place this many instructions one after another, each in the first gap that it fits. Gives the end."""
        while count:
            time = self.earliest(time, length)
            index = bisect_right(self.starts, time)
            room = count if index == len(self.starts) else max(1, int((self.starts[index] - time) / length))
            self.take(time, min(room, count) * length)
            time, count = time + min(room, count) * length, count - min(room, count)
        return time


Replay = Callable[[dict[str, int]], None]
Event = tuple[float, str]
"""When an access ended, and on which engine."""


class _Schedule:
    """Statements become closures first, since most of them run many times."""

    def __init__(self, chip: TrainiumChip, stage: Stage, patience: float) -> None:
        self.chip, self.patience = chip, patience
        self.queues = {name: _Queue() for name in (*QUEUES, _PSUM_PORT)}
        cells = {tile.name: prod(tile.shape[1:-1]) * -(-tile.shape[-1] // _CELL) for tile in stage.tiles}
        self.written: dict[str, list[Event]] = {name: [(-1e9, DMA)] * count for name, count in cells.items()}
        self.read = {name: list(events) for name, events in self.written.items()}
        self.end = self.skipped = 0.0
        self.steps = 0
        self.delays = {after: {before: self._delay(before, after) for before in QUEUES} for after in QUEUES}

    def _delay(self, before: str, after: str) -> float:
        chip = self.chip
        if before == after and before != DMA:
            return 0 if before == TENSOR else _DEPENDENT_CYCLES * chip.cycle_ns(before)
        drain = {TENSOR: chip.tensor_drain_ns, DMA: 0}.get(before, chip.vector_drain_ns)
        return drain + {TENSOR: chip.tensor_wake_ns, DMA: chip.dma_latency_ns}.get(after, chip.vector_wake_ns)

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
        body = self.block(loop.body)

        def run(values: dict[str, int]) -> None:
            whole_rounds, round_, start = loop.extent.at(values) // loop.step, 0, self.steps
            rounds, marks = loop.rounds(values), [self._mark()]
            while round_ < rounds:
                body(loop.enter(values, round_))
                round_ += 1
                if round_ < whole_rounds:
                    marks.append(self._mark())
                    if self.steps - start >= self.patience * _SETTLED_AFTER[min(round_, len(_SETTLED_AFTER))]:
                        self._skip(whole_rounds - round_, marks)
                        round_ = whole_rounds

        return run

    def _mark(self) -> list[float]:
        return [self.end + self.skipped, *(queue.busy for queue in self.queues.values())]

    def _skip(self, rounds: int, marks: list[list[float]]) -> None:
        """Take the later half of the rounds so far as the steady state."""
        span = len(marks) // 2
        period, *busy = ((now - before) / span for now, before in zip(marks[-1], marks[-1 - span], strict=True))
        self.skipped += rounds * max(period, *busy)
        for queue, each in zip(self.queues.values(), busy, strict=True):
            queue.busy += rounds * each

    def _cells(self, view: BufferSlice) -> Callable[[Mapping[str, int]], tuple[int, int]]:
        *middle, columns = view.indices[1:]
        assert isinstance(columns, Span)
        shape = view.buffer.shape
        strides = [prod(shape[axis + 2 : -1]) * -(-shape[-1] // _CELL) for axis in range(len(middle))]
        leading = [(x, stride) for x, stride in zip(middle, strides, strict=True) if isinstance(x, Index)]
        start, size = columns.start, columns.size

        def cells(values: Mapping[str, int]) -> tuple[int, int]:
            base, first = 0, start.at(values)
            for index, stride in leading:
                base += index.at(values) * stride
            return base + first // _CELL, base + (first + size.at(values) - 1) // _CELL + 1

        return cells

    def _issue(self, issue: Issue, run: Loop | None) -> Replay:
        """A loop of nothing but one Tensor instruction is scheduled in one step."""
        engine = issue.instruction.engine
        queue, delays = self.queues[engine], self.delays[engine]
        views = (*issue.reads, *issue.writes)
        uses_port = self.chip.is_v2 and engine in (VECTOR, SCALAR) and any(x.buffer.memory == PSUM for x in views)
        port = self.queues[_PSUM_PORT] if uses_port else None
        # Each access waits for one table of events, and leaves its own in the other.
        accesses = [
            (self._cells(view), waits[view.buffer.name], marks[view.buffer.name])
            for group, waits, marks in ((issue.reads, self.written, self.read), (issue.writes, self.read, self.written))
            for view in group
            if view.buffer.memory != HBM
        ]
        names = sorted(
            {x.name for view in views for span in view.indices if isinstance(span, Span) for x in span.size.variables}
        )
        lengths: dict[tuple[int, ...], float] = {}
        not_before = self.chip.dma_latency_ns if engine == DMA else 0.0

        def step(values: dict[str, int]) -> None:
            rounds, last = 1, values
            if run is not None:
                rounds = run.rounds(values)
                values, last = run.enter(values, 0), run.enter(values, rounds - 1)
            key = tuple([values[name] for name in names])
            length = lengths.get(key) or lengths.setdefault(key, duration(self.chip, issue, values))
            time, touched = not_before, []
            for cells, waits, marks in accesses:
                low, high = cells(values)
                high = high if run is None else max(high, cells(last)[1])
                when, source = max(waits[low:high])
                time = max(time, when + delays[source])
                touched.append((marks, low, high))
            if port is not None:
                while (later := port.earliest(time := queue.earliest(time, length), length)) > time:
                    time = later
                port.take(time, length)
            event = queue.fill(time, length, rounds), engine
            for marks, low, high in touched:
                marks[low:high] = [event if event > old else old for old in marks[low:high]]
            self.end = max(self.end, event[0])
            self.steps += 1

        return step
