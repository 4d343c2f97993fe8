"""Trainium's part of the report, read from the selected kernel and the facts of the search."""

from collections.abc import Hashable, Iterator, Mapping
from math import prod
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.emit.nki import launch_advice, update_notice
from npu.compiler.report.phases import LiveValue, PhaseEvent, phased_timeline
from npu.compiler.report.timeline import ACTIVATION, INPUT, WEIGHT, Event, Roofs, Timeline
from npu.dialects import facts, nki
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, input_names
from npu.dialects.nki.instruction import TENSOR
from npu.dialects.nki.kernel import kernel_op
from npu.dialects.nki.program import KernelBuffer, Stage, hbm_bytes, weighted_issues
from npu.dialects.nki.tiles import SBUF
from npu.dialects.sizes import format_seconds
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import BF16, DTYPE_NAMES, F32, Spec
from npu.passes.analysis.rates import GIGA
from npu.passes.nki.latency import phase_of

_MOST_REWRITES = 6
_BETWEEN_NESTS = "nothing stays on the chip between loop nests"
_TRAFFIC = "ddr_read_bytes", "ddr_write_bytes", "fill_bytes", "spill_bytes", "copied_bytes", "intercore_bytes"


def figures(module: ModuleOp) -> dict[str, Any]:
    search, candidates = facts.recall(module, "search"), facts.recall(module, "candidates")
    if not (search and candidates):
        raise NpuError("this IR has no selected kernel, so it has no report; compile it with nki-pipeline")
    chip, kernel, winner = target_of(module, TrainiumChip), kernel_op(entry(module)).kernel, candidates[0]
    between = [x for x in kernel.tensors if x.name not in kernel.results]
    moved = [_traffic(stage, {x.name for x in between}) for stage in kernel.stages]
    inputs = zip(kernel.arguments, input_names(entry(module)), strict=False)
    updated = [name for argument, name in inputs if argument.name in kernel.results and argument.name in kernel.updated]
    return {
        **{key: sum(each[key] for each in moved) for key in _TRAFFIC},
        "peak_bytes": max((stage.sbuf_bytes for stage in kernel.stages), default=0) * chip.partitions,
        "spill_fill_buffer_bytes": sum(prod(x.shape) * x.dtype.itemsize for x in between),
        "compulsory_bytes": search["compulsory_bytes"],
        "macs": search["macs"],
        "recomputed_macs": max(0, sum(map(stage_macs, kernel.stages)) - search["macs"]),
        "lower_bound_s": max(search["bounds_s"].values()),
        "instructions": winner["instructions"],
        "stages": len(kernel.stages),
        **({"launch": {"cores": kernel.cores, "advice": launch_advice(kernel.cores)}} if chip.cores > 1 else {}),
        **({"updated_in_place": updated} if updated else {}),
        "search": search | {"moves": facts.recall(module, "moves", {})},
        "candidates": candidates,
    }


def timeline(module: ModuleOp) -> Timeline | None:
    if facts.recall(module, "candidates") is None:
        return None
    chip, kernel = target_of(module, TrainiumChip), kernel_op(entry(module)).kernel
    between = {x.name: x for x in kernel.tensors if x.name not in kernel.results}
    inputs = dict(zip((x.name for x in kernel.arguments), input_names(entry(module)), strict=False))
    arguments = {x.name: inputs.get(x.name) for x in kernel.arguments}
    names, steps = dict(enumerate(facts.recall(module, "nests", []))), []
    for number, stage in enumerate(kernel.stages):
        read, written = hbm_bytes(stage)
        writes: dict[Hashable, LiveValue] = {(number, name): held for name, held in _tiles(stage, chip, arguments)}
        writes |= {
            name: LiveValue(_described(between[name]), size, None, cause=_BETWEEN_NESTS)
            for name, size in written.items()
            if name in between
        }
        node = names.get(number) or f"loop nest {number + 1}"
        event = Event("loop nest", "loop nests", node, False, stage_macs(stage), read.total() + written.total())
        steps.append(PhaseEvent(event, phase_of(stage, chip), writes, list(read)))
    peak = kernel.cores * chip.partitions**2 / chip.cycle_ns(TENSOR) * GIGA
    peaks = {DTYPE_NAMES[dtype]: peak / nki.NcMatmul.passes(dtype) for dtype in (BF16, F32)}
    roofs = Roofs(kernel.cores * chip.hbm_bytes_per_ns * GIGA, peaks)
    return phased_timeline(steps, chip.capacity_bytes, roofs)


def _tiles(stage: Stage, chip: TrainiumChip, arguments: Mapping[str, str | None]) -> Iterator[tuple[str, LiveValue]]:
    """Stacked in their order, since it is the vendor's compiler that gives them addresses.

    `arguments` has the model's name for each of the kernel's inputs, and None for each of its weights.
    """
    ports = zip(stage.tensors, stage.sources, strict=True)
    given = {port.name: arguments[source] for port, source in ports if source in arguments}
    loaded = {
        issue.dst.buffer.name: given[view.buffer.name]
        for issue, _, _ in weighted_issues(stage)
        for view in issue.reads
        if view.buffer.name in given
    }
    address = 0
    for tile in (x for x in stage.tiles if x.memory == SBUF):
        size = tile.partition_bytes * chip.partitions
        name = loaded.get(tile.name)
        role = ACTIVATION if tile.name not in loaded else WEIGHT if name is None else INPUT
        yield tile.name, LiveValue(_described(tile), size, address, role, name)
        address += size


def _described(buffer: KernelBuffer) -> str:
    return str(Spec(buffer.shape, buffer.dtype))


def _traffic(stage: Stage, between: set[str]) -> dict[str, int]:
    read, written = hbm_bytes(stage)
    filled, spilled = (sum(size for name, size in totals.items() if name in between) for totals in (read, written))
    copied = sum(
        count * issue.dst.extent(values).nbytes
        for issue, values, count in weighted_issues(stage)
        if isinstance(issue.instruction, nki.TensorCopy) or issue.instruction == nki.Activation("copy")
    )
    return dict(zip(_TRAFFIC, (read.total(), written.total(), filled, spilled, copied, 0), strict=True))


def stage_macs(stage: Stage) -> int:
    return sum(
        count * issue.reads[0].extent(values).partitions * tile.partitions * tile.free
        for issue, values, count in weighted_issues(stage)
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
        ("engines", ", ".join(f"{name} {format_seconds(time)}" for name, time in report["busy_s"].items())),
        (
            "bound",
            f"{format_seconds(report['lower_bound_s'])} for these variants; this one is at {ratio:.2f} times that",
        ),
    ]
    if "launch" in report:
        lines.append(("launch", report["launch"]["advice"]))
    if "updated_in_place" in report:
        lines.append(("changes", update_notice(report["updated_in_place"])))
    if "measured_s" in winner:
        lines.append(("device", f"{format_seconds(winner['measured_s'])} measured, which chose this candidate"))
    return lines + ([("check", report["check"])] if "check" in report else [])
