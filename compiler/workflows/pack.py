"""Address packing for a table of buffers in MiniMalloc's CSV format: `id,lower,upper,size`, plus `offset` on output."""

import bisect
import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from pathlib import Path

from npu.compiler.storage.tables import format_rows
from npu.dialects.encoding import decode_text
from npu.dialects.errors import NpuError
from npu.dialects.sizes import parse_size
from npu.passes.solvers.packing.blocks import DEFAULT_BUDGET, Block, Outcome, pack, peak_live_bytes

COLUMNS = ("id", "lower", "upper", "size")
SEPARATORS = ",;\t| "
MAX_DIGITS = 18
"""Every number fits in 64 bits."""


@dataclass(frozen=True)
class BufferTable:
    """A file's buffers, with the text of their rows."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    blocks: list[Block]


def read_buffers(path: Path) -> BufferTable:
    lines = _read_text(path).split("\n")
    start, separator = _find_header(lines)
    _require_no_buffers(lines[:start], separator, path)
    records = _records("\n" * start + "\n".join(lines[start:]), separator, path)
    place, header = next(records, (str(path), []))
    names = _column_names(header, place)
    rows, blocks = [], []
    first_use: dict[str, str] = {}
    alignments: dict[int, str] = {}
    for place, row in records:
        if len(row) != len(header):
            raise NpuError(f"this row has {len(row)} fields, but the header has {len(header)}", place)
        fields = {name: field.strip() for name, field in zip(names, row, strict=True)}
        if (first := first_use.setdefault(fields["id"], place)) != place:
            raise NpuError(f"the id {fields['id']!r} is already used at {first}; give each buffer its own", place)
        if fields.get("alignment"):
            alignments.setdefault(_integer(fields, "alignment", place), place)
        rows.append(row)
        blocks.append(_block(fields, place))
        if _normalise(fields["id"]) in ("total", "sum") and blocks[-1].size == sum(b.size for b in blocks[:-1]):
            raise NpuError(
                "this row is the total of those above, not a buffer; delete it, or give it another id", place
            )
    _check_alignments(alignments, blocks)
    return BufferTable(path, header, rows, blocks)


def place_buffers(table: BufferTable, capacity: int, budget: int = DEFAULT_BUDGET) -> tuple[int, ...]:
    """An offset for each buffer, or an error that says whether there can be one."""
    packing = pack(table.blocks, capacity, budget)
    if packing.offsets is not None:
        check_offsets(table.blocks, packing.offsets, capacity)
        return packing.offsets
    peak = peak_live_bytes(table.blocks)
    if peak > capacity:
        message = f"impossible: {peak} bytes are live at once, but the capacity is {capacity}; raise --capacity"
    elif packing.outcome is Outcome.IMPOSSIBLE:
        message = (
            f"impossible: at most {peak} bytes are live at once, but a complete search shows that no layout "
            f"fits them in {capacity}; raise --capacity"
        )
    else:
        message = (
            f"not found: no layout in {capacity} bytes turned up within {budget} search nodes, though one may exist "
            f"(at most {peak} bytes are live at once); try a larger --budget, or raise --capacity"
        )
    raise NpuError(message, str(table.path))


def check_offsets(blocks: Sequence[Block], offsets: Sequence[int], capacity: int) -> None:
    """Replay the allocations, sharing no code with the solver. A failure is a fault of ours, not of the input."""
    events = []
    for block, offset in zip(blocks, offsets, strict=True):
        if not 0 <= offset <= capacity - block.size:
            raise RuntimeError(f"the packer put {block} at {offset}, outside the {capacity} bytes there are")
        if block.size:
            span = (offset, offset + block.size)
            events += [(block.lower, True, span), (block.upper, False, span)]
    live: list[tuple[int, int]] = []
    for time, born, span in sorted(events):
        at = bisect.bisect_left(live, span)
        if not born:
            del live[at]
        elif any(start < span[1] and span[0] < end for start, end in live[max(at - 1, 0) : at + 1]):
            raise RuntimeError(f"the packer gave two buffers some of the addresses {span} at time {time}")
        else:
            live.insert(at, span)


def format_buffers(table: BufferTable, offsets: Sequence[int]) -> bytes:
    """In MiniMalloc's own format, whatever the file's was, and then the user's other columns."""
    names = [_normalise(name) for name in table.header]
    columns = [at for at, name in enumerate(names) if name not in (*COLUMNS, "offset")]
    others = [at for at in columns if names[at] or any(row[at].strip() for row in table.rows)]
    rows: list[list[object]] = [[*COLUMNS, "offset", *(table.header[at] for at in others)]]
    for row, block, offset in zip(table.rows, table.blocks, offsets, strict=True):
        placed = row[names.index("id")].strip(), block.lower, block.upper, block.size, offset
        rows.append([*placed, *(row[at] for at in others)])
    return format_rows(rows).encode()


