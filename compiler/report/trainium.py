"""Trainium's part of the report, read from the selected kernel and the facts of the search."""

from collections.abc import Mapping
from math import prod
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.emit.nki import kernel_op
from npu.dialects import facts, nki
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry
from npu.dialects.nki.program import Kernel, weighted_issues
from npu.dialects.nki.tiles import HBM
from npu.dialects.sizes import format_seconds
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip

_MOST_REWRITES = 6


def figures(module: ModuleOp) -> dict[str, Any]:
    search, candidates = facts.recall(module, "search"), facts.recall(module, "candidates")
    if not (search and candidates):
        raise NpuError("this IR has no selected kernel, so it has no report; compile it with nki-pipeline")
    chip, kernel, winner = target_of(module, TrainiumChip), kernel_op(entry(module)).kernel, candidates[0]
    between = [x for x in kernel.tensors if x.name not in kernel.results]
    busy, expected = winner["busy_s"], winner["modelled_s"]
    # Busy times leave out the delay of each transfer, which the schedule has and which no lack of overlap removes.
    serial = max(sum(busy.values()), expected)
    return {
        **_traffic(kernel, {x.name for x in between}),
        "peak_bytes": max((stage.sbuf_bytes for stage in kernel.stages), default=0) * chip.partitions,
        "spill_fill_buffer_bytes": sum(prod(x.shape) * x.dtype.itemsize for x in between),
        "compulsory_bytes": search["compulsory_bytes"],
        "macs": search["macs"],
        "recomputed_macs": max(0, _macs(kernel) - search["macs"]),
        "latency_s": {"overlapped": max(busy.values()), "expected": expected, "serial": serial},
        "bound": max(busy, key=busy.get),
        "busy_s": busy,
        "lower_bound_s": max(search["bounds_s"].values()),
        "instructions": winner["instructions"],
        "stages": len(kernel.stages),
        "search": search | {"moves": facts.recall(module, "moves", {})},
        "candidates": candidates,
    }


def _traffic(kernel: Kernel, between: set[str]) -> dict[str, int]:
    keys = ("ddr_read_bytes", "ddr_write_bytes", "fill_bytes", "spill_bytes", "copied_bytes", "intercore_bytes")
    totals = dict.fromkeys(keys, 0)
    for stage in kernel.stages:
        sources = {port.name: source for port, source in zip(stage.tensors, stage.sources, strict=True)}
        for issue, values, count in weighted_issues(stage.body):
            for views, key, if_between in ((issue.reads, keys[0], keys[2]), (issue.writes, keys[1], keys[3])):
                for view in (x for x in views if x.buffer.memory == HBM):
                    tile = view.extent(values)
                    size = count * tile.partitions * tile.free * tile.dtype.itemsize
                    totals[key] += size
                    totals[if_between] += size * (sources[view.buffer.name] in between)
            if isinstance(issue.instruction, nki.TensorCopy) or issue.instruction == nki.Activation("copy"):
                tile = issue.dst.extent(values)
                totals["copied_bytes"] += count * tile.partitions * tile.free * tile.dtype.itemsize
    return totals


def _macs(kernel: Kernel) -> int:
    return sum(
        count * issue.reads[0].extent(values).partitions * tile.partitions * tile.free
        for stage in kernel.stages
        for issue, values, count in weighted_issues(stage.body)
        if isinstance(issue.instruction, nki.NcMatmul) and (tile := issue.dst.extent(values))
    )


def rows(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    search, winner = report["search"], report["candidates"][0]
    rewrites = winner["rewrites"][:_MOST_REWRITES] or ["none"]
    if (more := len(winner["rewrites"]) - _MOST_REWRITES) > 0:
        rewrites.append(f"and {more} more in the report")
    moves = ", ".join(f"{count} {outcome}" for outcome, count in search["moves"].items()) or "none"
    tried = f"{search['variants']} variants, {search['tried']:,} candidates tried and {search['timed']} timed"
    ratio = winner["modelled_s"] / report["lower_bound_s"]
    lines = [
        *(("" if rank else "rewrites", text) for rank, text in enumerate(rewrites)),
        ("search", f"{tried}; moves: {moves}"),
        ("kernel", f"{report['stages']} loop nest(s), {report['instructions']:,} instructions when unrolled"),
        ("engines", ", ".join(f"{name} {format_seconds(time)}" for name, time in report["busy_s"].items() if time)),
        (
            "bound",
            f"{format_seconds(report['lower_bound_s'])} for these variants; this one is at {ratio:.2f} times that",
        ),
    ]
    if "measured_s" in winner:
        lines.append(("device", f"{format_seconds(winner['measured_s'])} measured, which chose this candidate"))
    return lines + ([("check", report["check"])] if "check" in report else [])
