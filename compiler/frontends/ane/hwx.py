"""Apple's container: a 64-bit Mach-O file with its own magic number and load commands."""

from collections.abc import Iterator

from npu.compiler.frontends.ane.binary import section, unpack
from npu.dialects.ane.image import BARS, ELEMENT_BYTES, Image, Surface
from npu.dialects.ane.registers import WORD_BYTES
from npu.dialects.errors import NpuError

MAGIC = (0xBEEFFACE).to_bytes(4, "little")
_CPU, _H13 = 0x80, 4
_HEADER_BYTES, _SEGMENT_BYTES, _SECTION_BYTES = 32, 72, 80
_SEGMENT, _STATE, _SURFACE_NAMES = 0x19, 0x04, (0x06, 0x40)
_PROGRAM, _TENSOR = 1, 3
_INPUT, _FP16 = 1, 5


def read_hwx(data: bytes) -> tuple[Image, dict[int, str]]:
    """The program, and the name of the tensor on each BAR."""
    commands = list(_commands(data))
    sections = dict(entry for kind, body in commands if kind == _SEGMENT for entry in _sections(body, data))
    states = [(unpack("I", body, 8, "a load command")[0], body) for kind, body in commands if kind == _STATE]
    programs = [body for flavour, body in states if flavour == _PROGRAM]
    if len(programs) != 1 or b"__TEXT,__text" not in sections:
        raise NpuError(f"the file must hold one program and its tasks, but holds {len(programs)} program(s)")
    bars = unpack(f"{BARS}Q", programs[0], 0x10, "the table of BARs")
    words, count = unpack("II", programs[0], 0x818, "the program's description")
    addresses = {
        _text(body, 0x08): unpack("I", body, 0x10, "a surface")[0] for kind, body in commands if kind in _SURFACE_NAMES
    }
    names: dict[int, str] = {}
    inputs: list[Surface] = []
    outputs: list[Surface] = []
    for body in (body for flavour, body in states if flavour == _TENSOR):
        name = _text(body, 0x7C)
        if addresses.get(name) not in bars:
            raise NpuError(f"the file is damaged: the tensor {name!r} is on no BAR")
        surface = _surface(body, name, bars.index(addresses[name]))
        names[surface.bar] = name
        (inputs if unpack("I", body, 0x14, "a tensor")[0] == _INPUT else outputs).append(surface)

    def contents(name: bytes) -> bytes:
        return section(data, *sections.get(name, (0, 0)), name.decode())

    stream, kernels, scratch = contents(b"__TEXT,__text"), contents(b"__TEXT,__const"), sections.get(b"__DATA,__bss")
    size = (words + 1) * WORD_BYTES
    return Image(stream, size, count, kernels, scratch[1] if scratch else 0, tuple(inputs), tuple(outputs)), names


def _commands(data: bytes) -> Iterator[tuple[int, bytes]]:
    magic, cpu, generation, _, count = unpack("4sIIII", data, 0, "the header")
    if magic != MAGIC or cpu != _CPU:
        raise NpuError("this is not an .hwx file: it does not start with the magic number 0xbeefface and CPU type 0x80")
    if generation != _H13:
        raise NpuError(
            f"this file is for another generation of the Neural Engine (CPU subtype {generation}), which encodes its "
            f"tasks differently; only H13, that of the M1 (subtype {_H13}), can be read"
        )
    offset = _HEADER_BYTES
    for _ in range(count):
        kind, size = unpack("II", data, offset, "a load command")
        if size < 2 * WORD_BYTES:
            raise NpuError(f"the file is damaged: the load command at byte {offset} has a size of {size}")
        yield kind, section(data, offset, size, "a load command")
        offset += size


def _sections(segment: bytes, data: bytes) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """The name, file offset and size of each."""
    start, length, _, _, count = unpack("QQIII", segment, 0x28, "a segment")
    section(data, start, length, "a segment")
    for index in range(count):
        name, owner, _, size, offset = unpack(
            "16s16sQQI", segment, _SEGMENT_BYTES + index * _SECTION_BYTES, "a section"
        )
        yield owner.rstrip(b"\0") + b"," + name.rstrip(b"\0"), (offset, size)


def _surface(tensor: bytes, name: str, bar: int) -> Surface:
    element, batch, channels, height, width = unpack("5I", tensor, 0x24, "a tensor")
    item, plane, row, step = unpack("4Q", tensor, 0x50, "a tensor")
    if element != _FP16 or step != ELEMENT_BYTES or (batch > 1 and item != channels * plane):
        raise NpuError(f"the tensor {name!r} is not made of plain fp16 rows, the only kind whose encoding is known")
    return Surface(bar, batch, channels, height, width, plane, row)


def _text(command: bytes, pointer: int) -> str:
    (offset,) = unpack("I", command, pointer, "a name")
    return command[offset:].partition(b"\0")[0].decode(errors="replace")
