"""Weights, biases and tables as the blocks that the cores load, byte for byte as Apple packs them."""

from collections.abc import Iterator

import numpy as np

from npu.dialects.ane.image import DRAM_ALIGNMENT
from npu.dialects.ane.task import Task
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Array

_RUN = 8
_LENGTH_BYTES = 3


def deal(outputs: int, cores: int, lanes: int) -> Iterator[tuple[int, slice]]:
    """The core and the output channels of each chunk. The chunks halve when a whole round of them no longer fits."""
    start = 0
    while start < outputs:
        while lanes > 1 and outputs - start < cores * lanes:
            lanes //= 2
        for core in range(min(cores, outputs - start)):
            yield core, slice(start, start := start + lanes)


def pack(task: Task, weights: Array, bias: Array | None, table: Array | None) -> list[bytes]:
    """A block for each core in use. `weights` is outputs x inputs x height x width."""
    outputs, cores = task["Cout"], 1 << task["ActiveNE"]
    blocks = [bytearray(b"" if table is None else table.tobytes()) for _ in range(min(cores, outputs))]
    for first in range(0, len(weights), outputs):
        for core, channels in deal(outputs, cores, 1 << task["OCGSize"]):
            if bias is not None:
                blocks[core] += bias[first:][channels].tobytes()
            chunk = np.moveaxis(weights[first:][channels].view(np.uint16), 0, -1)
            blocks[core] += _sparse(chunk) if task["SparseFmt"] else chunk.tobytes()
        for block in blocks:
            block += bytes(-len(block) % DRAM_ALIGNMENT)
    return list(map(bytes, blocks))


def _sparse(chunk: Array) -> bytes:
    """For stride 2: the taps by the parity of their row and column, in runs of a mask and the values that are not 0."""
    inputs, height, width, lanes = chunk.shape
    even = np.pad(chunk, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    values = even.reshape(inputs, -1, 2, even.shape[2] // 2, 2, lanes).transpose(0, 2, 4, 1, 3, 5).ravel()
    runs = np.pad(values, (0, round_up(values.size, _RUN) - values.size)).reshape(-1, _RUN)
    present = runs & 0x7FFF != 0
    records = np.hstack([np.packbits(present, 1, bitorder="little"), runs.view(np.uint8)])
    stream: bytes = records[np.hstack([np.ones((len(runs), 1), bool), present.repeat(2, 1)])].tobytes()
    return len(stream).to_bytes(_LENGTH_BYTES, "little") + stream
