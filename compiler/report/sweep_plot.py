"""A sweep as an SVG picture: traffic and modelled time against the budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from itertools import cycle
from math import ceil, floor, log2, log10
from typing import NamedTuple

from npu.compiler.report.sweep_table import series
from npu.compiler.workflows.sweep import Point
from npu.dialects.sizes import MIB, format_size

_COLOURS = "#3b82c4", "#e0442e", "#3aa981", "#f5a05a", "#8a63c9", "#6b7280", "#c94f9b"
_DASHES = "none", "6 3", "2 3"
"""Chips of one shape move the same bytes, so their lines must show through each other."""
_PANEL, _LEFT, _RIGHT, _TOP, _BOTTOM, _LINE = 460, 60, 430, 36, 270, 18
_TICKS, _LABEL_WIDTH = 5, 48


class _Measure(NamedTuple):
    title: str
    of: Callable[[Point], float]


_MEASURES = (
    _Measure("DRAM traffic, MiB", lambda point: point.traffic_bytes / MIB),
    _Measure("Modelled latency, ms", lambda point: (point.expected_s or 0) * 1e3),
)


def format_svg(points: Sequence[Point]) -> str:
    lines = series(points)
    pens = {
        name: f'stroke="{colour}" stroke-dasharray="{dash}" color="{colour}" stroke-width="2"'
        for name, colour, dash in zip(lines, cycle(_COLOURS), cycle(_DASHES))
    }
    legend = _BOTTOM + 3 * _LINE
    size = f'width="{_PANEL * len(_MEASURES)}" height="{legend + _LINE * (len(lines) + 1)}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        _text("On-chip budget. A filled dot fits; a hollow one spills.", _LEFT, legend - _LINE / 2),
    ]
    for column, measure in enumerate(_MEASURES):
        parts += [f'<g transform="translate({column * _PANEL})">', *_panel(lines, pens, measure), "</g>"]
    for row, name in enumerate(lines):
        y = legend + _LINE * (row + 0.5)
        parts += [f'<path d="M{_LEFT} {y - 4}h30" {pens[name]}/>', _text(name, _LEFT + 38, y)]
    return "\n".join([*parts, "</svg>\n"])


def _panel(lines: Mapping[str, list[Point]], pens: Mapping[str, str], measure: _Measure) -> Iterator[str]:
    lines = {name: [point for point in points if measure.of(point)] for name, points in lines.items()}
    if not (shown := [point for points in lines.values() for point in points]):
        return
    budgets = sorted({point.capacity_bytes for point in shown})
    step = _round_step(max(map(measure.of, shown)) / _TICKS)
    ticks = ceil(max(map(measure.of, shown)) / step)

    def x(budget: int) -> float:
        share = log2(budget / budgets[0]) / log2(budgets[-1] / budgets[0]) if budgets[1:] else 0.5
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - value / (step * ticks) * (_BOTTOM - _TOP), 1)

    yield _text(measure.title, _LEFT, _TOP - 14)
    for tick in range(ticks + 1):
        yield f'<path d="M{_LEFT} {y(tick * step)}H{_RIGHT}" stroke="#ddd"/>'
        yield _text(f"{tick * step:g}", _LEFT - 10, y(tick * step) + 4, "end")
    clear_from = 0.0
    for budget in budgets:
        if x(budget) >= clear_from:
            yield _text(format_size(budget), x(budget), _BOTTOM + _LINE, "middle")
            clear_from = x(budget) + _LABEL_WIDTH
    for name, points in lines.items():
        places = [(x(point.capacity_bytes), y(measure.of(point))) for point in points]
        yield f'<g {pens[name]}><polyline fill="none" points="{" ".join(f"{a},{b}" for a, b in places)}"/>'
        for (a, b), point in zip(places, points, strict=True):
            fill = "currentColor" if point.fits else "white"
            yield f'<circle cx="{a}" cy="{b}" r="4" fill="{fill}" stroke-dasharray="none"/>'
        yield "</g>"


def _round_step(rough: float) -> float:
    unit = 10.0 ** floor(log10(rough))
    return next((n * unit for n in (1, 2, 5) if n * unit >= rough), 10 * unit)


def _text(text: str, x: float, y: float, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
