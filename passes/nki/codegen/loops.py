"""Turns a nest and a schedule into loops, on demand from the outputs backwards.

A *sweep* is a loop over the blocks of one column axis, around a loop over the tiles of a block of rows. Each store
and each reduction over several blocks asks for a sweep. Anything else is computed where it is needed, a tile at a
time, unless it is *kept*: then the first sweep that needs it leaves it in SBUF for the others.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.instruction import FULL
from npu.dialects.nki.program import Branch, BufferSlice, Issue, Stage
from npu.dialects.nki.selection import LOWEST
from npu.dialects.nki.tiles import SBUF
from npu.dialects.nugraph import Running
from npu.dialects.tensors import F32
from npu.passes.nki.codegen.allocation import BufferAllocator
from npu.passes.nki.codegen.folding import Folding
from npu.passes.nki.codegen.full_tiles import FullTiles
from npu.passes.nki.codegen.nests import Axis, Value, plain_reduction, running_sums
from npu.passes.nki.codegen.outer_loops import batch_loops, row_blocks, shard_axis
from npu.passes.nki.codegen.packing import Packing
from npu.passes.nki.codegen.products import Epilogue, Piece, Products, can_reduce_on_the_way, can_select_range
from npu.passes.nki.codegen.schedules import BANK, INTERLEAVED, TILE, Problem, Schedule
from npu.passes.nki.codegen.scopes import SHARD, ZERO, Range, Scope, Slot, within
from npu.passes.nki.codegen.strips import Strip, is_interleaved, transpose_strip
from npu.passes.nki.codegen.transfers import Transfers
from npu.passes.nki.codegen.visibility import Sight


class Loops:
    """Decides where each value is computed. The allocator gives it a buffer, and `Transfers` moves it."""

    def __init__(self, problem: Problem, schedule: Schedule, kept: frozenset[Value], sight: Sight | None) -> None:
        self.problem, self.schedule, self.kept, self.sight = problem, schedule, kept, sight
        self.nest = nest = problem.nest
        self.steps = dict(zip((nest.rows, *nest.columns), schedule.blocks, strict=True))
        self.steps |= {nest.head_rows: TILE} if nest.head_rows else {}
        self.root = Scope()
        self.allocator = BufferAllocator(problem, schedule)
        self.transfers = Transfers(problem, schedule, self.allocator, self.root)
        self.products, self.full_tiles = Products(self.transfers, self._tile), FullTiles(self.transfers, self._tile)
        self.folding = self._folding()
        heads, rows = nest.rows, nest.head_rows
        self.packing = Packing(self.transfers, heads, rows) if heads and rows and rows.extent > 1 else None
        batch = [axis for axis in nest.batch if not (self.folding and axis in self.folding.batch)]
        self.shard = shard_axis(nest, batch, self.steps) if problem.cores > 1 else None
        self.made: Counter[Value] = Counter()
        """How often each value is computed, where more than once shows as at least 2."""
        self.streams = {x: sums for x in nest.values if (sums := self._streaming_sums(x))}
        self.provisional = {
            value for x, sums in self.streams.items() for total in sums for value in total.cone if x in value.cone
        } - {total for sums in self.streams.values() for total in sums}
        """What is computed from a running maximum, and so is good only in the round that made it."""
        self._open: list[Value] = []
        self._wanted: dict[tuple[Scope, Value], tuple[Value, BufferSlice]] = {}
        """The reductions that would gladly be taken while their operand is made, and where each goes."""
        with batch_loops(self.root, batch, self.shard) as scope:
            for block in row_blocks(scope, nest.rows, self.steps[nest.rows], self.shard, sight):
                made, self.made = self.made, Counter()
                if self.folding:
                    self._store_folded(self.folding, block)
                else:
                    self._store_outputs(block)
                self.made |= made

    @property
    def stage(self) -> Stage:
        """Its tensors are not declared yet."""
        return Stage((), (), tuple(self.allocator.tiles), tuple(self.root.body), SHARD if self.shard else None)

    def _folding(self) -> Folding | None:
        is_swept = any(map(self._swept, self.nest.columns))
        return None if is_swept else Folding.of(self.transfers, self.steps[self.nest.rows])

    def _store_outputs(self, block: Scope) -> None:
        for column in dict.fromkeys(self._swept(output.value.column) for output in self.nest.outputs):
            outputs = [output for output in self.nest.outputs if self._swept(output.value.column) is column]
            self._prepare([output.value for output in outputs], column, block)
            with self._sweep(block, column, column is not None and column is self.shard) as tile:
                for output in outputs:
                    for hbm in self.problem.writes[output.root]:
                        (self.packing or self.transfers).store(output, hbm, tile, self._tile(output.value, tile))

    def _store_folded(self, folding: Folding, block: Scope) -> None:
        with batch_loops(block, folding.batch, None) as inner, self._sweep(inner, None) as tile:
            for output in self.nest.outputs:
                for hbm in self.problem.writes[output.root]:
                    self._make_in(output.value, tile, folding.destination(output, hbm, block, tile))
        folding.store(block)

    def _make_in(self, value: Value, scope: Scope, dst: BufferSlice) -> None:
        is_plain = isinstance(
            value.operator, nki.TensorTensor | nki.TensorScalar | nki.ScalarTensorTensor | nki.Activation
        )
        if is_plain and not self.nest.users[value] and value not in self.kept:
            self._make(value, scope, dst)
        else:
            scope.issue(nki.TensorCopy(gpsimd=self.transfers.gpsimd_fills), dst, self._tile(value, scope))

    def _swept(self, axis: Axis | None) -> Axis | None:
        """The axis, if it has more than one block."""
        return axis if axis is not None and axis.extent > self.steps.get(axis, 1) else None

    @contextmanager
    def _sweep(self, home: Scope, axis: Axis | None, is_shared: bool = False) -> Iterator[Scope]:
        axis = self._swept(axis)
        seen = [scope.visible[axis].whole for scope in home.chain() if axis in scope.visible] if axis else []
        whole = seen[0] if seen else Range.whole(axis.extent if axis else 1)
        step, rows = self.steps.get(axis, 1) if axis else 1, home.partitions(self.nest)
        with home.dealt("jj", whole, step, axis, is_shared) as blocks, blocks.loop("mm", rows, TILE) as tile:
            yield tile

    def _home(self, value: Value, scope: Scope, whole: bool = False) -> Scope:
        return scope.home([self.nest.rows, *(axis for axis in value.axes if not (whole and axis is value.column))])

    def _streaming_sums(self, value: Value) -> list[Value] | None:
        if not (isinstance(value.operator, Running) and self._swept(value.inputs[0].over)):
            return None
        sums = running_sums(self.nest, value)
        return sums if sums and not any(self._swept(total.column) for total in sums) and self.schedule.streams else None

    def _tile(self, value: Value, scope: Scope) -> BufferSlice:
        """The value in the scope's tile of rows and block of columns."""
        if value not in scope.tiles:
            if value.tensor is not None and self._is_row(value):
                scope.tiles[value] = self.transfers.row(value, scope)
            elif value.tensor is not None and self.folding:
                scope.tiles[value] = self.folding.load(value, scope)
            elif isinstance(value.operator, Running) or value in self.nest.turned.transposes:
                scope.tiles[value] = self._tile(value.inputs[0], scope)
            else:
                scope.tiles[value] = self._kept(value, scope) if value in self.kept else self._make(value, scope)
        return scope.tiles[value]

    def _is_row(self, value: Value) -> bool:
        """Whether it is the same in every partition."""
        return self.nest.rows is not None and not any(
            x in value.axes for x in (self.nest.rows, self.nest.head_rows) if x
        )

    def _kept(self, value: Value, scope: Scope) -> BufferSlice:
        home, blocks, columns = self._home(value, scope, whole=True), scope.parent, scope.block(value.column)
        assert blocks is not None
        if value not in home.held and blocks.parent is home and blocks.axis is self._swept(value.column):
            extent = value.column.extent if value.column else 1
            slot = blocks.filling[value] = self.allocator.hold(
                value, home, self.allocator.stem(value), extent, self.allocator.dtype(value)
            )
            return self._make(value, scope, slot.at(scope.index).view(scope.range.size, columns.start, columns.size))
        if value not in home.held:
            self._prepare([value], value.column, home)
        if value not in home.held:
            with self._sweep(home, value.column) as tile:
                self._tile(value, tile)
        return home.held[value].at(scope.index).view(scope.range.size, columns.start, columns.size)

    def _count(self, value: Value, scope: Scope) -> None:
        home = self._home(value, scope, whole=True)
        inside = list(scope.chain())
        again = any(x.axis and x.axis not in value.axes for x in inside[: inside.index(home)])
        self.made[value] += 1 + again

    def _make(self, value: Value, scope: Scope, dst: BufferSlice | None = None) -> BufferSlice:
        operator, columns = value.operator, scope.block(value.column)
        if self._swept(value.over):
            total = self._accumulated(value, scope).at(scope.index).view(scope.range.size, ZERO, columns.size)
            if dst is None and self.allocator.dtype(value) == F32:
                return total
            return self.transfers.copy(
                scope, dst or self.allocator.fresh(value, scope), total, self.schedule.scalar_copies_products
            )
        is_loaded = value.tensor is not None and not self.packing
        if is_loaded and not self.problem.source(value).runs_along(value.axes, self.nest.rows, value.column):
            block = self.transfers.block(value, scope, self.nest.rows, value.column, self.allocator.dtype(value))
            return block.at(scope.index).view(scope.range.size, ZERO, columns.size)
        self._count(value, scope)
        dst = dst or self.allocator.fresh(value, scope)
        if self._finish_product(value, scope, dst):
            return dst
        if value.tensor is not None and self.packing:
            self.packing.load(value, scope, dst)
        elif value.tensor is not None:
            self.transfers.load(value, scope, dst, {self.nest.rows: scope.range, value.column: columns})
        elif isinstance(operator, nki.NcTranspose):
            every = INTERLEAVED if is_interleaved(self.transfers, value, scope) else 1
            strip = Strip(dst, self._tile(value.inputs[0], scope), scope.range, columns, every)
            transpose_strip(self.transfers, scope, strip, self.allocator.is_early(value, columns))
        elif isinstance(operator, nki.NcMatmul):
            on_scalar = self.schedule.scalar_copies_products
            self.products.multiply(
                value, scope, lambda n, bank: self.transfers.copy(n, within(n, dst), bank, on_scalar)
            )
        elif isinstance(operator, nki.RowReduction):
            self._reduce_block(value, scope, dst)
        elif isinstance(operator, nki.TensorTensorScan):
            self.full_tiles.scan(value, scope, dst, bool(self._swept(value.column)))
        elif isinstance(operator, nki.TensorCopyPredicated):
            self.full_tiles.select(value, scope, dst)
        elif isinstance(operator, nki.AffineSelect):
            self.full_tiles.mask(value, scope, dst)
        else:
            self._elementwise(value, scope, dst)
        return dst

    def _elementwise(self, value: Value, scope: Scope, dst: BufferSlice) -> None:
        """A product that nothing else needs is read straight from PSUM."""
        operator, given = value.operator, value.operands
        assert isinstance(operator, nki.Instruction)
        if operator == nki.TensorScalar("multiply") and self.schedule.scalar_scales:
            operator, given = nki.Activation("copy"), (*given, 0.0)
        wanted = self._wanted.get((scope, value))
        is_summed = wanted and isinstance(wanted[0].operator, nki.ActivationReduce)
        sums = self._wanted.pop((scope, value))[1] if is_summed else None
        slots = list(zip(operator.slots(self.problem.chip), given, strict=True))
        full = [x for slot, x in slots if FULL in slot.kinds and isinstance(x, Value)]
        direct = [x for x in full if self._is_product(x) and self._is_private(x, value)]
        fused = direct[-1] if direct else None
        # Columns go first: a sum among them may make one of the full tiles on the way.
        tiles = {x: self._tile(x, scope) for x in sorted(value.inputs, key=lambda x: bool(x.column)) if x is not fused}

        def issue(n: Scope, banks: Mapping[Value, BufferSlice]) -> None:
            views = {x: within(n, view) if x.column else view for x, view in tiles.items()} | dict(banks)
            operands = tuple(views[x] if isinstance(x, Value) else x for x in given)
            n.body.append(Issue(operator, within(n, dst), operands, n.name if sums else None, sums))

        columns = scope.block(value.column)
        if fused is not None:
            self._count(fused, scope)
            self.products.multiply(fused, scope, lambda n, bank: issue(n, {fused: bank}))
        elif columns.most > BANK and any(isinstance(x.operator, nki.NcTranspose) for x in self.nest.users[value]):
            with scope.loop("pp", columns, self.schedule.piece_columns) as piece:
                issue(piece, {})
        else:
            operands = tuple(tiles[x] if isinstance(x, Value) else x for x in given)
            scope.body.append(Issue(operator, dst, operands, row_sums=sums))

    def _is_private(self, value: Value, user: Value) -> bool:
        alone = self.nest.users[value] == [user] and user.inputs.count(value) == 1
        return alone and value not in self.kept and all(output.value is not value for output in self.nest.outputs)

    def _is_product(self, value: Value) -> bool:
        """Whether it is complete in PSUM."""
        return isinstance(value.operator, nki.NcMatmul) and not self._swept(value.over)

    def _epilogue(self, value: Value) -> Epilogue | None:
        masks: tuple[Value, ...] = ()
        while isinstance(value.operator, nki.AffineSelect):
            if not isinstance(x := value.operands[1], Value) or x.axes != value.axes or not self._is_private(x, value):
                return None
            masks, value = (value, *masks), x
        if self._is_product(value):
            return Epilogue(value, "multiply", 1.0, masks)
        match value.operator, value.operands:
            case nki.Activation(op="copy"), (Value() as x, operand, 0.0):
                op = "multiply"
            case nki.TensorScalar(op0=op, reverse0=False), (Value() as x, operand) if not value.operator.is_conditional:
                pass
            case _:
                return None
        return Epilogue(x, op, operand, masks) if self._is_product(x) and self._is_private(x, value) else None

    def _finish_product(self, value: Value, scope: Scope, dst: BufferSlice) -> bool:
        """Mask or reduce a product as it leaves PSUM, if that is what the value is for."""
        wanted = self._wanted.get((scope, value))
        reduction = (
            (plain_reduction(wanted[0]), wanted[1])
            if wanted and can_reduce_on_the_way(wanted[0], self.problem.chip)
            else None
        )
        epilogue = self._epilogue(value) if value.column and dst.buffer.dtype == F32 else None
        if epilogue is None or value.column is None or not (reduction or epilogue.masks):
            return False
        pieces = [Piece(scope.block(value.column), dict.fromkeys(epilogue.masks))]
        seen = [x.visible[value.column] for x in scope.chain() if value.column in x.visible]
        if seen and self.sight and not self._swept(value.column):
            pieces = self.sight.pieces(epilogue.masks, seen[0])
        if epilogue.product is not value:
            self._count(epilogue.product, scope)
        if reduction:
            del self._wanted[scope, value]
        is_whole = self.sight and not self._swept(value.column) and set(epilogue.masks) <= self.sight.lowerable
        if reduction and is_whole and can_select_range(epilogue, reduction[0], self.problem.chip):
            self.products.select_range(epilogue, scope, dst, reduction[1])
        else:
            self.products.finish(epilogue, scope, dst, pieces, reduction)
        return True

    def _reduce_block(self, value: Value, scope: Scope, dst: BufferSlice) -> BufferSlice:
        (data,) = value.inputs
        self._wanted[scope, data] = value, dst
        tile = self._tile(data, scope)
        if self._wanted.pop((scope, data), None):
            scope.issue(plain_reduction(value), dst, tile)
        return dst

    def _is_bound(self, value: Value, scope: Scope) -> bool:
        return all(any(x.axis is axis for x in scope.chain()) for axis in value.axes if self._swept(axis))

    def _prepare(self, values: Iterable[Value], axis: Axis | None, home: Scope) -> None:
        """Finish the reductions that a sweep will need whole, so that it can use what they keep."""
        for value in values:
            if value in self.streams or value in self._home(value, home, whole=True).held:
                continue
            varies = axis is not None and value.column is axis
            if varies or not self._swept(value.over) or not self._is_bound(value, home):
                self._prepare(value.inputs, axis, home)
            elif value not in self._open:
                self._accumulated(value, home)

    def _accumulated(self, value: Value, scope: Scope) -> Slot:
        """Sweep the axis that a value reduces, along with every other reduction that can share the sweep."""
        home = self._home(value, scope)
        if ("total", value) not in home.held:
            self._open.append(value)
            self._prepare(value.inputs, value.over, home)
            group = self._companions(value, home)
            self._open += group
            self._prepare([x for reduction in group for x in reduction.inputs], value.over, home)
            totals = {x: self.allocator.hold(x, home, "total", home.block(x.column).most, F32) for x in group}
            with self._sweep(home, value.over) as tile:
                factors = self._rescalings(group, home, tile)
                for reduction in group:
                    self._count(reduction, home)
                    total = (
                        totals[reduction].at(tile.index).view(tile.range.size, ZERO, tile.block(reduction.column).size)
                    )
                    self._reduce_into(reduction, tile, total, factors.get(reduction))
            home.held |= {("total", reduction): slot for reduction, slot in totals.items()}
            del self._open[-len(group) - 1 :]
        return home.held["total", value]

    def _companions(self, value: Value, home: Scope) -> list[Value]:
        peaks = [marker.inputs[0] for marker in self.streams]
        group = [value]
        for other in self.nest.values:
            if other.over is value.over and other not in (*self._open, *peaks) and ("total", other) not in home.held:
                at_home = self._is_bound(other, home) and self._home(other, home) is home
                is_kept = other in self._home(other, home, whole=True).held
                if at_home and not is_kept and not any(other in x.cone or x in other.cone for x in group):
                    group.append(other)
        return sorted(group, key=lambda reduction: isinstance(reduction.operator, nki.NcMatmul))

    def _rescalings(self, group: list[Value], home: Scope, tile: Scope) -> dict[Value, BufferSlice]:
        """Raise each running maximum, and give its sums the factor that makes up for the rise."""
        factors: dict[Value, BufferSlice] = {}
        for marker, sums in self.streams.items():
            if any(total in group for total in sums):
                (peak,), name = marker.inputs, _sweep_name(tile)
                assert isinstance(marker.operator, Running)
                held = self.allocator.hold(peak, home, "running_max", 1, F32).at(tile.index)
                running = tile.tiles[marker] = held.view(tile.range.size, ZERO, Index(1))
                new, factor = (
                    self._reduce_block(peak, tile, self.allocator.fresh(peak, tile)),
                    self.allocator.fresh(marker, tile),
                )
                # It starts finite, so that a block that is all masked out gives no NaN.
                first = Issue(nki.TensorScalar("maximum"), running, (new, LOWEST))
                later = (
                    Issue(nki.TensorScalar("maximum", op1="subtract"), factor, (new, running, running)),
                    Issue(nki.Activation("exp"), factor, (factor, marker.operator.rate, 0.0)),
                    Issue(nki.TensorTensor("maximum"), running, (running, new)),
                )
                tile.body.append(Branch(name, (first,), later))
                factors |= dict.fromkeys(sums, factor)
        return factors

    def _reduce_into(self, reduction: Value, tile: Scope, total: BufferSlice, factor: BufferSlice | None) -> None:
        combine = nki.TensorTensor(plain_reduction(reduction).op)

        def take(scope: Scope, dst: BufferSlice, block: BufferSlice) -> None:
            rescale = () if factor is None else (Issue(nki.TensorScalar("multiply"), dst, (dst, factor)),)
            start = nki.TensorCopy(gpsimd=block.buffer.memory == SBUF and self.transfers.gpsimd_fills)
            later = (*rescale, Issue(combine, dst, (dst, block)))
            scope.body.append(Branch(_sweep_name(tile), (Issue(start, dst, (block,)),), later))

        if isinstance(reduction.operator, nki.NcMatmul):
            self.products.multiply(reduction, tile, lambda n, bank: take(n, within(n, total), bank))
        elif reduction.is_layered:
            take(tile, total, self._tile(reduction.inputs[0], tile))
        else:
            take(tile, total, self._reduce_block(reduction, tile, self.allocator.fresh(reduction, tile, F32)))


def _sweep_name(tile: Scope) -> str:
    assert tile.parent is not None and tile.parent.name is not None
    return tile.parent.name
