"""Protocol buffers' wire format, read in place.

The protobuf library copies a model's weights twice on their way to an array, and loading it with the onnx package
takes longer than reading most models does. Here a weight stays a view of the file's bytes.
"""

from typing import Self

import numpy as np

from npu.dialects.tensors import I64, Array, DType

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_MORE = 0x80
"""The bit of a varint's byte that says another follows."""
_SHIFTS = range(0, 64, 7)
_SIGN = 1 << 63


class WireError(Exception):
    """The bytes are not the message that they should be."""


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The signed 64-bit number at `position`, and the position after it."""
    value = 0
    for shift in _SHIFTS:
        if position >= len(data):
            break
        byte = data[position]
        position += 1
        value |= (byte & ~_MORE) << shift
        if byte < _MORE:
            return (value & _SIGN - 1) - (value & _SIGN), position
    raise WireError


def _packed_varints(data: memoryview) -> Array:
    """Decoded with one array operation for each byte of the longest, since whole weights can be written this way."""
    octets = np.frombuffer(data, np.uint8)
    bounds = np.concatenate([[0], np.flatnonzero(octets < _MORE) + 1])
    starts, lengths = bounds[:-1], np.diff(bounds)
    if bounds[-1] != len(octets) or lengths.max(initial=0) > len(_SHIFTS):
        raise WireError
    values = np.zeros(len(starts), I64)
    for i, shift in enumerate(_SHIFTS[: lengths.max(initial=0)]):
        longer = lengths > i
        values[longer] |= (octets[starts[longer] + i] & _MORE - 1).astype(I64) << shift
    return values


class Message:
    """The fields of one message, by number. A missing field reads as zero or empty; of repeats, the last counts."""

    def __init__(self, data: memoryview) -> None:
        self.fields: dict[int, list[int | memoryview]] = {}
        position, end = 0, len(data)
        while position < end:
            tag, position = _varint(data, position)
            number, kind = tag >> 3, tag & 7
            value: int | memoryview
            if kind == _VARINT:
                value, position = _varint(data, position)
            else:
                size, position = (
                    _varint(data, position) if kind == _DELIMITED else (_FIXED_BYTES.get(kind, -1), position)
                )
                if not 0 <= size <= end - position:
                    raise WireError
                value, position = data[position : position + size], position + size
            self.fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self.fields

    def _chunks(self, number: int) -> list[memoryview]:
        values = self.fields.get(number, ())
        chunks = [value for value in values if isinstance(value, memoryview)]
        if len(chunks) < len(values):
            raise WireError
        return chunks

    def data(self, number: int) -> memoryview:
        return self._chunks(number)[-1] if number in self.fields else memoryview(b"")

    def text(self, number: int) -> str:
        return str(self.data(number), errors="backslashreplace")

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple([str(chunk, errors="backslashreplace") for chunk in self._chunks(number)])

    def message(self, number: int) -> Self:
        return type(self)(self.data(number))

    def messages(self, number: int) -> list[Self]:
        return list(map(type(self), self._chunks(number)))

    def integer(self, number: int) -> int:
        return (0, *self.integers(number))[-1]

    def integers(self, number: int) -> tuple[int, ...]:
        """Whether written one by one or packed together."""
        values = self.fields.get(number, ())
        return tuple([n for x in values for n in ([x] if isinstance(x, int) else _packed_varints(x).tolist())])

    def integer_array(self, number: int) -> Array:
        match self.fields.get(number):
            case [memoryview() as packed]:
                return _packed_varints(packed)
        return np.array(self.integers(number), I64)

    def floats(self, number: int, dtype: DType) -> Array:
        data = b"".join(self._chunks(number))
        if len(data) % dtype.itemsize:
            raise WireError
        return np.frombuffer(data, dtype)
