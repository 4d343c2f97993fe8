"""The layout of the Linux driver's container, for whoever reads or writes one."""

from npu.dialects.ane.image import BARS
from npu.dialects.errors import NpuError

SURFACE_WORDS = 6
HEADER = f"QIIQQII{BARS}I{BARS * SURFACE_WORDS}Q"
"""Bytes of the payload and of the first task; tasks; bytes of the stream and of the kernel data; inputs; outputs;
the pages behind each BAR; and each BAR's N, C, H, W, plane stride and row stride."""
PAYLOAD_OFFSETS = (0x800, 0x1000)
"""The driver's library reads the payload at the first, and its converter writes it at the second."""
KERNEL_ALIGNMENT = 16


def check_payload_offset(offset: int) -> None:
    if offset not in PAYLOAD_OFFSETS:
        raise NpuError(f"payload-offset must be {' or '.join(map(str, PAYLOAD_OFFSETS))}, not {offset}")
