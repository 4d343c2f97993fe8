"""Reads the cores' kernel blocks back into biases, weights and activation tables."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from npu.compiler.simulate.ane.tables import TABLE_BYTES
from npu.dialects.ane.image import DRAM_ALIGNMENT, ELEMENT_BYTES
from npu.dialects.ane.task import Task
from npu.dialects.ane.values import (
    CONVOLUTION,
    TABLE,
)
from npu.dialects.errors import NpuError
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F16, Array

Fetch = Callable[[int, int], bytes]
"""Gives a number of bytes at an offset from the kernel's BAR."""

_LENGTH_BYTES = 3
_RUN = 8
_RUN_BYTES = [1 + ELEMENT_BYTES * mask.bit_count() for mask in range(1 << _RUN)]


class Kernel(NamedTuple):
    weights: Array
    """Groups x outputs x inputs x height x width; empty in bypass."""
    bias: Array
    tables: list[tuple[bytes, list[int]]]
    """Each distinct table, with the output channels of the cores that hold it."""


class _Block:
    """One core's kernel data, read from front to back. Only the bytes that it takes need to have been written."""

    def __init__(self, task: Task, core: int, fetch: Fetch) -> None:
        if not task.each("CoeffEn")[core]:
            raise NpuError(f"core {core} has output channels, but its CoeffEn is 0")
        self.core, self.fetch, self.position = core, fetch, 0
        self.base, self.size = task.each("CoeffBaseAddr")[core], task.each("CoeffBfrSize")[core]

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > self.size:
            raise NpuError(f"core {self.core} needs {self.position} bytes or more, but its CoeffBfrSize is {self.size}")
        if not count:
            return b""
        odd = start % ELEMENT_BYTES
        return self.fetch(self.base + start - odd, round_up(count + odd, ELEMENT_BYTES))[odd : odd + count]

    def halfwords(self, count: int) -> Array:
        return np.frombuffer(self.take(count * ELEMENT_BYTES), F16)


def read_kernel(task: Task, fetch: Fetch) -> Kernel:
    groups, outputs, bypass = task["NumGroups"], task["Cout"], task["OpMode"] != CONVOLUTION
    shape = (task["UnicastCin"] if task["UnicastEn"] else task["Cin"], task["Kh"], task["Kw"])
    if not bypass and groups * outputs * prod(shape) > _RUN * sum(task.each("CoeffBfrSize")):
        raise NpuError(f"CoeffBfrSize is too small for {groups * outputs} filters of {prod(shape)} weights")
    weights = np.empty((groups, outputs, *(shape if not bypass else (0, 0, 0))), F16)
    bias = np.zeros((groups, outputs), F16)
    tables: dict[bytes, list[int]] = {}
    for core, chunks in enumerate(_chunks(task)):
        if not chunks:
            continue
        block = _Block(task, core, fetch)
        if task["NonlinearMode"] == TABLE:
            tables.setdefault(block.take(TABLE_BYTES), []).extend(channel for chunk in chunks for channel in chunk)
        for group in range(0 if bypass else groups):
            for chunk in chunks:
                channels = slice(chunk.start, chunk.stop)
                if task["BiasMode"]:
                    bias[group, channels] = block.halfwords(len(chunk))
                read = _sparse if task["SparseFmt"] else _dense
                weights[group, channels] = np.moveaxis(read(block, *shape, len(chunk)), -1, 0)
            block.position = round_up(block.position, DRAM_ALIGNMENT)
    return Kernel(weights, bias, list(tables.items()))


def _chunks(task: Task) -> list[list[range]]:
    """The output channels of each core. They take turns, and take fewer once a whole round no longer fits."""
    cores, lanes, outputs = 1 << task["ActiveNE"], 1 << task["OCGSize"], task["Cout"]
    chunks: list[list[range]] = [[] for _ in range(cores)]
    channel = turn = 0
    while channel < outputs:
        if turn == 0 and lanes > 1 and outputs - channel < cores * lanes:
            lanes //= 2
            continue
        chunks[turn].append(range(channel, channel + lanes))
        channel, turn = channel + lanes, (turn + 1) % cores
    return chunks


def _dense(block: _Block, inputs: int, height: int, width: int, lanes: int) -> Array:
    return block.halfwords(inputs * height * width * lanes).reshape(inputs, height, width, lanes)


def _sparse(block: _Block, inputs: int, height: int, width: int, lanes: int) -> Array:
    """Runs of a mask and its non-zero values, in which even rows and columns of the kernel come before odd ones."""
    stream = block.take(int.from_bytes(block.take(_LENGTH_BYTES), "little"))
    shape = (inputs, 2, 2, -(-height // 2), -(-width // 2), lanes)
    starts, position = [], 0
    while position < len(stream):
        starts.append(position)
        position += _RUN_BYTES[stream[position]]
    if position != len(stream) or len(starts) != -(-prod(shape) // _RUN):
        raise NpuError(f"the sparse weights of core {block.core} do not hold {prod(shape)} values")
    data = np.frombuffer(stream, np.uint8)
    present = np.unpackbits(data[starts], bitorder="little").astype(bool)
    values = np.zeros(present.size, F16)
    values[present] = np.delete(data, starts).view(F16)
    taps = values[: prod(shape)].reshape(shape).transpose(0, 3, 1, 4, 2, 5)
    return taps.reshape(inputs, 2 * shape[3], 2 * shape[4], lanes)[:, :height, :width]
