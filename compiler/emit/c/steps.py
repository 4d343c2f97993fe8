"""Each `hexagon` op as C statements: a call of a kernel's function, or the descriptors of a transfer."""

from collections.abc import Iterator
from math import prod

from xdsl.ir import Block, Operation

from npu.compiler.emit.c.addressing import Addressing, locate
from npu.compiler.emit.c.kernels import Functions
from npu.compiler.emit.c.memory import VECTOR_BYTES, Address, AddressMap
from npu.compiler.emit.c.scalars import c_type, quoted
from npu.compiler.emit.c.writer import INDENT, for_loop
from npu.dialects import hexagon, nn, tile, vtcm
from npu.dialects.errors import NpuError
from npu.dialects.index import Index, Variable, unflatten
from npu.dialects.ir import OpError, node_name
from npu.dialects.tile import KernelOp, View, tile_of
from npu.dialects.tile.types import contents


class Steps:
    def __init__(self, memory: AddressMap, kernels: dict[str, KernelOp]) -> None:
        self.memory, self.kernels = memory, kernels
        self.functions = Functions()
        self._numbers: dict[Operation, int] = {}

    def of(self, block: Block) -> Iterator[list[str]]:
        """The lines of each step in turn."""
        for op in list(block.ops)[:-1]:
            if isinstance(op, hexagon.WaitOp):
                awaited = op.operands[0].owner
                assert isinstance(awaited, hexagon.AsyncOp)
                yield [f"npu_wait(NPU_{awaited.engine}, {self._numbers[awaited]});"]
            elif isinstance(op, hexagon.AsyncOp):
                self._numbers[op] = len(self._numbers)
                yield [self._comment(op), *self._statements(op)]
            elif not isinstance(op, nn.ConstantOp | tile.OutputOp | vtcm.AllocOp):
                raise OpError(op, f"'{op.name}' has no C form; only a program compiled for a Hexagon chip has")
        for port in self.memory.outputs:
            if (source := self.memory.addresses[port.value]) != port.address:
                yield [f"npu_dma({port.address}, {source}, {port.spec.nbytes});"]

    def _comment(self, op: hexagon.AsyncOp) -> str:
        name = node_name(op.location)
        return f"/* {self._numbers[op]}: {op.name.partition('.')[2]}{f' for {quoted(name)}' if name else ''} */"

    def _statements(self, op: hexagon.AsyncOp) -> list[str]:
        if isinstance(op, hexagon.DmaOp):
            return [line for descriptor in op.descriptors for line in self._descriptor(op, descriptor)]
        if isinstance(op, hexagon.MoveOp):
            source, target = (self.memory.addresses[operand] for operand in op.operands)
            return [f"npu_move({target}, {source}, {-(-tile_of(op.operands[0]).nbytes // VECTOR_BYTES)});"]
        kernel = self.kernels[op.kernel] if isinstance(op, vtcm.KernelStep) else None
        result, *scratch = op.targets
        addresses, operands = zip(*map(self._locate, [*op.sources, result]), strict=True)
        if kernel and kernel.scratch:
            addresses += (self._locate(scratch[0])[0],)
        try:
            name = self.functions.name_of(kernel, operands)
        except NpuError as error:
            raise (error if error.place else OpError(op, error.message)) from None
        return [f"{name}({', '.join(f'VTCM({address.offset})' for address in addresses)});"]

    def _locate(self, view: View) -> tuple[Address, Addressing]:
        start, addressing = locate(tile_of(view.value), view.box)
        return self.memory.addresses[view.value].plus(start), addressing

    def _descriptor(self, op: hexagon.DmaOp, descriptor: hexagon.Descriptor) -> list[str]:
        """The descriptor within the loops by which software repeats it."""
        written = op.result if isinstance(op, hexagon.SpillOp) else op.operands[-1]
        source = str(self.memory.addresses[op.operands[0]].plus(descriptor.source))
        target = str(self.memory.addresses[written].plus(descriptor.target))
        headers, pick = [], Index(descriptor.pick)
        for depth, loop in enumerate(reversed(descriptor.repeats)):
            turn = Variable(f"turn{depth}", loop.turns)
            headers.append(for_loop(turn.name, turn.extent))
            source += f" + {turn} * {loop.source}"
            target += f" + {turn} * {loop.target}"
            pick += Index.of(turn) if loop.picks else 0
        if isinstance(op, hexagon.GatherOp):
            source += f" + {self._row_offset(op, pick)}"
        call = f"npu_dma({target}, {source}, {descriptor.length});"
        if rows := descriptor.rows:
            call = f"npu_dma_rows({target}, {source}, {descriptor.length}, {rows.turns}, {rows.target}, {rows.source});"
        return [INDENT * depth + line for depth, line in enumerate([*headers, call])]

    def _row_offset(self, op: hexagon.GatherOp, pick: Index) -> str:
        """Where in the table the row starts that one of the indices names."""
        table, indices = contents(op.operands[0].type), op.views[1].spec
        rows, *row = table.shape[op.axis or 0 :]
        address, addressing = self._locate(op.views[1])
        offset = addressing.offset(unflatten(pick, indices.shape))
        index = f"(({c_type(indices.dtype)} *)VTCM({address.offset}))[{offset}]"
        return f"npu_table_row({index}, {rows}) * {prod(row) * table.dtype.itemsize}"
