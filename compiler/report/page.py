"""The report as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from npu.compiler.report.figures import MEANINGS, Report
from npu.compiler.report.summary import headline_rows, verdict
from npu.dialects.sizes import format_size

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.35rem } h2, summary { font-size: 1.1rem; font-weight: 600; margin-top: 1.8rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0; border-bottom: 1px solid #8884 }
code, details td:first-child { overflow-wrap: anywhere }
.figures :is(td, th):is(:nth-child(2), :nth-child(3)) { text-align: right; white-space: nowrap }
</style>"""


def format_html(report: Report) -> str:
    remarks = [("warning", text) for text in report["warnings"]] + [("note", text) for text in report["notes"]]
    figures = [(key, *_amounts(key, report[key]), meaning) for key, meaning in MEANINGS.items()]
    stages = [part for part in ("schedule", "placement") if part in report]
    planning = [(f"{part}: {key}", value) for part in stages for key, value in report[part].items()]
    parts = [
        _HEAD,
        f"<title>npu-opt report for {escape(report['target'])}</title>",
        f"<h1>{escape(verdict(report))}</h1>",
        _table((), headline_rows(report) + remarks),
        "<h2>For each inference</h2>",
        _table(("Figure", "Exactly", "About", "Meaning"), figures, "figures"),
        "<h2>Planning</h2>",
        _table((), planning),
        _listing("Precision changes", report["precision_changes"]),
        _listing("Kept wide", report["kept_wide"]),
        f"<h2>Pipeline</h2>\n<code>{escape(report['pipeline'])}</code>" if report["pipeline"] else "",
        "</html>\n",
    ]
    return "\n".join(filter(None, parts))


def _amounts(key: str, number: int) -> tuple[str, str]:
    return f"{number:,}", format_size(number) if key.endswith("_bytes") else ""


def _listing(title: str, entries: Sequence[Mapping[str, str]]) -> str:
    if not entries:
        return ""
    table = _table([key.capitalize() for key in entries[0]], (entry.values() for entry in entries))
    return f"<details>\n<summary>{title} ({len(entries)})</summary>\n{table}\n</details>"


def _table(headings: Sequence[str], rows: Iterable[Iterable[object]], style: str = "text") -> str:
    lines = [_row("th", headings)] if headings else []
    return "\n".join([f'<table class="{style}">', *lines, *(_row("td", row) for row in rows), "</table>"])


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
