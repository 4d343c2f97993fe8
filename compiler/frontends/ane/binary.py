"""Reading from a file that may be cut short."""

import struct
from typing import Any

from npu.dialects.errors import NpuError


def section(data: bytes, offset: int, size: int, what: str) -> bytes:
    if offset + size > len(data):
        raise NpuError(f"the file is cut short or damaged: {what} ends at byte {offset + size} of {len(data)}")
    return data[offset : offset + size]


def unpack(layout: str, data: bytes, offset: int, what: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", section(data, offset, struct.calcsize(f"<{layout}"), what))
