"""The Linux driver's container, and the bare task stream inside it."""

from dataclasses import replace

from npu.compiler.frontends.ane.binary import section, unpack
from npu.dialects.ane.container import HEADER, KERNEL_ALIGNMENT, PAYLOAD_OFFSETS, SURFACE_WORDS
from npu.dialects.ane.image import BARS, FIRST_SURFACE_BAR, PAGE_BYTES, SCRATCH_BAR, Image, Surface
from npu.dialects.ane.registers import WORD_BYTES
from npu.dialects.ane.task import HEADER_WORDS, decode, first_task_bytes
from npu.dialects.errors import NpuError
from npu.dialects.sizes import round_up


def read_anec(data: bytes) -> Image:
    size, first_bytes, count, stream_bytes, kernel_bytes, sources, results, *tables = unpack(
        HEADER, data, 0, "the header"
    )
    kernel_offset = round_up(stream_bytes, KERNEL_ALIGNMENT)
    if size != kernel_offset + kernel_bytes or FIRST_SURFACE_BAR + sources + results > BARS:
        raise NpuError("this is not an .ane file: the sizes and counts in its header do not add up")
    # No task starts with a header of zeros, and the gap before the later offset holds nothing else.
    early, late = PAYLOAD_OFFSETS
    payload = section(
        data, early if any(data[early : early + HEADER_WORDS * WORD_BYTES]) else late, size, "the payload"
    )
    pages, shapes = tables[:BARS], tables[BARS:]
    bars = range(FIRST_SURFACE_BAR, FIRST_SURFACE_BAR + sources + results)
    surfaces = [Surface(bar, *shapes[bar * SURFACE_WORDS : (bar + 1) * SURFACE_WORDS]) for bar in bars]
    image = Image(payload[:stream_bytes], first_bytes, count, payload[kernel_offset:], pages[SCRATCH_BAR] * PAGE_BYTES)
    # The driver's converter calls the first BARs outputs whatever the tasks do, so the tasks are asked.
    written = {task["WBase"] for task in image.tasks() if task["DstEn"]}
    inputs, outputs = ([x for x in surfaces if (x.bar in written) == is_output] for is_output in (False, True))
    return replace(image, inputs=tuple(inputs), outputs=tuple(outputs))


def read_stream(data: bytes) -> Image:
    """A bare stream does not say how many tasks it has, so its chain is followed to the end."""
    first = size = first_task_bytes(data)
    offset = count = 0
    while True:
        task = decode(section(data, offset, size, f"task {count}"))
        count += 1
        if task["NextPointer"] <= offset:
            break
        offset, size = task["NextPointer"], (task["NextSize"] + 1) * WORD_BYTES
    if any(data[offset + size :]):
        raise NpuError(f"the chain of tasks ends at byte {offset + size}, but more follows; this is no H13 task stream")
    return Image(data[: offset + size], first, count)
