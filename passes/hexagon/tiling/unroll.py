"""Writes planned groups out as `tile` ops, one tile after another."""

from collections import Counter, defaultdict
from functools import cached_property
from math import prod

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from npu.dialects import nn, tile
from npu.dialects.nn.graph import BlockWriter, Tensor
from npu.dialects.tensors import Box, contains, extents, relative, subtract, tensor_type, within
from npu.dialects.tile import FLAT, Tile, View, tile_of
from npu.passes.hexagon.tiling import pieces
from npu.passes.hexagon.tiling.kernels import Kernels, Phase, geometries
from npu.passes.hexagon.tiling.layouts import factors
from npu.passes.hexagon.tiling.pieces import Piece, PieceMap
from npu.passes.tiling.bounds import GroupBounds
from npu.passes.tiling.nodes import FusedNode, Unit
from npu.passes.tiling.partition import Group
from npu.passes.tiling.regions import Boxes
from npu.passes.tiling.tensors import TiledGraph, TiledTensor


class Unroller:
    """What lasts from one group to the next: loaded tiles, tensors that outlive their group, and outputs."""

    def __init__(self, graph: TiledGraph, block: Block, kernels: Kernels, capacity: int) -> None:
        self.graph, self.block, self.kernels, self.capacity = graph, block, kernels, capacity
        self.sources = BlockWriter(block, graph.inputs)
        self.loads: dict[tuple[SSAValue, Box, tile.Layout], Piece] = {}
        self.piece_maps: dict[TiledTensor, PieceMap] = {}
        self.outputs: dict[TiledTensor, list[SSAValue]] = defaultdict(list)

    def run(self, groups: list[Group], group_bounds: list[GroupBounds], caches: dict[int, int]) -> None:
        """`caches` gives, by the number of an output, the input that it extends in place."""
        results = [
            self.add(tile.OutputOp.of(result=tensor_type(output.spec), extends=caches.get(number)))
            for number, output in enumerate(self.graph.outputs)
        ]
        self.sources.known.update({self.graph.inputs[argument]: results[at] for at, argument in caches.items()})
        tight_reads: dict[TiledTensor, list[Boxes]] = {}
        for output, result in zip(self.graph.outputs, results, strict=True):
            self.outputs[output].append(result)
            tight_reads[output] = []
        for (nodes, tiling), bounds in zip(groups, group_bounds, strict=True):
            made = {node.output for node in nodes}
            for node in nodes:
                node.output.location = node.location  # so that its copies and stores go by the name of its kernel
            for tensor in bounds.needs:
                if not tensor.in_dram and tensor not in made:
                    tight_reads.setdefault(tensor, []).extend([bounds.fresh(tensor)] if tiling.tight else [])
        self.piece_maps = {tensor: PieceMap(self.block, tensor, reads) for tensor, reads in tight_reads.items()}
        for group, bounds in zip(groups, group_bounds, strict=True):
            _GroupUnroller(self, group.nodes, bounds).run()
        self.block.add_op(ReturnOp(*results))
        _drop_unread(self.block)

    def loaded_elements(self) -> Counter[Tensor | nn.Constant]:
        """Of each input and constant, how many elements the distinct tiles that are still read add up to."""
        by_value: Counter[SSAValue] = Counter()
        for (value, box, _), piece in self.loads.items():
            by_value[value] += prod(extents(box)) * (piece.value.first_use is not None)
        return Counter({source: by_value[value] for source, value in self.sources.known.items()})

    def add(self, op: tile.ViewOp) -> SSAValue:
        self.block.add_op(op)
        return op.result

    def fetch(self, tensor: TiledTensor, box: Box) -> Piece:
        """A tile that holds at least `box` of a tensor from outside the group."""
        if not tensor.in_dram:
            return self.piece_maps[tensor].read(box)
        # A tile loaded twice is one value, so that placement may choose to keep it.
        key = self.sources[tensor], box, tensor.layout
        if key not in self.loads:
            load = tile.LoadOp.of([View(key[0], box)], result=pieces.tile_type(tensor, box), location=tensor.location)
            self.loads[key] = Piece(self.add(load), box)
        return self.loads[key]

    def publish(self, tensor: TiledTensor, piece: Piece) -> None:
        if tensor in self.piece_maps:
            for box in self.piece_maps[tensor].add(piece):
                for output in self.outputs.get(tensor, ()):
                    given = tile.given_part(output)
                    for new in [box] if given is None else subtract(box, given):
                        store = tile.StoreOp.of([piece.view(new)], [View(output, new)], location=tensor.location)
                        self.block.add_op(store)


