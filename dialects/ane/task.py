"""A task descriptor as named fields, and its bytes: a header, then packets that each write a run of registers."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import TypeAlias

from npu.dialects.ane.registers import BLOCKS, FIELDS, HEADER, WORD_BYTES, Field
from npu.dialects.errors import NpuError

Value: TypeAlias = int | tuple[int, ...]
Packets: TypeAlias = tuple[tuple[int, int], ...]
"""The first register and the number of values of each packet."""

FULL: Packets = tuple((block.address, block.words) for block in BLOCKS[1:])
SHORT: Packets = ((0x1F800, 18), (0x1F8C8, 12), *FULL[1:])
"""A task that loads no kernel data leaves out the cores' addresses and sizes."""

HEADER_WORDS = 10
_COUNT_SHIFT = 26
_MAX_PACKET_VALUES = 64
_ORDER = {name: index for index, name in enumerate(FIELDS)}
_AT: defaultdict[int, list[tuple[Field, int]]] = defaultdict(list)
"""The fields in each word, and which of a field's values that word holds."""
for _field in FIELDS.values():
    for _index, _address in enumerate(_field.addresses):
        _AT[_address].append((_field, _index))
_USUAL_WORDS = {address: sum(field.usual << field.shift for field, _ in at) for address, at in _AT.items()}
_USUAL = {name: field.usual if field.count == 1 else (field.usual,) * field.count for name, field in FIELDS.items()}


@dataclass(frozen=True)
class Task:
    """Build one with `Task.of`. `unusual` has the fields that differ from their usual values, in the table's order."""

    unusual: Mapping[str, Value]
    packets: Packets = FULL

    @staticmethod
    def of(fields: Mapping[str, Value], packets: Packets = FULL) -> "Task":
        unusual = {name: value for name, value in fields.items() if value != _USUAL.get(name)}
        for name, value in unusual.items():
            _check(name, value)
        return Task(dict(sorted(unusual.items(), key=lambda item: _ORDER[item[0]])), packets)

    def __getitem__(self, name: str) -> int:
        value = self.unusual.get(name, _USUAL[name])
        assert isinstance(value, int), f"{name} has several values"
        return value

    def __hash__(self) -> int:
        return hash((tuple(self.unusual.items()), self.packets))

    def each(self, name: str) -> tuple[int, ...]:
        """The values of a field, of which there may be one for each core."""
        value = self.unusual.get(name, _USUAL[name])
        return (value,) if isinstance(value, int) else value

    def replace(self, **fields: Value) -> "Task":
        return Task.of({**self.unusual, **fields}, self.packets)

    @property
    def nbytes(self) -> int:
        return WORD_BYTES * (HEADER_WORDS + self["TDE"] + sum(1 + count for _, count in self.packets))

    def words(self) -> dict[int, int]:
        """The header words and the registers that the task writes, by address."""
        words = _usual_words(self["TDE"], self.packets).copy()
        for name in self.unusual:
            field = FIELDS[name]
            for address, value in zip(field.addresses, self.each(name), strict=True):
                if address in words:
                    words[address] = words[address] & ~field.mask | value << field.shift
                elif value != field.usual:
                    raise NpuError(f"{name} is set, but the task does not write the word that holds it")
        return words


@lru_cache(maxsize=64)
def _usual_words(extra_header_words: int, packets: Packets) -> dict[int, int]:
    check_packets(packets)
    runs = ((HEADER, HEADER_WORDS + extra_header_words), *packets)
    return {address: _USUAL_WORDS[address] for first, count in runs for address in _run(first, count)}


def _run(first: int, count: int) -> range:
    return range(first, first + count * WORD_BYTES, WORD_BYTES)


def _check(name: str, value: Value) -> None:
    if name not in FIELDS:
        raise NpuError(f"a task has no field {name!r}; {_nearest(name)}")
    field = FIELDS[name]
    values = (value,) if isinstance(value, int) else value
    if len(values) != field.count or isinstance(value, int) != (field.count == 1):
        raise NpuError(f"{name} takes {'one value' if field.count == 1 else f'a list of {field.count} values'}")
    for number in values:
        if number << field.shift & ~field.mask:
            unit = f"a multiple of {1 << field.low} " if field.in_bytes else ""
            raise NpuError(f"{name} must be {unit}from 0 to {field.mask >> field.shift}, not {number}")


