"""Tables in HTML. Every cell is escaped here, so that a name from the model is always text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Number(NamedTuple):
    """A cell that is aligned to the right, and sorts by its value."""

    value: float
    text: str


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], sortable: bool = False) -> str:
    body = list(rows)
    lines = ["<table>" if headings else '<table class="text">']
    if headings and body:
        cells = (
            _heading(text, isinstance(cell, Number), sortable) for text, cell in zip(headings, body[0], strict=True)
        )
        lines.append(f"<thead><tr>{''.join(cells)}</tr></thead>")
    lines += [f"<tr>{''.join(map(_cell, row))}</tr>" for row in body]
    return "\n".join([*lines, "</table>"])


def folded(title: str, contents: str) -> str:
    return f"<details>\n<summary>{escape(title)}</summary>\n{contents}\n</details>"


def _heading(text: str, numeric: bool, sortable: bool) -> str:
    inner = f"<button>{escape(text)}</button>" if sortable else escape(text)
    return f'<th class="number">{inner}</th>' if numeric else f"<th>{inner}</th>"


def _cell(cell: object) -> str:
    if isinstance(cell, Number):
        return f'<td class="number" data-value="{cell.value}">{escape(cell.text)}</td>'
    return f"<td>{escape(str(cell))}</td>"
