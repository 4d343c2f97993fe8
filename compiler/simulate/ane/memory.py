"""DRAM and L2 as arrays of halfwords that remember which of them have been written."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npu.dialects.ane.image import ELEMENT_BYTES, PAGE_BYTES
from npu.dialects.errors import NpuError
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F16, Array, Shape

_FIRST_ADDRESS = PAGE_BYTES
_ADDRESS_LIMIT = 1 << 32


class TrackedMemory:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, round_up(size, ELEMENT_BYTES)
        self._values = np.zeros(self.size // ELEMENT_BYTES, F16)
        self._written = np.zeros(self.size // ELEMENT_BYTES, bool)

    def read(self, offset: int, shape: Shape, strides: Sequence[int]) -> Array:
        """The last axis is contiguous; `strides` has the bytes between the steps of the others."""
        values, written = self._views(offset, shape, strides)
        if not written.all():
            *outer, last = np.unravel_index(written.argmin(), shape)
            where = offset + int(np.dot(outer, strides)) + int(last) * ELEMENT_BYTES
            raise NpuError(f"it reads {self.name} at {where:#x}, which nothing has written")
        return values.copy()

    def write(self, offset: int, array: Array, strides: Sequence[int]) -> None:
        values, written = self._views(offset, array.shape, strides)
        values[...], written[...] = array, True

    def read_bytes(self, offset: int, count: int) -> bytes:
        return self.read(offset, (count // ELEMENT_BYTES,), ()).tobytes()

    def write_bytes(self, offset: int, data: bytes) -> None:
        if data:
            self.write(offset, np.frombuffer(data + bytes(len(data) % ELEMENT_BYTES), F16), ())

    def forget(self, offset: int, count: int) -> None:
        """Something has passed through here, and nothing that is left can be relied on."""
        self._views(offset, (max(1, count // ELEMENT_BYTES),), ())[1][...] = False

    def _views(self, offset: int, shape: Shape, strides: Sequence[int]) -> tuple[Array, Array]:
        steps = (*strides, ELEMENT_BYTES)
        end = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True)) + ELEMENT_BYTES
        if end > self.size:
            raise NpuError(f"it reaches byte {end:#x} of {self.name}, which has only {self.size:#x}")
        first = offset // ELEMENT_BYTES
        if not strides:
            return self._values[first : first + shape[0]], self._written[first : first + shape[0]]
        values = as_strided(self._values[first:], shape, steps)
        return values, as_strided(self._written[first:], shape, [step // ELEMENT_BYTES for step in steps])


class Dram:
    """The buffers that are mapped for the engine. An unmapped page follows each, as behind a real IOMMU."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._buffers: list[TrackedMemory] = []

    def map(self, name: str, size: int) -> int:
        """The device address of a new buffer."""
        address = self._addresses[-1] + self._buffers[-1].size + PAGE_BYTES if self._buffers else _FIRST_ADDRESS
        size = round_up(max(size, 1), PAGE_BYTES)
        if address + size > _ADDRESS_LIMIT:
            raise NpuError(f"{name} needs {size} bytes, which do not fit the engine's 4 GiB of addresses")
        self._addresses.append(address)
        self._buffers.append(TrackedMemory(name, size))
        return address

    def at(self, address: int) -> tuple[TrackedMemory, int]:
        """The buffer that holds an address, and the offset in it."""
        index = bisect_right(self._addresses, address) - 1
        if index < 0 or address - self._addresses[index] >= self._buffers[index].size:
            raise NpuError(f"nothing is mapped at device address {address:#x}")
        return self._buffers[index], address - self._addresses[index]
