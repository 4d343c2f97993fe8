"""An earlier check, which a model may not fall behind."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from npu.dialects.errors import NpuError
from npu.dialects.sizes import format_size
from npu.dialects.target import Chip

TOLERANCE = 0.02
_REMEDY = "write one with `npu check -o`"


class Figures(NamedTuple):
    """What is compared of a model that compiles."""

    cycles: int | None
    ddr_bytes: int
    spill_bytes: int
    ops_without_cost: int
    cpu_nodes: list[str]

    @classmethod
    def of(cls, report: dict[str, Any]) -> "Figures | None":
        if not report["compiles"]:
            return None
        return cls(
            cycles=int(report["cycles"]["expected"]) if report["cycles"] else None,
            ddr_bytes=int(report["ddr_read_bytes"]) + int(report["ddr_write_bytes"]),
            spill_bytes=int(report["spill_bytes"]),
            ops_without_cost=int(report["ops_without_cost"] or 0),
            cpu_nodes=[str(name) for name in report["cpu_nodes"]],
        )


class Baseline(NamedTuple):
    path: Path
    figures: Figures | None
    tolerance: float

    @classmethod
    def read(cls, path: Path, chip: Chip, tolerance: float) -> "Baseline":
        if not 0 <= tolerance < math.inf:
            raise NpuError(f"the tolerance must be a number of 0 or more, not {tolerance}; write 2% as 0.02")
        try:
            report = json.loads(path.read_bytes())
            figures = Figures.of(report)
            target, capacity = report.get("target", chip.name), int(report.get("capacity_bytes", chip.capacity_bytes))
        except OSError as error:
            raise NpuError(f"cannot read the baseline: {error.strerror}; {_REMEDY}", str(path)) from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise NpuError(f"this is not the JSON of a check; {_REMEDY}", str(path)) from None
        if (target, capacity) != (chip.name, chip.capacity_bytes):
            theirs, ours = f"{target} at {format_size(capacity)}", f"{chip.name} at {format_size(chip.capacity_bytes)}"
            raise NpuError(f"this baseline is for {theirs}, not {ours}; match --target and --vtcm to it", str(path))
        return cls(path, figures, tolerance)

    def differences(self, new: Figures) -> Iterator[str]:
        if (old := self.figures) is None:
            yield "it did not compile, so there is nothing to compare"
            return
        if old.cycles and new.cycles:
            yield f"cycles {_change(old.cycles, new.cycles, 'million')}"
        yield f"traffic {_change(old.ddr_bytes, new.ddr_bytes, 'MB')}"
        yield f"spills {_change(old.spill_bytes, new.spill_bytes, 'MB')}"
        yield f"CPU nodes {len(old.cpu_nodes)} -> {len(new.cpu_nodes)}"
        if new.ops_without_cost != old.ops_without_cost:
            yield f"ops without a cost {old.ops_without_cost} -> {new.ops_without_cost}, so cycles compare less well"

    def regressions(self, new: Figures) -> Iterator[str]:
        """Fewer bytes are seldom less time, so traffic counts only where cycles are unknown."""
        if (old := self.figures) is None:
            return
        timed = ("cycles", old.cycles, new.cycles) if old.cycles and new.cycles else None
        what, before, after = timed or ("traffic", old.ddr_bytes, new.ddr_bytes)
        if after > before * (1 + self.tolerance):
            growth = f"by {after / before - 1:.1%}" if before else "from nothing"
            yield f"{what} grew {growth}, past the tolerance of {self.tolerance * 100:g}%"
        if added := list(Counter(new.cpu_nodes) - Counter(old.cpu_nodes)):
            yield f"new on the CPU: {', '.join(map(repr, added))}"


def _change(old: int, new: int, millions: str) -> str:
    return f"{old / 1e6:.2f} -> {new / 1e6:.2f} {millions}" + (f" ({new / old - 1:+.1%})" if old else "")
