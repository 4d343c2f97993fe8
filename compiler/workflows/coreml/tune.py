"""The steps: open or export the package, run the sample, rewrite each function, check the values, and write."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np

from npu.compiler.emit.coreml import export_package
from npu.compiler.frontends.binding import Bindings
from npu.compiler.frontends.coreml.evaluation import values
from npu.compiler.frontends.coreml.graph import FunctionReader
from npu.compiler.frontends.inputs import converted, ignored
from npu.compiler.frontends.models import Model, import_model, is_package
from npu.compiler.frontends.onnx.inputs import input_specs, known_shapes
from npu.compiler.mil.editor import Editor
from npu.compiler.mil.package import MANIFEST, Package, read_package
from npu.compiler.mil.schema import name_of, protos
from npu.compiler.storage.arrays import Arrays, as_arrays
from npu.compiler.storage.files import Contents, require_distinct, require_writable, write_together
from npu.compiler.workflows.coreml.limits import cut_to_limits
from npu.compiler.workflows.coreml.overflow import rescale_norm, rescale_sum
from npu.compiler.workflows.coreml.placement import leaving_ops
from npu.compiler.workflows.coreml.products import product_of
from npu.compiler.workflows.coreml.report import CoreMlTuning
from npu.compiler.workflows.coreml.stalls import split_transfer
from npu.compiler.workflows.coreml.tuner import Tuner
from npu.dialects import facts, nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, output_names
from npu.dialects.nn.sample import sample_of
from npu.dialects.target import NeuralEngine
from npu.dialects.tensors import F64, Array, Spec, is_float
from npu.passes.graph.precision.ranges import F16_MAX, peak
from npu.passes.pipeline import parse_pipeline, run_pipeline

_BEFORE_EXPORT = "canonicalize,raise-composites,cancel-transposes,canonicalize,cse-checksum"
_MOST_CUTS = 5
"""One for each axis of a product."""
_MOST_ERROR = 0.02


@dataclass
class _Opened:
    """`sample` and `expected`, the original's outputs for it, go by the package's names."""

    package: Package
    sample: dict[str, Array] | None = None
    expected: dict[str, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def tune_for_core_ml(
    model: Model,
    output: str | os.PathLike[str],
    chip: NeuralEngine,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
    inputs: Arrays | None,
    bind: Bindings | None,
    progress: Callable[[str, int, int], object],
) -> CoreMlTuning:
    """Writes `output`, a script that times it, and the untuned package if `model` is not one and anything changed."""
    protos()
    tuned, source = Path(output), Path(model) if isinstance(model, str | os.PathLike) else None
    _require_package_path(tuned, source)
    untuned, script = tuned.with_suffix(".untuned.mlpackage"), tuned.with_suffix(".time.py")
    require_writable(script)
    require_distinct(script, [source])
    progress("import", 0, 3)
    try:
        if is_package(model):
            if shapes or dims or bind:
                raise NpuError("a package keeps its inputs as they are; leave out --shape, --dim and --bind")
            opened, plain = _open(Path(model), inputs), None
        else:
            _require_package_path(untuned, source)
            opened = _export(model, shapes, dims, inputs, bind)
            plain = opened.package.files()
        progress("tune", 1, 3)
        result = _tune(opened, chip)
        progress("write", 2, 3)
        written: dict[Path, Contents | Mapping[str, Contents]] = {tuned: opened.package.files()}
        if plain and result.report["rewrites"]:
            written[untuned] = plain
        before = untuned if untuned in written else None if plain else source
        write_together({**written, script: _timing_script(before, tuned)})
    except NpuError as error:
        error.place = error.place or (str(source) if source else None)
        raise
    result.report["files"] = [str(path) for path in (*written, script)]
    return result


def _require_package_path(path: Path, source: Path | None) -> None:
    """A package replaces a whole folder, so only another package may be in its place."""
    if path.suffix.lower() != ".mlpackage":
        raise NpuError("the Neural Engine takes a Core ML model; give an output that ends in .mlpackage", str(path))
    require_distinct(path, [source, *(source.resolve().parents if source else ())])
    require_writable(path, is_folder=True)
    if path.is_dir() and any(path.iterdir()) and not (path / MANIFEST).is_file():
        raise NpuError("cannot write here: the folder holds other files than a package's; choose another", str(path))


def _open(path: Path, inputs: Arrays | None) -> _Opened:
    package = read_package(path)
    if inputs is None:
        return _Opened(package)
    # State that the sample leaves out starts at 0, as in Core ML.
    reader, arrays = FunctionReader(package, package.main), dict(as_arrays(inputs))
    graph = reader.graph()
    at_rest = {x.name: np.zeros([int(n or 1) for n in x.shape or ()]) for x in graph.inputs if x.name in reader.states}
    arrays = at_rest | arrays
    if missing := [port.name for port in graph.inputs if port.name not in arrays]:
        raise NpuError(f"no array was given for {missing[0]!r}; name each array after the model's input")
    specs = input_specs(graph, known_shapes(graph, {}, {}, arrays), {})
    sample = {name: converted(name, arrays[name], spec) for name, spec in specs.items()}
    return _Opened(package, sample, notes=ignored(name for name in arrays if name not in specs))


def _export(
    model: Model,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
    inputs: Arrays | None,
    bind: Bindings | None,
) -> _Opened:
    module = import_model(model, shapes, dims, inputs, bind, keep_qdq=True).module
    function = entry(module)
    sample = sample_of(function)
    expected = None if sample is None else nn.run_block(function.body.block, sample)
    run_pipeline(module, parse_pipeline(_BEFORE_EXPORT))
    package, ins, outs, warnings = export_package(module)
    opened = _Opened(package, notes=facts.recall(module, "notes", []), warnings=warnings)
    if renamed := [(name, x.name) for ports in (ins, outs) for name, x in ports.items() if name != x.name]:
        listed = ", ".join(f"{old!r} is now {new!r}" for old, new in renamed)
        opened.notes.append(f"Core ML allows only distinct identifiers as the names of ports, so {listed}")
    if sample is not None and expected is not None:
        opened.sample = {
            port.name: converted(name, np.atleast_1d(x), Spec(x.shape, port.element.dtype))
            for (name, port), x in zip(ins.items(), sample, strict=True)
        }
        opened.expected = {outs[name].name: x for name, x in zip(output_names(function), expected, strict=True)}
    return opened


def _tune(opened: _Opened, chip: NeuralEngine) -> CoreMlTuning:
    package, peaks = opened.package, _observe(opened)
    result = CoreMlTuning.empty(chip, opened.notes, opened.warnings)
    for name in sorted(package.model.mlProgram.functions):
        tuner = Tuner(editor := Editor(package, name), chip, peaks if name == package.main else {})
        stalled = _stalling(tuner)
        for rule in (rescale_norm, rescale_sum):
            editor.rewrite(partial(rule, tuner))
        for _ in range(_MOST_CUTS):
            if not editor.rewrite(partial(cut_to_limits, tuner)):
                break
        editor.rewrite(partial(split_transfer, tuner))
        result.add(tuner.rewrites, stalled, _stalling(tuner), list(leaving_ops(editor)))
    result.report["error"] = _error(opened)
    return result


def _stalling(tuner: Tuner) -> list[str]:
    products = (product_of(tuner.editor, op) for op in tuner.editor.block.operations)
    return [name_of(product.op) for product in products if product and product.transfer.stalls(tuner.chip)]


def _observe(opened: _Opened) -> dict[str, float]:
    """The peak of each value, from a run in fp32. A package's own outputs in that run are the ones to expect."""
    if opened.sample is None:
        opened.notes.append("overflow was judged from the weights alone, and no value checked; give --inputs a sample")
        return {}
    package, peaks = opened.package, {}
    outputs = FunctionReader(package, package.main).graph().outputs
    for name, array in values(package, opened.sample, in_fp32=True):
        if is_float(array.dtype) and array.size:
            peaks[name] = peak(array)
        if name in outputs:
            opened.expected.setdefault(name, array)
    if missing := [name for name in outputs if name not in opened.expected]:
        opened.notes.append(
            f"the sample could not be run as far as {missing[0]!r}; `npu import` says which ops stop it"
        )
    return peaks