def _nearest(name: str) -> str:
    spellings = {known.lower(): known for known in FIELDS}
    nearest = get_close_matches(name.lower(), sorted(spellings), n=1)
    return f"did you mean '{spellings[nearest[0]]}'?" if nearest else "docs/reference/registers.md lists the fields"


def check_packets(packets: Packets) -> None:
    if packets in (FULL, SHORT):
        return
    written: set[int] = set()
    for first, count in packets:
        if not 1 <= count <= _MAX_PACKET_VALUES:
            raise NpuError(f"a packet holds 1 to {_MAX_PACKET_VALUES} values, not {count}")
        for address in _run(first, count):
            if address not in _AT or address >= HEADER:
                raise NpuError(f"a packet writes {address:#x}, which is no register of H13 (the M1 generation)")
            if address in written:
                raise NpuError(f"register {address:#x} is written twice in one task")
            written.add(address)


def encode(task: Task) -> bytes:
    words = task.words()
    stream = [words[address] for address in _run(HEADER, HEADER_WORDS + task["TDE"])]
    for first, count in task.packets:
        stream += [count - 1 << _COUNT_SHIFT | first, *(words[address] for address in _run(first, count))]
    return struct.pack(f"<{len(stream)}I", *stream)


def _walk(stream: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The position, first register and number of values of each packet."""
    position = _header_words(stream)
    while position < len(stream):
        count = (stream[position] >> _COUNT_SHIFT) + 1
        yield position, stream[position] & (1 << _COUNT_SHIFT) - 1, count
        position += 1 + count


def _header_words(stream: Sequence[int]) -> int:
    extended = FIELDS["TDE"]
    return HEADER_WORDS + bool(stream[(extended.address - HEADER) // WORD_BYTES] & extended.mask)


def _words_of(data: bytes) -> tuple[int, ...]:
    if len(data) < (HEADER_WORDS + 2) * WORD_BYTES:
        raise NpuError(f"the task is cut short: {len(data)} bytes are less than a header and a packet")
    return struct.unpack_from(f"<{len(data) // WORD_BYTES}I", data)


def first_task_bytes(data: bytes) -> int:
    """Only a container records the length of the first task. Apple's all end with the destination's registers."""
    packets: list[tuple[int, int]] = []
    for position, first, count in _walk(_words_of(data)):
        packets.append((first, count))
        check_packets(tuple(packets))
        if first == FULL[-1][0]:
            return (position + 1 + count) * WORD_BYTES
    raise NpuError(f"the stream is cut short: its first task does not end within its {len(data)} bytes")


def decode(data: bytes) -> Task:
    """The task that is all of `data`. Registers that it does not write read as their usual values."""
    stream = _words_of(data)
    words, packets = dict(zip(_run(HEADER, _header_words(stream)), stream, strict=False)), []
    for position, first, count in _walk(stream):
        values = stream[position + 1 : position + 1 + count]
        if len(values) < count:
            raise NpuError(
                f"the packet at byte {position * WORD_BYTES} is cut short after {len(values)} of {count} values"
            )
        packets.append((first, count))
        words.update(zip(_run(first, count), values, strict=True))
    check_packets(tuple(packets))
    return Task.of(_fields_in(words), tuple(packets))


def _fields_in(words: Mapping[int, int]) -> dict[str, Value]:
    found: dict[str, list[int]] = {}
    for address, word in words.items():
        if changed := word ^ _USUAL_WORDS[address]:
            for field, index in _AT[address]:
                if changed & field.mask:
                    values = found.setdefault(field.name, [field.usual] * field.count)
                    values[index] = (word & field.mask) >> field.shift
    return {name: values[0] if len(values) == 1 else tuple(values) for name, values in found.items()}
