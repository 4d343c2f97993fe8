"""A finished kernel as plain values: buffers, rolled loops, and instructions on slices of the buffers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import prod
from typing import NamedTuple, TypeAlias

from npu.dialects.index import Digit, Index, Variable
from npu.dialects.nki.indirect import Indirect
from npu.dialects.nki.instruction import Instruction
from npu.dialects.nki.tiles import HBM, PSUM, SBUF, Tile, banks_of
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import DType, Shape, strides_of

CORES = 2
"""How many cores share a stage that is sharded."""
_MOST_SAMPLED_ROUNDS = 8


def format_index(index: Index, remainder: Callable[[str, int], str] = "{} mod {}".format) -> str:
    """Factors come first. A kernel's indices have remainders, which `remainder` writes, but no quotients."""

    def term(atom: Variable | Digit, factor: int) -> str:
        if isinstance(atom, Variable):
            return atom.name if factor == 1 else f"{factor} * {atom.name}"
        assert atom.modulus and atom.divisor == 1
        text = remainder(format_index(atom.number), atom.modulus)
        return text if factor == 1 else f"{factor} * ({text})"

    parts = [term(atom, factor) for atom, factor in index.terms]
    return " + ".join(parts + [str(index.constant)] * (index.constant != 0 or not parts))


class Span(NamedTuple):
    """`size` positions from `start`, `step` apart."""

    start: Index
    size: Index
    step: int = 1


class KernelBuffer(NamedTuple):
    """A tensor in HBM under some shape, or a tile on the chip, whose first axis lies on partitions."""

    name: str
    memory: str
    shape: Shape
    dtype: DType

    @property
    def partition_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def strides(self) -> Shape:
        return strides_of(self.shape)


class BufferSlice(NamedTuple):
    """Two axes of a buffer are sliced, and the others are indexed."""

    buffer: KernelBuffer
    indices: tuple[Index | Span, ...]

    @property
    def rows(self) -> Span:
        return next(x for x in self.indices if isinstance(x, Span))

    @property
    def columns(self) -> Span:
        return [x for x in self.indices if isinstance(x, Span)][-1]

    def extent(self, values: Mapping[str, int]) -> Tile:
        """The operand's sizes when the loop variables have these values, which is all that its cost depends on."""
        rows, columns = (x for x in self.indices if isinstance(x, Span))
        count = columns.size.at(values)
        adjacent = columns is self.indices[-1] and columns.step == 1
        return Tile(self.buffer.memory, self.buffer.dtype, rows.size.at(values), count, count if adjacent else 1)

    def tile(self, values: Mapping[str, int]) -> Tile:
        """The same, with its position."""
        tile, strides = self.extent(values), self.buffer.strides
        if tile.memory == HBM:
            return tile
        first, *starts = ((x.start if isinstance(x, Span) else x).at(values) for x in self.indices)
        offset = sum(start * size for start, size in zip(starts, strides[1:], strict=True))
        _, stride = (size * x.step for x, size in zip(self.indices, strides, strict=True) if isinstance(x, Span))
        return tile._replace(first_partition=first, offset=offset, levels=((stride, tile.free),))


class Ramp(NamedTuple):
    """`offset + per_partition * p + per_column * f`, at column `f` of partition `p` of an instruction's result."""

    offset: Index
    per_partition: int
    per_column: int


Argument: TypeAlias = BufferSlice | Ramp | float


