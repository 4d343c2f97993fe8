"""A sweep as a table for the terminal, and as CSV."""

from collections import defaultdict
from collections.abc import Sequence

from npu.compiler.storage.tables import format_rows
from npu.compiler.workflows.sweep import Point
from npu.dialects.sizes import format_seconds, format_size

_HEADINGS = "target", "precision", "budget", "fits", "spilled", "traffic", "x compulsory", "modelled", "bound by"
_NUMERIC = (2, 4, 5, 6, 7)


def series(points: Sequence[Point]) -> dict[str, list[Point]]:
    """The points that compiled, by chip and precision."""
    found = defaultdict(list)
    for point in points:
        if not point.error:
            found[point.target + f" {point.precision}" * (point.precision != "default")].append(point)
    return found


def format_table(points: Sequence[Point]) -> str:
    rows = [_HEADINGS, *map(_cells, points)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if column in _NUMERIC else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    lines.append("")
    for name, its_points in series(points).items():
        fitting = [point.capacity_bytes for point in its_points if point.fits]
        verdict = f"the smallest that fits is {format_size(min(fitting))}" if fitting else "none of these budgets fits"
        lines.append(f"{name}: {verdict}")
    lines += dict.fromkeys(
        f"{each.target} at {format_size(each.capacity_bytes)}: {each.error}" for each in points if each.error
    )
    return "\n".join(lines)


def _cells(point: Point) -> tuple[str, ...]:
    case = point.target, point.precision, format_size(point.capacity_bytes)
    if point.error:
        return (*case, "error", *[""] * (len(_HEADINGS) - len(case) - 1))
    return (
        *case,
        "yes" if point.fits else "no",
        format_size(point.spill_bytes or 0),
        format_size(point.traffic_bytes),
        f"{point.traffic_bytes / point.compulsory_bytes:.2f}" if point.compulsory_bytes else "",
        format_seconds(point.expected_s) if point.expected_s else "",
        point.bound or "",
    )


def format_csv(points: Sequence[Point]) -> str:
    return format_rows([Point._fields, *points])
