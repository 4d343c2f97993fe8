"""Activation tables: 33 knots with straight lines between them, and two more lines beyond them."""

from functools import lru_cache

import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.tensors import F16, F64, Array

TABLE_BYTES = 128
_CENTRED, _ODD, _POWER_OF_TWO, _ROOT, _INVERSE_ROOT = 0x01, 0x60, 0x0A, 0xC5, 0xC6
_NO_KNOTS = 0x40
_INTERVALS = 32
_FINEST_SPACING = 15
_F16_DIGITS, _F16_LEAST_EXPONENT = 11, -24


def look_up(table: bytes, x: Array) -> Array:
    return np.asarray(_results(table)[x.view(np.uint16)])


@lru_cache(maxsize=32)
def _results(table: bytes) -> Array:
    """What a table gives for each of the 65,536 inputs."""
    entries, integers = np.frombuffer(table, F16).astype(F64), np.frombuffer(table, np.uint16)
    spacing, mode = map(int, integers[41:43])
    known = mode in (_CENTRED, _ODD, _POWER_OF_TWO, _ROOT, _INVERSE_ROOT) and not integers[43:].any()
    if not known or (spacing > _FINEST_SPACING and (spacing, mode) != (_NO_KNOTS, _CENTRED)):
        raise NpuError(f"its activation table has the unknown mode {mode:#x} with spacing {spacing:#x}")
    low, high, below, above = entries[:4]
    with np.errstate(all="ignore"):
        signed = np.arange(1 << 16, dtype=np.uint16).view(F16).astype(F64)
        signed[np.isnan(signed)] = np.inf
        x = np.abs(signed) if mode == _ODD else signed
        inside = _inside(entries, spacing, mode, np.where(np.isinf(x), 0, x))
        under = (x < low) | np.isneginf(x) | ((x == low) & (mode in (_ROOT, _INVERSE_ROOT)))
        y = np.where(under, below, np.where(x >= high, above, inside))
        return np.asarray(np.where(np.signbit(signed) & (mode == _ODD), -y, y).astype(F16))


def _inside(entries: Array, spacing: int, mode: int, x: Array) -> Array:
    knots = entries[4:37]
    if mode == _POWER_OF_TWO:
        return np.asarray(_interpolate(knots, (x - np.floor(x)) * _INTERVALS) * np.exp2(np.floor(x)))
    if mode in (_ROOT, _INVERSE_ROOT):
        exponent = np.frexp(x)[1] // 2  # x = m * 4^exponent, with m from 0.5 to 2
        scale = np.exp2(exponent if mode == _ROOT else -exponent)
        return np.asarray(_interpolate(knots, x / 4.0**exponent * 2.0**spacing) * scale)
    left, right = entries[37] * x + entries[38], entries[39] * x + entries[40]
    if spacing == _NO_KNOTS:
        return np.asarray(np.where(x < 0, left, right))
    zero = _INTERVALS // 2 if mode == _CENTRED else 0
    position = x * 2.0**spacing + zero
    between = _interpolate(knots, position, zero)
    return np.asarray(np.select([position < 0, position > _INTERVALS], [left, right], between))


def _interpolate(knots: Array, position: Array, zero: int = 0) -> Array:
    """From the knot that is nearer to an input of zero, rounding twice."""
    position = np.clip(position, 0, _INTERVALS)
    start = (np.trunc(position - zero) + zero).astype(int)
    other = np.clip(start + np.sign(position - start).astype(int), 0, _INTERVALS)
    return _round_away(knots[start] + _round_away(np.abs(position - start) * (knots[other] - knots[start])))


def _round_away(x: Array) -> Array:
    """To fp16's precision, with ties away from zero."""
    step = np.exp2(np.maximum(np.frexp(x)[1] - _F16_DIGITS, _F16_LEAST_EXPONENT))
    return np.asarray(np.copysign(np.floor(np.abs(x) / step + 0.5) * step, x))
