"""The bookkeeping of loop generation: open loops, and the rings of tiles that their rounds take turns with."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from npu.dialects.index import Index, Variable
from npu.dialects.nki.instruction import Instruction
from npu.dialects.nki.program import (
    CORES,
    Argument,
    Branch,
    BufferSlice,
    Issue,
    KernelBuffer,
    Loop,
    Span,
    Statement,
    count_name,
    size_name,
)
from npu.passes.nki.codegen.nests import Axis, Nest, Value

ZERO = Index(0)
SHARD = "cc"
"""The name of a loop that has one round for each core."""


class Range(NamedTuple):
    """The positions of an axis that a round covers."""

    start: Index
    size: Index
    sizes: frozenset[int]
    """The values that `size` can take."""

    @staticmethod
    @lru_cache(maxsize=1 << 10)
    def whole(extent: int) -> "Range":
        return Range(ZERO, Index(extent), frozenset([extent]))

    @property
    def most(self) -> int:
        return max(self.sizes)

    @property
    def span(self) -> Span:
        return Span(self.start, self.size)


class Visible(NamedTuple):
    """The positions of an axis that any row of a block can see."""

    whole: Range
    parts: tuple[Range, ...]
    """The same in three parts. Every row sees all of the second."""
    loads: tuple[Range, Range]
    """At least those positions, for the first round; and for a later one, those that the round before did not have."""
    loop: str | None
    """The loop of those rounds."""


class Slot(NamedTuple):
    """One member of a ring, with any further leading indices chosen."""

    buffer: KernelBuffer
    indices: tuple[Index, ...]

    def at(self, index: Index) -> "Slot":
        """Axes of size 1 are not declared, so there is nothing to index."""
        return self if index == ZERO else Slot(self.buffer, (*self.indices, index))

    def view(self, partitions: Index, start: Index, size: Index) -> BufferSlice:
        return BufferSlice(self.buffer, (Span(ZERO, partitions), *self.indices, Span(start, size)))


def part(view: BufferSlice, offset: Index, size: Index, partitions: Index | None = None, step: int = 1) -> BufferSlice:
    """Some of the columns of a tile on the chip."""
    rows, *middle, columns = view.indices
    assert isinstance(columns, Span)
    rows = rows if partitions is None else Span(ZERO, partitions)
    return BufferSlice(view.buffer, (rows, *middle, Span(columns.start + offset, size, step)))


def within(loop: "Scope", view: BufferSlice) -> BufferSlice:
    """The columns of a tile that a loop over them has in this round."""
    return part(view, loop.offset, loop.range.size)


@dataclass(eq=False)
class Scope:
    """The body of a loop. A loop of one round has no name, and its body goes straight into its parent's.

    A loop joins its parent only when it closes, so whatever is added to the parent meanwhile comes before it.
    That is all there is to hoisting.
    """

    parent: "Scope | None" = None
    name: str | None = None
    rounds: int = 1
    axis: Axis | None = None
    """The axis whose blocks it goes over, if it has several."""
    range: Range = field(default_factory=lambda: Range.whole(1))
    offset: Index = ZERO
    """Where the round starts within the range that the loop divides."""
    body: list[Statement] = field(default_factory=list)
    tiles: dict[Value, BufferSlice] = field(default_factory=dict)
    """In a loop over tiles of rows, the values computed so far."""
    held: dict[Hashable, Slot] = field(default_factory=dict)
    """What is complete, for all the tiles of a block."""
    filling: dict[Hashable, Slot] = field(default_factory=dict)
    """What will be held by the parent once this loop has closed."""
    visible: dict[Axis, Visible] = field(default_factory=dict)
    """In a loop over blocks of rows, all that its body need go over of an axis."""

    @property
    def index(self) -> Index:
        return ZERO if self.name is None else Index.of(Variable(self.name))

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def home(self, axes: Collection[Axis | None]) -> "Scope":
        """The outermost scope in which these axes have the blocks that they have here."""
        return next(x for x in self.chain() if x.parent is None or (x.axis is not None and x.axis in axes))

    def block(self, axis: Axis | None) -> Range:
        if axis is None:
            return Range.whole(1)
        for scope in self.chain():
            if scope.axis is axis:
                return scope.range
            if axis in scope.visible:
                return scope.visible[axis].whole
        return Range.whole(axis.extent)

    def partitions(self, nest: Nest) -> Range:
        """The rows of the current block, where a packed head counts as all of its own."""
        (start, size, sizes), each = self.block(nest.rows), nest.head_rows.extent if nest.head_rows else 1
        return Range(start * each, size * each, frozenset(x * each for x in sizes))

    def issue(self, instruction: Instruction, dst: BufferSlice, *operands: Argument) -> BufferSlice:
        self.body.append(Issue(instruction, dst, operands))
        return dst

    def branch(self, first: "Scope", later: "Scope") -> None:
        """The body of one scope in this loop's first round, and that of another in the others."""
        self.body += [Branch(self.name, tuple(first.body), tuple(later.body))] if self.name else first.body

    @contextmanager
    def loop(
        self, stem: str, whole: Range, step: int, axis: Axis | None = None, always: bool = False
    ) -> Iterator["Scope"]:
        """Go over a range, `step` at a time. Part of an axis gets a loop however short it is."""
        is_part = axis is not None and whole != Range.whole(axis.extent)
        if whole.most <= step and 0 not in whole.sizes and not (is_part or always):
            scope = Scope(self, range=whole)
            yield scope
            self.body += scope.body
        else:
            taken = sum(1 for outer in self.chain() if outer.name and outer.name.rstrip("0123456789") == stem)
            name = f"{stem}{taken + 1}" if taken else stem
            sizes = frozenset(size for total in whole.sizes for size in (min(step, total), total % step) if size)
            offset = Index.of(Variable(name)) * step
            size = Index(step) if sizes == {step} else Index.of(Variable(size_name(name)))
            scope = Scope(self, name, -(-whole.most // step), axis, Range(whole.start + offset, size, sizes), offset)
            yield scope
            self.body.append(Loop(name, whole.size, step, tuple(scope.body)))
        self.held |= scope.filling

    @contextmanager
    def dealt(self, stem: str, whole: Range, step: int, axis: Axis | None, is_shared: bool) -> Iterator["Scope"]:
        """A loop whose rounds, if it is shared, go to the cores in turn."""
        if not is_shared:
            with self.loop(stem, whole, step, axis) as scope:
                yield scope
            return
        with self.loop(stem, whole, step * CORES) as outer, outer.loop(SHARD, outer.range, step, axis) as scope:
            yield scope

    @contextmanager
    def bound(self, axis: Axis | None) -> Iterator["Scope"]:
        """Within it, this round's range is the current block of the axis."""
        yield (scope := Scope(self, axis=axis, range=self.range))
        self.body += scope.body

    @contextmanager
    def once_for(self, home: "Scope") -> Iterator["Scope"]:
        """What is hoisted to `home`, but issued only here, in the first round of each loop between."""
        between = list(takewhile(lambda scope: scope is not home, self.chain()))
        if any(scope.name == SHARD and scope.rounds < CORES for scope in between):
            yield home
            return
        yield (scope := Scope(self))
        for name in (scope.name for scope in between):
            if name not in (None, SHARD):
                scope.body = [Branch(str(name), tuple(scope.body), ())]
        self.body += scope.body

    def turn(self, depth: int) -> Index:
        """Which member of a ring this round uses. It is `ZERO` where there is no other round."""
        terms, period = [], 1
        for scope in (x for x in self.chain() if x.name != SHARD):
            if scope.name and period % depth:
                terms.append((Variable(scope.name), period % depth))
                period *= scope.rounds
        return Index(0, tuple(reversed(terms))).wrapped(depth) if terms else ZERO

    def counted_turn(self, depth: int) -> Index:
        """The same for a loop whose number of rounds varies, or which shares its ring with others."""
        assert self.name is not None
        return Index.of(Variable(count_name(self.name))).wrapped(depth)
