"""What every level below `nn` shares: tensors in DRAM, and errors that name their op."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Operation, SSAValue

from npu.compiler.simulate.memory import Region
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.nn import ConstantOp
from npu.dialects.tensors import Array, whole
from npu.dialects.tile import OutputOp, Tile, TiledType, View
from npu.dialects.tile.types import contents


class Regions(dict[SSAValue, Region]):
    """Where each value is. Constants are read, and blank memory is found for other values, on first use."""

    def __missing__(self, value: SSAValue) -> Region:
        if isinstance(value.owner, ConstantOp):
            region = Region.of(value.owner.value.array())
        else:
            region = Region.private(
                value.type.data if isinstance(value.type, TiledType) else Tile(contents(value.type))
            )
        self[value] = region
        return region

    def bind(self, block: Block, arguments: Sequence[Array]) -> None:
        self.update(zip(block.args, map(Region.of, arguments), strict=True))
        for op in block.ops:
            if isinstance(op, OutputOp) and op.extends is not None:
                self[op.result].write(whole(arguments[op.extends].shape), arguments[op.extends])

    def read(self, view: View) -> Array:
        return self[view.value].read(view.box)

    def write(self, view: View, values: Array | None) -> None:
        self[view.value].write(view.box, values)


@contextmanager
def errors_at(op: Operation) -> Iterator[None]:
    """Give an error that has no place yet the place of `op`."""
    try:
        yield
    except NpuError as error:
        if error.place is not None:
            raise
        raise OpError(op, f"while running '{op.name}': {error.message}") from None
