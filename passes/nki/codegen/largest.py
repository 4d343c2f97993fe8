"""The stage of a `nugraph.largest`: each round finds the next eight of every row, and puts them out of the running."""

import numpy as np

from npu.dialects import nki, nn
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice, KernelBuffer, Span, Stage
from npu.dialects.nki.selection import LOWEST
from npu.dialects.nki.tiles import SBUF
from npu.dialects.nugraph import Largest
from npu.dialects.sizes import round_up
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, DType
from npu.passes.nki.codegen.assembly import HbmLayout
from npu.passes.nki.codegen.schedules import TILE
from npu.passes.nki.codegen.scopes import SHARD, ZERO, Range, Scope, Slot, part, within


def largest_stage(op: nn.ComputeOp, memory: HbmLayout, chip: TrainiumChip, cores: int) -> Stage:
    assert isinstance(op.operator, Largest)
    (rows, length), k, eight = op.operand_specs[0].shape, op.operator.k, chip.ranked_at_once
    views = memory.whole_views(op, op.operands[0], op.result)
    given, found = (x.buffer._replace(name=name, shape=x.shape) for x, name in zip(views, ("x", "best"), strict=True))
    root, tiles, room = Scope(), list[KernelBuffer](), round_up(k, eight)
    depth = 2 if 2 * Largest.partition_bytes(length, room) <= chip.usable_partition_bytes else 1
    is_shared = cores > 1 and rows > TILE
    with root.dealt("ii", Range.whole(rows), TILE, None, is_shared) as block:

        def tile(name: str, columns: int, dtype: DType) -> BufferSlice:
            tiles.append(KernelBuffer(name, SBUF, (block.range.most, depth, columns), dtype))
            return Slot(tiles[-1], (block.turn(depth),)).view(block.range.size, ZERO, Index(columns))

        def in_hbm(tensor: KernelBuffer) -> BufferSlice:
            return BufferSlice(tensor, (block.range.span, Span(ZERO, Index(tensor.shape[1]))))

        data, values = tile("x_tile", length, F32), tile("values_tile", room, F32)
        picks = values if op.operator.gives_values else tile("places_tile", room, np.dtype(np.uint32))
        block.issue(nki.DmaCopy(), data, in_hbm(given))
        if room > eight:
            block.issue(nki.TensorScalar("maximum"), data, data, Largest.FLOOR)
        with block.loop("kk", Range.whole(room), eight) as round_:
            if round_.name:
                later, before = Scope(round_), part(values, round_.offset + -eight, Index(eight))
                later.issue(nki.NcMatchReplace8(), data, data, before, LOWEST)
                round_.branch(Scope(round_), later)
            round_.issue(nki.Max8(), within(round_, values), data)
            if picks is not values:
                round_.issue(nki.NcFindIndex8(), within(round_, picks), data, within(round_, values))
        block.issue(nki.DmaCopy(), in_hbm(found), part(picks, ZERO, Index(k)))
    sources = tuple(view.buffer.name for view in views)
    return Stage((given, found), sources, tuple(tiles), tuple(root.body), SHARD if is_shared else None)
