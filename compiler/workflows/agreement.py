"""Runs a finished program against its model on the sample, and says what causes a difference."""

from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
from xdsl.dialects.func import FuncOp, ReturnOp

from npu.compiler.backends import BACKENDS
from npu.compiler.frontends.models import Imported
from npu.compiler.program import Program
from npu.dialects import nn
from npu.dialects.errors import OUR_FAULT, NpuError
from npu.dialects.ir import entry, input_names, output_names, place_of
from npu.dialects.nn.sample import sample_of
from npu.dialects.tensors import F64, Array, is_float
from npu.passes.graph.precision.accuracy import MAX_ERROR, is_measurable, relative_error
from npu.passes.graph.precision.noise import Arithmetic, NoisyRun
from npu.passes.graph.precision.warnings import unmeasured

_FP32_ERROR = 1e-4
"""What needs no explanation where no type was changed: 80 dB."""
_TRIALS, _GAIN, _MARGIN = 4, 4.0, 2.0
"""A difference is explained if it is within the margin of one that errors of `_GAIN` times their size give in a trial.

Larger errors, unlike a larger margin, also tip the comparisons that are close.
"""


def measure_error(program: Program, model: Imported) -> None:
    """Put the error of the worst output in the report, with a warning if it is large."""
    function, report = entry(model.module), program.report
    sample = sample_of(function)
    if sample is None or not all(isinstance(op, nn.ComputeOp | nn.ConstantOp | ReturnOp) for op in function.body.ops):
        return  # IR that came in already lowered has no graph to compare with.
    try:
        comparison = _Comparison(function, sample)
        report["warnings"] += unmeasured(function, comparison.expected)
        if not is_measurable(sample, comparison.expected):
            return
        actual = program.run(dict(zip(input_names(function), sample, strict=True)))
    except NpuError as error:
        where = f" at {error.place}" if error.place else ""
        report["warnings"].append(f"the program was not checked, as the sample stops it{where}: {error.message}")
        return
    results = [actual[name] for name in output_names(function)]
    errors = [float(f"{relative_error(*pair):.2g}") for pair in zip(results, comparison.expected, strict=True)]
    report["precision_error"] = max(errors)
    limit = MAX_ERROR if report["precision_changes"] else _FP32_ERROR
    if max(errors) > limit:
        _explain(program, comparison, results, {i: error for i, error in enumerate(errors) if error > limit})


class _Comparison:
    """The model's own outputs, and how far noise moves them."""

    def __init__(self, function: FuncOp, sample: Sequence[Array]) -> None:
        self.function, self.sample = function, sample
        self.sizes: dict[object, float] = {}
        """The RMS of each elementwise result."""
        self.is_finite = all(map(_is_ordinary, sample))
        self.expected = nn.run_block(function.body.block, sample, self._observe)

    def _observe(self, op: nn.ComputeOp, result: Array) -> None:
        self.is_finite &= _is_ordinary(result)
        if op.operator.kind is nn.Kind.MAP:
            self.sizes[op] = _distance(np.zeros_like(result), result) / result.size**0.5

    def distances(self, results: Sequence[Array]) -> Array:
        return np.array([_distance(*pair) for pair in zip(results, self.expected, strict=True)])

    def noise(self, arithmetic: Arithmetic, gain: float = 1.0, seed: int = 0) -> Array:
        try:
            return self.distances(NoisyRun(arithmetic, gain, seed)(self.function, self.sample))
        except NpuError:  # The noise took an index out of range.
            return np.full(len(self.expected), np.inf)


def _is_ordinary(array: Array) -> bool:
    """Minus infinity is how masks are written, and every chip follows it."""
    with np.errstate(invalid="ignore"):
        return not is_float(array.dtype) or bool((array < np.inf).all())


def _distance(actual: Array, expected: Array) -> float:
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        distance = float(np.linalg.norm(actual[finite].astype(F64) - expected[finite].astype(F64)))
    return np.inf if np.isnan(distance) else distance


def _explain(program: Program, comparison: _Comparison, results: Sequence[Array], errors: dict[int, float]) -> None:
    report, names = program.report, output_names(comparison.function)
    chip = report["target"]
    arithmetic = resolve_name(BACKENDS[report["family"]].arithmetic or "")(comparison.function, program.module)

    def gives(index: int) -> str:
        return f"gives output {names[index]!r} an error of {errors[index]:g} on the sample"

    distances, unexplained = comparison.distances(results), list(errors) if comparison.is_finite else []
    for seed in range(_TRIALS):
        if unexplained:
            noise = comparison.noise(arithmetic, _GAIN, seed)
            unexplained = [index for index in unexplained if distances[index] > _MARGIN * noise[index]]
    worst = max(unexplained or errors, key=errors.__getitem__)
    if unexplained:
        report["warnings"].insert(0, f"the program {gives(worst)}, which precision cannot explain: {OUR_FAULT}")
    elif errors[worst] > MAX_ERROR:
        cause, advice = _cause(comparison, arithmetic, worst, {change["to"] for change in report["precision_changes"]})
        report["warnings"].append(f"{cause} on {chip} {gives(worst)}; {advice}")


def _cause(comparison: _Comparison, arithmetic: Arithmetic, output: int, types: set[str]) -> tuple[str, str]:
    """Of an error that is no fault, and what to do about it."""
    if not comparison.is_finite:
        return (
            "computing with infinity or NaN",
            "the model makes or is given such values, which the chip treats otherwise",
        )
    if tables := arithmetic.tables:
        rounding = comparison.noise(replace(arithmetic, tables={}))[output]
        if comparison.noise(arithmetic)[output] > _MARGIN * rounding:
            coarsest = min(tables, key=lambda op: comparison.sizes[op] / (tables[op].size or 1))
            advice = "a table's error does not shrink with its result, so small results lose most"
            return f"the activation table for {place_of(coarsest)}", advice
    if not types:
        return "rounding", "the model is that sensitive in its own types"
    advice = "compile for sm8650 with the same sample to find the node where 16 bits lose most"
    return f"computing in {' and '.join(sorted(types))}", advice