class Issue(NamedTuple):
    instruction: Instruction
    dst: BufferSlice
    operands: tuple[Argument, ...]
    accumulate: str | None = None
    """A loop in whose later rounds a matrix instruction adds to `dst`, or another goes on with its `row_sums`."""
    row_sums: BufferSlice | None = None
    """Where it leaves the sums, or other reductions, of its rows: in the last round, if it goes on over several."""

    def reads_out(self, values: Mapping[str, int]) -> bool:
        """Whether it copies its engine's registers to `row_sums` in this round."""
        return self.row_sums is not None and not (self.accumulate and values[_left_name(self.accumulate)])

    @property
    def reads(self) -> list[BufferSlice]:
        return [operand for operand in self.operands if isinstance(operand, BufferSlice)]

    @property
    def writes(self) -> list[BufferSlice]:
        return [self.dst] if self.row_sums is None else [self.dst, self.row_sums]

    def bytes_of(self, view: BufferSlice, values: Mapping[str, int]) -> int:
        """What it moves of an operand. An indirect transfer moves a row for each of its numbers, if none is skipped."""
        tile = view.extent(values)
        if isinstance(self.instruction, Indirect):
            tile = tile._replace(partitions=self.reads[1].extent(values).partitions)
        return tile.nbytes


class Loop(NamedTuple):
    """Goes over `extent` positions, `step` at a time. `name` counts rounds, and `size_name` is the round's share."""

    name: str
    extent: Index
    step: int
    body: tuple["Statement", ...]

    @property
    def size_name(self) -> str:
        return size_name(self.name)

    def rounds(self, values: Mapping[str, int]) -> int:
        return -(-self.extent.at(values) // self.step)

    def enter(self, values: Mapping[str, int], round_: int) -> dict[str, int]:
        """The count is that of a first entry. It only picks a member of a ring, which all are alike."""
        rest = self.extent.at(values) - round_ * self.step
        size = min(self.step, rest)
        own = {self.name: round_, self.size_name: size, count_name(self.name): round_}
        return {**values, **own, _left_name(self.name): rest - size}

    @property
    def is_counted(self) -> bool:
        counter = Variable(count_name(self.name))
        return any(counter in x.variables for view in views_of(self.body) for x in view.indices if isinstance(x, Index))


def size_name(loop: str) -> str:
    return f"{loop}_size"


def count_name(loop: str) -> str:
    """How many rounds the counted loops of this name have run, on this core, since the stage began."""
    return f"{loop}_count"


def _left_name(loop: str) -> str:
    """What later rounds have still to go over. No loop can have this name."""
    return f"{loop} left"


class Branch(NamedTuple):
    """What happens in the first round of a loop, and what in the later ones."""

    loop: str
    first: tuple["Statement", ...]
    later: tuple["Statement", ...]


Statement: TypeAlias = Issue | Loop | Branch


class Stage(NamedTuple):
    """One loop nest. Its tiles live from its start to its end, and nothing stays on the chip after it."""

    tensors: tuple[KernelBuffer, ...]
    """Its inputs and outputs, each under the shape that the stage gives it."""
    sources: tuple[str, ...]
    """The kernel's name for each of them."""
    tiles: tuple[KernelBuffer, ...]
    body: tuple[Statement, ...]
    shard: str | None = None
    """The name of the loops whose rounds go to one core each. What lies outside them, every core does for itself."""

    @property
    def cores(self) -> int:
        return CORES if self.shard else 1

    @property
    def sbuf_bytes(self) -> int:
        return sum(tile.partition_bytes for tile in self.tiles if tile.memory == SBUF)

    @property
    def written(self) -> list[str]:
        """The kernel's names for the tensors that it stores into."""
        targets = {x.dst.buffer.name for x in statements_of(self.body) if isinstance(x, Issue)}
        return [source for port, source in zip(self.tensors, self.sources, strict=True) if port.name in targets]

    def banks(self, chip: TrainiumChip) -> int:
        return sum(banks_of(chip, tile.partition_bytes) for tile in self.tiles if tile.memory == PSUM)


class Kernel(NamedTuple):
    arguments: tuple[KernelBuffer, ...]
    """The model's inputs, then its weights."""
    tensors: tuple[KernelBuffer, ...]
    """What the kernel allocates in HBM."""
    results: tuple[str, ...]
    stages: tuple[Stage, ...]

    @property
    def cores(self) -> int:
        return max((stage.cores for stage in self.stages), default=1)

    @property
    def updated(self) -> list[str]:
        """The arguments that it changes."""
        written = {name for stage in self.stages for name in stage.written}
        return [argument.name for argument in self.arguments if argument.name in written]


def statements_of(body: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements_of(statement.body)
        elif isinstance(statement, Branch):
            yield from statements_of(statement.first + statement.later)


def views_of(body: tuple[Statement, ...]) -> Iterator[BufferSlice]:
    return (view for x in statements_of(body) if isinstance(x, Issue) for view in (*x.reads, *x.writes))


def rename(body: tuple[Statement, ...], buffers: Mapping[KernelBuffer, KernelBuffer]) -> tuple[Statement, ...]:
    def view(old: BufferSlice) -> BufferSlice:
        return BufferSlice(buffers.get(old.buffer, old.buffer), old.indices)

    def statement(old: Statement) -> Statement:
        if isinstance(old, Loop):
            return old._replace(body=rename(old.body, buffers))
        if isinstance(old, Branch):
            return Branch(old.loop, rename(old.first, buffers), rename(old.later, buffers))
        return old._replace(
            dst=view(old.dst), operands=tuple(view(x) if isinstance(x, BufferSlice) else x for x in old.operands)
        )

    return tuple(map(statement, body))


def uneven_loops(body: tuple[Statement, ...]) -> set[str]:
    """Those whose rounds differ in more than their share, since an inner extent depends on which round it is."""
    sizes = (
        x.extent if isinstance(x, Loop) else x.dst.columns.size
        for x in statements_of(body)
        if not isinstance(x, Branch)
    )
    return {variable.name for size in sizes for variable in size.variables}


def weighted_issues(
    stage: Stage, cores: Iterable[int] = (), ends: bool = False, exact: bool = True
) -> Iterator[tuple[Issue, Mapping[str, int], int]]:
    """Each instruction in each kind of round, with the loop variables there and the number of such executions.

    Args:
        cores: Those to count; by default, all.
        ends: Makes every first and last round a kind of its own, even if it is like the others.
        exact: If false, a few rounds of an uneven loop stand for their neighbours.
    """
    branching = {statement.loop for statement in statements_of(stage.body) if isinstance(statement, Branch)}
    reducing = {x.accumulate for x in statements_of(stage.body) if isinstance(x, Issue) and x.row_sums}
    uneven = uneven_loops(stage.body)

    def kinds(loop: Loop, values: Mapping[str, int], core: int) -> dict[int, int]:
        rounds = loop.rounds(values)
        if loop.name == stage.shard or rounds <= 0:
            return {core: 1} if core < rounds else {}
        found = {0: 1} if ends or loop.name in branching else {}
        if ends or loop.name in reducing or loop.extent.at(values) % loop.step:
            found[rounds - 1] = 1
        others = range(int(0 in found), rounds - (rounds - 1 in found))
        size = rounds if loop.name not in uneven else 1 if exact else -(-rounds // _MOST_SAMPLED_ROUNDS)
        groups = (others[start : start + size] for start in range(0, len(others), size))
        return found | {group[len(group) // 2]: len(group) for group in groups}

    for core in cores or range(stage.cores):
        pending: list[tuple[tuple[Statement, ...], Mapping[str, int], int]] = [(stage.body, {}, 1)]
        for block, values, count in pending:
            for x in block:
                if isinstance(x, Issue):
                    yield x, values, count
                elif isinstance(x, Branch):
                    pending.append((x.later if values[x.loop] else x.first, values, count))
                else:
                    pending += [(x.body, x.enter(values, at), count * n) for at, n in kinds(x, values, core).items()]


def hbm_bytes(stage: Stage) -> tuple[Counter[str], Counter[str]]:
    """What is read and what is written of each of the kernel's tensors."""
    sources = {port.name: source for port, source in zip(stage.tensors, stage.sources, strict=True)}
    read, written = Counter[str](), Counter[str]()
    for issue, values, count in weighted_issues(stage):
        for views, totals in (issue.reads, read), (issue.writes, written):
            for view in (x for x in views if x.buffer.memory == HBM):
                totals[sources[view.buffer.name]] += count * issue.bytes_of(view, values)
    return read, written
