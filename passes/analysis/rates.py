"""A Hexagon chip's speeds, as the rates that the estimator and the planner price work at."""

from npu.dialects.target import Speeds
from npu.passes.analysis.timing import memory_seconds

GIGA, MEGA = 1e9, 1e6
_PERCENT, _BITS_PER_BYTE = 100, 8


def dram_seconds(nbytes: float, speeds: Speeds, percent: int = _PERCENT) -> float:
    """`percent` is the rate for this kind of data, relative to the usual one."""
    efficiency = speeds.dram_percent / _PERCENT * percent / _PERCENT
    width = speeds.dram_width_bits / _BITS_PER_BYTE
    return memory_seconds(nbytes, speeds.dram_channels, width, efficiency, speeds.dram_megatransfers * MEGA)


def matrix_rate(speeds: Speeds, floats: bool) -> float:
    """Multiply-accumulates in a second."""
    return GIGA * (speeds.matrix_float_gmacs if floats else speeds.matrix_integer_gmacs)


def vector_rate(speeds: Speeds, floats: bool) -> float:
    """Instructions in a second, on all of a core's units."""
    percent = speeds.vector_float_percent if floats else speeds.vector_integer_percent
    return speeds.vector_units * speeds.clock_mhz * MEGA * percent / _PERCENT