def _error(opened: _Opened) -> float | None:
    """Of the worst output, with each op of the tuned model rounded to its own type."""
    errors, overflowed = {}, None
    for name, array in values(opened.package, opened.sample) if opened.sample and opened.expected else ():
        if overflowed is None and array.dtype == np.float16 and not (array < np.inf).all():
            overflowed = name
        if name in opened.expected:
            right, given = opened.expected[name].astype(F64).ravel(), array.astype(F64).ravel()
            counted = np.isfinite(right)
            size = np.linalg.norm(right[counted]) or 1.0
            errors[name] = float(np.nan_to_num(np.linalg.norm(given[counted] - right[counted]) / size, nan=1, posinf=1))
    if not errors:
        return None
    if errors[worst := max(errors, key=errors.__getitem__)] > _MOST_ERROR:
        cause = (
            f"{overflowed!r} passes {F16_MAX:.0f} in fp16; rescale it in the model"
            if overflowed
            else "Core ML computes in fp16"
        )
        opened.warnings.append(f"output {worst!r} is off by {errors[worst]:.1%} on the sample: {cause}")
    return errors[worst]


def _timing_script(before: Path | None, after: Path) -> str:
    paths = {"before": before, "after": after}
    models = {label: os.path.relpath(path.resolve(), after.parent.resolve()) for label, path in paths.items() if path}
    source = (files(__package__) / "timing_script.py").read_text()
    return source.replace("MODELS: dict[str, str] = {}", f"MODELS = {models!a}")
