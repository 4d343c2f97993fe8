"""Equivalence checking: whether one expression may replace another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from npu.dialects.nn.graph import walk
from npu.dialects.tensors import F32, F64, Array, Shape
from npu.passes.solvers.proof.prover import prove, suspect_values
from npu.passes.superopt.expressions import Expr, describe, evaluate
from npu.passes.superopt.patterns import generalize
from npu.passes.superopt.semantics import formula


class Outcome(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"
    UNSAFE = "unsafe in floats"
    """Equal over the reals, but it overflows or cancels where the original does not."""


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str = ""


VERDICTS: dict[str, Verdict] = {}
"""Every verdict so far, by the text of its pattern. Sizes are no part of that, so each is reached only once."""

_TOLERANCE = 1e-6
_MAGNITUDES = (1.0, 100.0, 1e12, 1e-12)
_OFFSET = 1e4
_EXTREME = 1e15
_MOST_OFFSET_INPUTS = 4
_ERROR_GROWTH, _HARMLESS_ERROR = 16, 1e-4


def check_rewrite(old: Expr, new: Expr, inputs: Sequence[Expr] = ()) -> Verdict:
    """Whether `new` equals `old` for any sizes and any values of `inputs`, and is as well behaved in floats."""
    if old.shape != new.shape:
        return Verdict(Outcome.REFUTED, f"the shape is {list(new.shape)}, not {list(old.shape)}")
    pattern = generalize((old, new), inputs)
    key = describe(pattern.results)
    if key not in VERDICTS:
        with np.errstate(all="ignore"):
            VERDICTS[key] = _decide(*pattern.results)
    # A pattern forgets its constants, but one near an end of fp32's range may be there to prevent an overflow.
    extreme = {x: meant.value for x, meant in pattern.meanings.items() if meant.value and _is_extreme(meant.value)}
    if extreme and VERDICTS[key].outcome is Outcome.PROVED:
        with np.errstate(all="ignore"):
            before, after = pattern.results
            if reason := _float_hazard(before, after, _stresses_with(extreme, list(pattern.meanings))):
                return Verdict(Outcome.UNSAFE, reason)
    return VERDICTS[key]


def _is_extreme(constant: float) -> bool:
    return not 1 / _EXTREME < constant < _EXTREME


def holds(old: Expr, new: Expr, inputs: Sequence[Expr] = ()) -> bool:
    return check_rewrite(old, new, inputs).outcome is Outcome.PROVED


def _decide(old: Expr, new: Expr) -> Verdict:
    inputs = [node for node in walk((old, new)) if node.index is not None]
    for magnitude in (1.0, 4.0):
        if reason := _difference(old, new, sample(inputs, magnitude)):
            return Verdict(Outcome.REFUTED, reason)
    if prove(formula(old), formula(new)):
        reason = _float_hazard(old, new, _stresses(inputs))
        return Verdict(Outcome.UNSAFE, reason) if reason else Verdict(Outcome.PROVED)
    if values := suspect_values(formula(old), formula(new)):
        arrays = {node: np.full(node.shape, values.get(f"x{node.index}", 1.0)) for node in inputs}
        if reason := _difference(old, new, arrays):
            return Verdict(Outcome.REFUTED, reason)
    return Verdict(Outcome.UNKNOWN, "neither a proof nor a counterexample was found")


def sample(inputs: Sequence[Expr], magnitude: float = 1.0) -> dict[Expr, Array]:
    arrays = _unit_sample(tuple(node.shape for node in inputs))
    return {node: x if node.is_scalar else magnitude * x for node, x in zip(inputs, arrays, strict=True)}


@lru_cache(maxsize=1 << 10)
def _unit_sample(shapes: tuple[Shape, ...]) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.normal(size=shape) if shape else np.array(random.uniform(0.5, 2)) for shape in shapes]


def _difference(old: Expr, new: Expr, arrays: Mapping[Expr, Array]) -> str:
    """A counterexample in words, if these inputs are one."""
    expected, got = evaluate(old, arrays), evaluate(new, arrays)
    wrong = np.isfinite(expected) & ~np.isclose(got, expected, _TOLERANCE, _TOLERANCE * _largest(expected))
    if not wrong.any():
        return ""
    given = ", ".join(f"x{node.index} = {_brief(array)}" for node, array in arrays.items())
    return f"NumPy gives {got[wrong][0]:.4g} instead of {expected[wrong][0]:.4g} for {given}"


def _brief(array: Array) -> str:
    uniform = (array == array.flat[0]).all()
    return f"{array.flat[0]:.4g}" if uniform else f"[{array.flat[0]:.3g}, {array.flat[1]:.3g}, ...]"


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _stresses(inputs: Sequence[Expr]) -> Iterator[tuple[str, dict[Expr, Array]]]:
    for magnitude in _MAGNITUDES:
        yield f"inputs near {magnitude:g}", sample(inputs, magnitude)
    tensors = [node for node in inputs if not node.is_scalar][:_MOST_OFFSET_INPUTS]
    for offsets in product((_OFFSET, -_OFFSET), repeat=len(tensors)):
        arrays = sample(inputs)
        yield (
            f"inputs with a mean of {_OFFSET:g}",
            arrays | {x: arrays[x] + d for x, d in zip(tensors, offsets, strict=True)},
        )


def _stresses_with(constants: Mapping[Expr, float], inputs: Sequence[Expr]) -> Iterator[tuple[str, dict[Expr, Array]]]:
    fixed = {symbol: np.array(value) for symbol, value in constants.items()}
    for magnitude in (*_MAGNITUDES, *(1 / value for value in constants.values())):
        yield f"inputs near {magnitude:g}", sample(inputs, magnitude) | fixed


def _float_hazard(old: Expr, new: Expr, stresses: Iterable[tuple[str, dict[Expr, Array]]]) -> str:
    """Compare both in fp32 with the original in fp64, on inputs that provoke overflow and cancellation."""
    for name, arrays in stresses:
        narrow = {node: np.asarray(array, F32) for node, array in arrays.items()}
        exact = evaluate(old, {node: array.astype(F64) for node, array in narrow.items()})
        before, after = evaluate(old, narrow), evaluate(new, narrow)
        usable = np.isfinite(exact) & np.isfinite(before)
        if not np.isfinite(after[usable]).all():
            return f"it overflows on {name}"
        old_error, new_error = (_largest((x - exact)[usable]) for x in (before, after))
        if new_error > _ERROR_GROWTH * old_error + _HARMLESS_ERROR * _largest(exact) + np.finfo(F32).tiny:
            return f"it cancels on {name}, with an error of {new_error:.2g} instead of {old_error:.2g}"
    return ""