def _drop_unread(block: Block) -> None:
    """Parts of a tensor that no later group turned out to read."""
    for op in reversed(list(block.ops)):
        if op.results and op.results[0].first_use is None:
            block.erase_op(op)


def _footprint(views: list[View]) -> int:
    return sum(tile_of(value).footprint for value in {view.value for view in views})


class _NodeTiles:
    """A node's trace, as plain boxes for each tile."""

    def __init__(self, node: FusedNode, bounds: GroupBounds) -> None:
        self.node, self.trace = node, bounds.traces[node]
        self.results = self.trace.boxes[node.output].tolist()
        self.inputs = [self.trace.boxes[tensor].tolist() for tensor in node.inputs]
        self.factors = [user.operands[index] for user, index, _ in factors(node)]

    @cached_property
    def geometries(self) -> list[bytes]:
        return geometries(self.trace)


class _GroupUnroller:
    def __init__(self, outer: Unroller, nodes: list[FusedNode], bounds: GroupBounds) -> None:
        self.outer, self.block, self.bounds = outer, outer.block, bounds
        self.nodes = [_NodeTiles(node, bounds) for node in nodes]
        self.made = {node.output for node in nodes}
        self.needs = {tensor: boxes.tolist() for tensor, boxes in bounds.needs.items()}
        self.fresh = {tensor: bounds.fresh(tensor).tolist() for tensor in bounds.needs}
        self.current: dict[TiledTensor, Piece] = {}
        self.halos: dict[TiledTensor, Piece] = {}
        self.partial: SSAValue | None = None

    def run(self) -> None:
        last = self.bounds.last
        for index, domain_box in enumerate(self.bounds.tiles.tolist()):
            assert domain_box is not None
            reduced = list(zip(domain_box[last.output.spec.rank :], last.reduction_extents, strict=True))
            phase = Phase(all(lo == 0 for (lo, _), _ in reduced), all(hi == extent for (_, hi), extent in reduced))
            for tiles in self.nodes:
                if (box := tiles.results[index]) is not None:
                    self._step(tiles, index, box, phase if tiles.node is last else Phase())

    def _step(self, tiles: _NodeTiles, index: int, box: Box, phase: Phase) -> None:
        node = tiles.node
        if node.unit is Unit.JOIN:
            piece = self._concatenate(tiles, index, box)
        elif node.unit is Unit.GATHER:
            piece = self._gather(tiles, index, box)
        else:
            piece = self._apply(tiles, index, box, phase)
        if not phase.last:
            self.partial = piece.value
            return
        self.outer.publish(node.output, piece)
        if node is not self.bounds.last:
            self._arrive(node.output, index, piece)

    def _arrive(self, tensor: TiledTensor, index: int, piece: Piece) -> None:
        """Complete a tile with the halo kept for it, and set aside the halo that the next tile will want."""
        needs, fresh = self.needs[tensor], self.fresh[tensor]
        need, new = needs[index], fresh[index]
        assert need is not None
        if new is not None and not contains(piece.box, need):
            halo = self.halos.pop(tensor, None) or self.current[tensor]
            piece = pieces.with_halo(self.block, tensor, halo, piece, new, need)
        self.current[tensor] = piece
        self.halos.pop(tensor, None)
        if index + 1 < len(needs) and (need := needs[index + 1]) and (new := fresh[index + 1]) and new != need:
            self.halos[tensor] = pieces.copy(self.block, tensor, piece, subtract(need, new)[0], FLAT)

    def _view(self, tensor: TiledTensor, index: int, box: Box | None) -> View:
        assert box is not None
        need, new, held = self.needs[tensor][index], self.fresh[tensor][index], self.current.get(tensor)
        assert need is not None
        if tensor not in self.made and not (held and contains(held.box, need)):
            halo = self.halos.get(tensor) or held
            if not (new and halo and all(contains(halo.box, rest) for rest in subtract(need, new))):
                new = self.fresh[tensor][index] = need
            self._arrive(tensor, index, self.outer.fetch(tensor, new))
        return self.current[tensor].view(box)

    def _concatenate(self, tiles: _NodeTiles, index: int, box: Box) -> Piece:
        output, parts = tiles.node.output, []
        for operand, (wants, needs) in zip(output.operands, tiles.trace.reads[output], strict=True):
            if needs.used[index]:
                part = tuple(zip(needs.lo[index].tolist(), needs.hi[index].tolist(), strict=True))
                wanted = tuple(zip(wants.lo[index].tolist(), wants.hi[index].tolist(), strict=True))
                parts.append((self._view(operand, index, part), within(relative(part, wanted), box)))
        return pieces.join(self.block, output, parts, box)

    def _gather(self, tiles: _NodeTiles, index: int, box: Box) -> Piece:
        output = tiles.node.output
        (table, indices), (rows, picks) = output.operands, (boxes[index] for boxes in tiles.inputs)
        assert isinstance(output.operator, nn.Gather) and rows is not None
        result = pieces.tile_type(output, box)
        (view,) = self._fitted([indices], [self._view(indices, index, picks)], result.data.footprint, [indices])
        op = tile.GatherOp.of(
            [View(self.outer.sources[table], rows), view],
            result=result,
            location=output.location,
            axis=output.operator.axis,
        )
        return Piece(self.outer.add(op), box)

    def _apply(self, tiles: _NodeTiles, index: int, box: Box, phase: Phase) -> Piece:
        node = tiles.node
        call = self.outer.kernels.call(node, tiles.trace, index, tiles.geometries[index], phase)
        result = Tile(call.result, node.output.layout if phase.last else node.partial.layout)
        tensors = [node.output if at is None else node.inputs[at] for at in call.arguments]
        views = []
        for at in call.arguments:
            if at is None:
                assert self.partial is not None
                views.append(View.of(self.partial))
            else:
                views.append(self._view(node.inputs[at], index, tiles.inputs[at][index]))
        # A partial result is updated in place. So is a whole tensor that dies here, if the step needs that to fit.
        crowded = node.scratch + result.footprint + _footprint(views) > self.outer.capacity
        spent = node.overwritable if crowded and len(self.nodes) == len(tiles.results) == 1 else []
        reusable = (at for at, x in enumerate(tensors) if x is node.output or x in spent)
        overwrites = next((at for at in reusable if tile_of(views[at].value) == result), None)
        besides = node.scratch + (result.footprint if overwrites is None else 0)
        views = self._fitted(tensors, views, besides, tiles.factors)
        op = tile.ApplyOp.of(
            views, result=tile.TileType(result), kernel=call.symbol, location=node.location, overwrites=overwrites
        )
        return Piece(self.outer.add(op), box)

    def _fitted(
        self, tensors: list[TiledTensor], views: list[View], besides: int, aligned: list[TiledTensor]
    ) -> list[View]:
        """Copy out the views that would cut through a factor's croutons, or whose tiles are too large to hold."""

        def copied(at: int) -> View:
            view = views[at]
            return View.of(pieces.join(self.block, tensors[at], [(view, view.box)], view.box).value)

        def excess(at: int) -> int:
            return tile_of(views[at].value).footprint - Tile(views[at].spec, tensors[at].layout).footprint

        for at, view in enumerate(views):
            if tensors[at] in aligned and not tile_of(view.value).starts_crouton(view.box):
                views[at] = copied(at)
        while besides + _footprint(views) > self.outer.capacity:
            at = max(range(len(views)), key=excess)
            if excess(at) <= 0:
                break  # Only loops written by hand get here; placement names the step and its size.
            views[at] = copied(at)
        return views
