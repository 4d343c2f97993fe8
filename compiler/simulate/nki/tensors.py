"""Tensors and their views, which know for each element whether it has been written, and by what."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from npu.compiler.simulate.nki.indirect import NumberedRows
from npu.dialects.nki.tiles import HBM, Tile
from npu.dialects.syntax import require
from npu.dialects.tensors import F32, Array, DType, Shape, is_integer

UNWRITTEN, WRITTEN, ACCUMULATING, PRIVATE = 0, 1, 2, 3
"""The states of an element. Only what a matrix instruction wrote can be added to by the next. `PRIVATE + core` marks
what one of several cores has written to shared HBM, and no barrier has yet shown to the other."""
_READ = 8, 16
"""Bits that are added to the state of an element in shared HBM, once the first or the second core has read it."""
_STATE = _READ[0] - 1


@dataclass(eq=False)
class Allocation:
    memory: str
    data: Array
    born: int
    last_used: int
    is_read_only: bool = False
    mark: int = WRITTEN
    """The state that a write leaves. Each core has its own `Allocation` of a shared tensor."""

    @property
    def partition_bytes(self) -> int:
        return self.data.nbytes // len(self.data)


class TrackedTensor:
    def __init__(self, allocation: Allocation, data: Array, states: Array, first_partition: int = 0) -> None:
        self.allocation, self.data, self.states, self.first_partition = allocation, data, states, first_partition

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def __getitem__(self, keys: Any) -> "TrackedTensor":
        keys = keys if isinstance(keys, tuple) else (keys,)
        require(len(keys) <= self.data.ndim, lambda: f"{len(keys)} indices are too many for shape {self.shape}")
        for key, size in zip(keys, self.data.shape, strict=False):
            if isinstance(key, slice):
                inside = 0 <= (key.start or 0) < (size if key.stop is None else key.stop) <= size
                require(inside and (key.step or 1) > 0, lambda: f"{keys} is empty or outside shape {self.shape}")
            else:
                require(isinstance(key, int) and 0 <= key < size, lambda: f"{keys} is outside shape {self.shape}")
        first = 0
        if self.allocation.memory != HBM:
            rows = slice(keys[0], keys[0] + 1) if isinstance(keys[0], int) else keys[0]
            require((rows.step or 1) == 1, "the partitions of an operand are consecutive; axis 0 takes no stride")
            keys, first = (rows, *keys[1:]), self.first_partition + (rows.start or 0)
            if sum(isinstance(key, int) for key in keys) == self.data.ndim - 1:
                keys = (*keys, None)  # A view on the chip never falls below rank 2.
        return TrackedTensor(self.allocation, self.data[(*keys, ...)], self.states[(*keys, ...)], first)

    def reshape(self, shape: Shape) -> "TrackedTensor":
        require(prod(shape) == self.data.size, f"cannot reshape {self.shape} to {shape}")
        keeps_partitions = self.allocation.memory == HBM or (len(shape) > 1 and shape[0] == self.shape[0])
        require(keeps_partitions, f"reshaping {self.shape} to {shape} would move data between partitions")
        data, states = self.data.reshape(shape), self.states.reshape(shape)
        require(np.may_share_memory(data, self.data), f"this view of shape {self.shape} is too scattered to reshape")
        return TrackedTensor(self.allocation, data, states, self.first_partition)

    def view(self, dtype: DType) -> "TrackedTensor":
        """The same bytes as wider elements, each of which has the states of its parts."""
        require(isinstance(dtype, np.dtype) and self.allocation.memory != HBM, "view takes a tile and a type from nl")
        parts, tile = dtype.itemsize // self.dtype.itemsize, self.tile()
        is_whole = parts and tile.run == self.shape[-1] and tile.run % parts == tile.offset % parts == 0
        require(is_whole, f"the rows of {tile} are not aligned runs of whole {dtype} elements")
        states = self.states.view(f"u{parts * self.states.itemsize}")
        return TrackedTensor(self.allocation, self.data.view(dtype), states, self.first_partition)

    def ap(self, pattern: Any, offset: int = 0, vector_offset: Any = None, indirect_dim: int = 0) -> NumberedRows:
        return NumberedRows.of(self, pattern, offset, vector_offset, indirect_dim)

    @contextmanager
    def rows(self, numbers: Array) -> Iterator["TrackedTensor"]:
        """Some entries of the first axis. No view can hold those, so they are copied out and back."""
        yield (picked := TrackedTensor(self.allocation, self.data[numbers], self.states[numbers]))
        if not self.allocation.is_read_only:
            self.data[numbers], self.states[numbers] = picked.data, picked.states

    def publish(self) -> None:
        """At a barrier, what this core did to a shared tensor is over."""
        mark = self.allocation.mark
        self.states[self.states & _STATE == mark] = WRITTEN
        self.states &= ~np.uint8(_READ[mark - PRIVATE])

    def tile(self) -> Tile:
        data, base = self.data, self.allocation
        partitions, *counts = data.shape or (1,)
        levels = tuple([(stride // data.itemsize, n) for stride, n in zip(data.strides[1:], counts, strict=True)])
        run = levels[-1][1] if levels and levels[-1][0] == 1 else 1
        if base.memory == HBM:
            return Tile(HBM, data.dtype, partitions, prod(counts), run)
        offset = (data.ctypes.data - base.data.ctypes.data) % base.partition_bytes // data.itemsize
        return Tile(base.memory, data.dtype, partitions, prod(counts), run, self.first_partition, offset, levels)

    def read(self) -> Array:
        """As partitions by free elements."""
        parts = self.states.view(np.uint8)
        written = self.allocation.is_read_only or parts.all()
        if (mark := self.allocation.mark) >= PRIVATE:
            seen = ((states := self.states & _STATE) == WRITTEN) | (states == mark)
            require(seen.all(), "reads elements that neither it has written, nor another core before a core_barrier")
            self.states |= _READ[mark - PRIVATE]
        require(written, lambda: f"reads {(parts == UNWRITTEN).sum()} elements that were never written")
        return self.data.reshape(self.data.shape[0] if self.data.ndim else 1, -1)

    def write(self, values: Array, state: int = WRITTEN) -> None:
        """Round once. A float becomes an integer by rounding half to even and saturating."""
        require(not self.allocation.is_read_only, "writes to an argument of the kernel that it does not return")
        if (mark := self.allocation.mark) >= PRIVATE:
            other = 1 - (mark - PRIVATE)
            is_busy = (self.states & _READ[other]).any() or (self.states & _STATE == PRIVATE + other).any()
            require(not is_busy, "writes elements that another core reads or writes, with no core_barrier between")
        if is_integer(self.dtype) and not is_integer(values.dtype):
            limits = np.iinfo(self.dtype)
            values = np.clip(np.rint(values.astype(F32).astype(np.float64)), limits.min, limits.max)
        self.data[...] = values.reshape(self.shape) if values.size == self.data.size else values
        self.states.view(np.uint8)[...] = max(state, self.allocation.mark)
