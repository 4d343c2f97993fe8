"""A package's weights file: a header, and then each tensor behind a record of its own, all aligned to 64 bytes.

coremltools' reader and writer are private and copy each tensor, where these map the file and stream it.
"""

import mmap
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from npu.compiler.mil.schema import Element, element_of
from npu.dialects.errors import NpuError
from npu.dialects.nn.data import raw_bytes
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Array, Shape

_ALIGNMENT, _VERSION, _SENTINEL = 64, 2, 0xDEADBEEF
_HEADER = struct.Struct("<II56x")
"""The number of tensors, and the version."""
_RECORD = struct.Struct("<IIQQQ32x")
"""The sentinel, the element type, the size, the offset of the data, and the unused bits of its last byte."""
_mapped: WeakValueDictionary[tuple[object, ...], mmap.mmap] = WeakValueDictionary()
"""A file is mapped while some array needs it, so that weights leave memory as soon as they have been used."""


@dataclass(frozen=True, eq=False)
class Data:
    """A constant that is read when it is needed. `load` may give a view in another type."""

    element: Element
    shape: Shape
    load: Callable[[], Array]
    origin: tuple[object, ...] = ()
    """Where in a package it is from. Constants of one origin are stored once, though several functions use them."""

    @staticmethod
    def of(array: Array, element: Element | None = None) -> "Data":
        return Data(element or element_of(array.dtype), array.shape, lambda: array)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def array(self) -> Array:
        return np.asarray(self.load(), self.element.dtype, order="C")

    def sliced(self, axis: int, start: int, stop: int) -> "Data":
        index = (*[slice(None)] * axis, slice(start, stop))
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        origin = self.origin and (*self.origin, self.shape, axis, start, stop)
        return Data(self.element, shape, lambda: self.load()[index], origin)

    def packed(self) -> Array:
        """The stored bytes. Elements of fewer than 8 bits follow each other from the lowest bit up."""
        data, bits = raw_bytes(self.array()), self.element.bits
        if bits >= 8:
            return data
        return np.packbits(np.unpackbits(data[:, None], 1, bits, "little"), bitorder="little")


def unpacked(data: Array, element: Element, shape: Shape) -> Array:
    """Raises `ValueError` if the bytes are too few or too many."""
    if element.bits >= 8:
        return data.view(element.dtype).reshape(shape)
    bits, count = element.bits, prod(shape)
    if data.size != -(-count * bits // 8):
        raise ValueError
    # Each group of 8 elements fills whole bytes. An element is moved to the top of a byte, where its sign is.
    groups = np.pad(data, (0, -data.size % bits)).reshape(-1, bits)
    tops = np.empty((len(groups), 8), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        spill = groups[:, byte + 1] << (8 - shift) if shift + bits > 8 else 0
        tops[:, place] = (groups[:, byte] >> shift | spill) << (8 - bits)
    return (tops.reshape(-1)[:count].view(element.dtype) >> (8 - bits)).reshape(shape)


class Blob(NamedTuple):
    code: int
    nbytes: int
    unused_bits: int
    read: Callable[[], Array]

    @staticmethod
    def of(data: Data) -> "Blob":
        bits = data.size * data.element.bits
        assert data.element.blob_code is not None
        return Blob(data.element.blob_code, -(-bits // 8), -bits % 8, data.packed)


def _contents(path: Path) -> Array:
    try:
        status = path.stat()
        if (data := _mapped.get(key := (status.st_dev, status.st_ino, status.st_mtime_ns))) is None:
            with path.open("rb") as file:
                data = _mapped[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except ValueError:  # an empty file cannot be mapped
        return np.empty(0, np.uint8)
    except OSError as error:
        raise NpuError(
            f"cannot read the weights file {path.name!r}: {error.strerror}; copy the package again"
        ) from None
    return np.frombuffer(data, np.uint8)


def read_blob(path: Path, offset: int) -> Blob:
    contents = _contents(path)
    record = contents[offset : offset + _RECORD.size].tobytes().ljust(_RECORD.size, b"\0")
    sentinel, code, nbytes, start, unused_bits = _RECORD.unpack(record)
    if sentinel != _SENTINEL or start + nbytes > contents.size:
        raise NpuError(
            f"the weights file {path.name!r} has {contents.size} bytes, and no whole tensor at byte {offset}; "
            "copy the package again, after `git lfs pull` if it is kept in Git"
        )
    return Blob(code, nbytes, unused_bits, lambda: _contents(path)[start : start + nbytes])


def offsets(blobs: Sequence[Blob]) -> Iterator[int]:
    offset = _HEADER.size
    for blob in blobs:
        yield offset
        offset += _RECORD.size + round_up(blob.nbytes, _ALIGNMENT)


def file_of(blobs: Sequence[Blob]) -> Iterator[bytes | memoryview]:
    yield _HEADER.pack(len(blobs), _VERSION)
    for blob, offset in zip(blobs, offsets(blobs), strict=True):
        yield _RECORD.pack(_SENTINEL, blob.code, blob.nbytes, offset + _RECORD.size, blob.unused_bits)
        yield blob.read().data
        yield bytes(-blob.nbytes % _ALIGNMENT)
