"""Counts ops by name."""

import json
import sys
from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.ir import op_name


@dataclass(frozen=True)
class PrintOpStats(ModulePass):
    """Print how many ops of each name there are, to standard error."""

    name = "print-op-stats"

    json: bool = False
    """Print one JSON object."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        counts = dict(sorted(count_ops(op).items()))
        print(json.dumps(counts, indent=2) if self.json else _table(counts), file=sys.stderr)


def count_ops(module: ModuleOp) -> Counter[str]:
    return Counter(map(op_name, module.walk()))


def _table(counts: dict[str, int]) -> str:
    """The names are aligned at their dots."""
    names = [name.partition(".") for name in counts]
    left, right = (max(len(parts[side]) for parts in names) for side in (0, 2))
    rows = [f"  {a:>{left}}{dot}{b:{right}} , {n}" for (a, dot, b), n in zip(names, counts.values(), strict=True)]
    return "\n".join(["Operations encountered:", "-----------------------", *rows])