def _read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise NpuError(f"cannot read the file: {error.strerror}", str(path)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NpuError("this is not UTF-8 text; save the table as CSV in UTF-8", f"{path}:{line}") from None


def _find_header(lines: Sequence[str]) -> tuple[int, str]:
    """The first line, and the separator, that bring out the most column names. A title or `sep=;` may stand above."""
    best, most = (0, SEPARATORS[0]), 0
    for (index, line), separator in product(enumerate(lines), SEPARATORS):
        count = len({_normalise(name) for name in line.replace('"', "").split(separator)}.intersection(COLUMNS))
        if count > most:
            best, most = (index, separator), count
        if most == len(COLUMNS):
            break
    return best


def _require_no_buffers(preamble: Sequence[str], separator: str, path: Path) -> None:
    """Sorting a file can move its header down, and the rows above it must not be lost as a title is."""
    for number, line in enumerate(preamble, 1):
        if sum(bool(re.match(r'[\s"]*[+-]?\d', field)) for field in line.split(separator)) >= len(COLUMNS) - 1:
            raise NpuError(
                "this looks like a buffer, but is above the header; put the header first", f"{path}:{number}"
            )


def _records(text: str, separator: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and fields of each row that is not blank."""
    lines = io.StringIO(text)
    # Where spaces separate, those that end a line would otherwise begin one more field.
    trimmed = (line.rstrip(" \n") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(field.strip() for field in row):
                yield f"{path}:{line}", row
            line = reader.line_num + 1
    except csv.Error as error:
        raise NpuError(f"this row is not valid CSV ({error}); check its quotes", f"{path}:{line}") from None


def _normalise(name: str) -> str:
    return name.strip().lower()


def _column_names(header: list[str], place: str) -> list[str]:
    names = [_normalise(name) for name in header]
    if absent := [name for name in COLUMNS if name not in names]:
        raise NpuError(f"no column named {', '.join(absent)}; start with the header {','.join(COLUMNS)}", place)
    for name in (*COLUMNS, "alignment", "offset"):
        if names.count(name) > 1:
            raise NpuError(f"{names.count(name)} columns are named {name}; keep one", place)
    return names


def _integer(fields: dict[str, str], name: str, place: str) -> int:
    text = fields[name]
    if _is_unambiguous(text) and (number := Decimal(text)) == int(number) and abs(number) < 10**MAX_DIGITS:
        return int(number)
    if name in ("size", "alignment") and text[-1:].isalpha():
        with suppress(NpuError):
            if (size := parse_size(text)) < 10**MAX_DIGITS:
                return size
    raise NpuError(f"{name} is {text!r}, but must be a whole number of up to {MAX_DIGITS} digits", place)


def _is_unambiguous(text: str) -> bool:
    """Data frames write 4096.0, R 1e+05 and NumPy 4.096000e+03. But 4.000 could be 4000, and 1.05E+06 is rounded."""
    if scientific := re.fullmatch(r"[+-]?[0-9](?:\.([0-9]{1,30}))?[eE]\+?([0-9]{1,2})", text):
        return scientific[1] is None or len(scientific[1]) >= int(scientific[2])
    return bool(re.fullmatch(rf"[+-]?[0-9]{{1,{MAX_DIGITS}}}(\.00?)?", text))


def _block(fields: dict[str, str], place: str) -> Block:
    lower, upper, size = (_integer(fields, name, place) for name in ("lower", "upper", "size"))
    if upper <= lower:
        raise NpuError(f"upper ({upper}) must exceed lower ({lower}): it is the first step after the last use", place)
    if size < 0:
        raise NpuError(f"size is {size}, but cannot be negative", place)
    return Block(lower, upper, size)


def _check_alignments(alignments: dict[int, str], blocks: Sequence[Block]) -> None:
    """Refuse a request that the offsets might not meet, rather than carry it along as if they did."""
    unit = math.gcd(*(block.size for block in blocks))
    for alignment, place in alignments.items():
        if alignment < 1:
            raise NpuError(f"alignment is {alignment}, but must be at least 1", place)
        if unit % alignment:
            raise NpuError(
                f"alignment is {alignment}, but offsets are multiples of {unit}, the greatest common divisor of the "
                f"sizes; round every size up to a multiple of {alignment}",
                place,
            )
