"""Compiling is importing a model and running a named pipeline on it, from the very text that the report gives."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from npu.compiler.backends import BACKENDS
from npu.compiler.frontends.binding import Bindings
from npu.compiler.frontends.models import Imported, Model, import_model
from npu.compiler.pipelines import PIPELINES, Caches, Objective, Pipeline, Precision
from npu.compiler.program import Program
from npu.compiler.report import Report
from npu.compiler.storage.arrays import Arrays
from npu.compiler.workflows import advice
from npu.compiler.workflows.agreement import measure_error
from npu.compiler.workflows.quantization_error import is_quantized, measure_quantization, read_original
from npu.dialects.errors import NpuError
from npu.dialects.sizes import parse_size
from npu.dialects.target import Target, load_target
from npu.passes.options import format_options, options_of
from npu.passes.pipeline import parse_pipeline, paused_gc, run_pipeline

Progress: TypeAlias = Callable[[str, int, int], object]
"""Is told the name of the stage that starts, how many are done, and how many there are."""


def compile(
    model: Model,
    target: str | os.PathLike[str],
    *,
    vtcm: int | str | None = None,
    precision: Precision | None = None,
    effort: int | None = None,
    max_error: float | None = None,
    max_recompute: float | None = None,
    objective: Objective | None = None,
    advise: bool = False,
    split_kernels: bool | None = None,
    attested_only: bool | None = None,
    payload_offset: int | None = None,
    caches: Caches | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | Sequence[Arrays] | None = None,
    keep_wide: Collection[str] = (),
    original: "Model | None" = None,
    bind: Bindings | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Program:
    """Compile a model for a chip. Raises `NpuError` if the model or an option is rejected.

    An option that is None has the default of the chip's pipeline.

    Args:
        model: The path of an `.onnx` or `.mlir` file or of an `.mlpackage`, a NumPy function as "file.py:FUNCTION",
            or a `ModelProto`.
        target: A chip's name, or the path of a TOML file that describes one.
        vtcm: The on-chip budget, in bytes or as in "2MiB". The default is all that the chip has.
        precision: "native" gives float work the chip's matrix type, "keep" changes no type, and "relaxed" lowers
            only the tensors that save traffic, or with the objective "latency" all that `max_error` allows.
        effort: 0 uses heuristics only, and 2 searches longest.
        max_error: The relative RMS error on the sample that "relaxed" stays within, and "native" warns above.
        max_recompute: The share of the multiply-accumulates that may be recomputed to save traffic.
        objective: "bytes" plans for the least traffic. "latency" makes several plans and keeps the fastest.
        advise: Compile again with other options, and put what would help in the report.
        split_kernels: For the Neural Engine: False leaves out `split-kernel-dma`, to show what it gains.
        attested_only: For the Neural Engine: refuse any task that rests on a guess about the hardware.
        payload_offset: For the Neural Engine: where the tasks start in `model.ane`, 0x800 or 0x1000.
        caches: KV caches are written "in-place", or "copied" whole, on Trainium and the Neural Engine. The latter can
            also make them "growing".
        shapes: The shapes of inputs, by name.
        dims: The values of symbolic sizes, by name.
        inputs: A sample, several, or a folder of them. They fix shapes, and show overflow and precision loss.
        keep_wide: The names of nodes that keep their float types.
        original: The float model that a quantized `model` was made from, to measure errors against.
        bind: Values that make inputs constants, by name: an array, or one number for all its elements.
        progress: Called as each stage starts.
    """
    # The chip is checked first so that a misspelt name does not wait for a large model to be read.
    chip = load_target(os.fspath(target))
    budget = (chip if vtcm is None else chip.with_budget(parse_size(vtcm))).capacity_bytes
    tuning = {"precision": precision, "effort": effort, "max_error": max_error, "max_recompute": max_recompute}
    wide = (keep_wide,) if isinstance(keep_wide, str) else tuple(keep_wide) or None
    given = {"target": os.fspath(target), "vtcm": budget, "objective": objective, "keep_wide": wide, **tuning}
    given |= {"split_kernels": split_kernels, "attested_only": attested_only, "payload_offset": payload_offset}
    given |= {"caches": caches}
    read = partial(import_model, model, shapes, dims, inputs, bind)
    options = _options(chip, given)
    exact = None if original is None else read_original(original, shapes, dims, inputs, bind)
    program = _fastest(read, options, progress)
    if inputs is not None and BACKENDS[chip.family].arithmetic:
        progress("checking", 1, 1)
        measure_error(program, read())
    if inputs is not None and (exact or is_quantized(program.module)):
        progress("measuring layers", 1, 1)
        measure_quantization(program, read(keep_qdq=True), exact, 1 if effort is None else effort)

    def recompile(**changes: object) -> Report:
        changed = _options(chip, {**given, **changes})
        return (program if changed == options else _fastest(read, changed, progress)).report

    if advise:
        program.report["advice"] = advice.advise(program.report, chip, recompile)
    return program


def _fastest(read: Callable[[], Imported], options: Pipeline, progress: Progress) -> Program:
    """The first pipeline wins a tie, and only its failure is the user's to hear of: the others have less memory."""
    first, *others = options.alternatives()
    best = run_options(read, first, progress)
    for alternative in others:
        with suppress(NpuError):
            best = min(
                best, run_options(read, alternative, progress), key=lambda each: each.report["latency_s"]["expected"]
            )
    return best


def run_options(read: Callable[[], Imported], options: Pipeline, progress: Progress) -> Program:
    pipeline = f"builtin.module({options.name}{{{format_options(options)}}})"
    passes = parse_pipeline(pipeline, PIPELINES)
    stages = len(passes) + 1
    done = iter(range(stages))
    progress("import", next(done), stages)
    with paused_gc():
        imported = read()
        with imported.locating_errors():
            run_pipeline(imported.module, passes, before=lambda step: progress(step.name, next(done), stages))
    return Program(imported.module, pipeline, imported.name)


def _options(chip: Target, given: Mapping[str, object]) -> Pipeline:
    """The chip's pipeline, with the options that were given."""
    pipeline = PIPELINES[BACKENDS[chip.family].pipeline]
    known = [option.field for option in options_of(pipeline).values()]
    chosen = {name: value for name, value in given.items() if value is not None}
    for name in chosen:
        if name not in known:
            raise NpuError(f"{name.replace('_', '-')} does not apply to {chip.name}; leave it out")
    configured: Pipeline = pipeline(**chosen)
    return configured
