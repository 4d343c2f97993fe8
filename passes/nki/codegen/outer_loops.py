"""The loops around everything else in a nest, over its batch and its blocks of rows, and their sharing among cores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import CORES
from npu.dialects.sizes import round_up
from npu.passes.nki.codegen.nests import Axis, Nest
from npu.passes.nki.codegen.scopes import SHARD, Range, Scope
from npu.passes.nki.codegen.visibility import Band, Sight

_EVEN_ENOUGH = 0.55
"""An outer axis is preferred as long as it leaves no core more than this share of the work."""


def shard_axis(nest: Nest, batch: Sequence[Axis], steps: Mapping[Axis | None, int]) -> Axis | None:
    """The axis whose blocks go to the cores in turn. Every output must have it, and nothing may run along it."""
    column = nest.outputs[0].value.column
    is_free = all(output.value.column is column for output in nest.outputs) and not any(
        isinstance(x.operator, nki.TensorTensorScan) or x.over is column for x in nest.values
    )

    def share(axis: Axis) -> float:
        step = steps.get(axis, 1)
        rounds, rest = divmod(axis.extent, CORES * step)
        return max(_EVEN_ENOUGH, (rounds * step + min(rest, step)) / axis.extent)

    axes = [x for x in (*batch, nest.rows, column if is_free else None) if x and share(x) < 1]
    return min(axes, key=share, default=None)


@contextmanager
def batch_loops(scope: Scope, batch: Sequence[Axis], shard: Axis | None) -> Iterator[Scope]:
    with ExitStack() as stack:
        for axis in batch:
            scope = stack.enter_context(scope.dealt("bb", Range.whole(axis.extent), 1, axis, axis is shard))
        yield scope


def row_blocks(scope: Scope, rows: Axis | None, step: int, shard: Axis | None, sight: Sight | None) -> Iterator[Scope]:
    """The body of the loop over blocks of rows. Where a mask hides columns, there is one such loop for each band."""
    is_shared = rows is not None and rows is shard
    if not (sight and rows and (step < rows.extent or sight.shifts) and (bands := sight.bands(step))):
        with scope.dealt("ii", scope.block(rows), step, rows, is_shared) as block:
            yield block
        return
    for band in bands:
        with _band_loops(scope, band, step, sight, rows, is_shared) as block:
            yield block


@contextmanager
def _band_loops(scope: Scope, band: Band, step: int, sight: Sight, rows: Axis, is_shared: bool) -> Iterator[Scope]:
    """Where the work is even, each core takes one half of the band, and so loads only half of the columns."""
    start = Index(band.rows.start)
    whole, in_turn = Range.whole(len(band.rows))._replace(start=start), is_shared and not band.is_sliding
    with ExitStack() as stack:
        if is_shared and not in_turn:
            scope = stack.enter_context(scope.loop(SHARD, whole, round_up(-(-whole.most // CORES), step)))
            whole = scope.range
        loop = (
            scope.dealt("ii", whole, step, rows, True) if in_turn else scope.loop("ii", whole, step, rows, always=True)
        )
        block = stack.enter_context(loop)
        rounds = block.parent if in_turn and block.parent else block
        number, shift = (block.range.start - start) // step, sight.shift(scope)
        seen = band.visible(number, CORES if in_turn else 1, rounds.name, shift)
        if in_turn and band.is_widening and len(band.rows) % (CORES * step) == 0:
            # The cores take turns at the wider block of a round, and so both load what that one sees.
            wider = band.visible(rounds.index * CORES + (CORES - 1), CORES, rounds.name, shift)
            number = rounds.index * CORES + (rounds.index + block.index).wrapped(CORES)
            block.range = block.range._replace(start=start + number * step)
            seen = band.visible(number, CORES, rounds.name, shift)._replace(loads=wider.loads)
        block.visible[sight.axis] = seen
        yield block
