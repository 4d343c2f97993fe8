"""Compares a compiled NumPy function with the function itself, in float64, on random inputs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import numpy as np
from xdsl.dialects.func import FuncOp

from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.program import Program
from npu.dialects import nn
from npu.dialects.errors import OUR_FAULT, NpuError
from npu.dialects.ir import entry, input_names
from npu.dialects.tensors import BF16, F32, F64, FP8, Array, DType, Shape, is_float, is_integer, spec_of, wide

LEAST_DECIBELS = {"float32": 80, "bfloat16": 35, "float16": 35} | {dtype.name: 18 for dtype in FP8}
_DRAWS_OF_VALUES = 1 << 16
UNCHECKED = "not compared with float64"


def decibels(got: Array, expected: Array) -> float:
    """Signal to error."""
    error = np.linalg.norm((got.astype(F64) - expected).ravel())
    with np.errstate(divide="ignore"):
        return float("inf") if error == 0 else float(20 * np.log10(np.linalg.norm(expected.ravel()) / error))


def random_inputs(program: Program, positive: bool = False, below: int = 2) -> dict[str, Array]:
    """Integers lie in `range(below)`."""
    function, random = entry(program.module), np.random.default_rng(0)

    def drawn(shape: Shape, dtype: DType) -> Array:
        if not is_float(dtype):
            return np.asarray(
                random.integers(min(below, np.iinfo(dtype).max) if is_integer(dtype) else 2, size=shape), dtype
            )
        x = random.standard_normal(shape, F32)
        return np.asarray(np.abs(x) + 0.5 if positive else x, dtype)

    specs = map(spec_of, function.function_type.inputs)
    return {name: drawn(*spec) for name, spec in zip(input_names(function), specs, strict=True)}


def _without_ties(x: Array) -> Array:
    """NumPy leaves the order of equal elements open, and narrow floats are often equal."""
    if wide(x.dtype) == x.dtype or not x.ndim:
        return x
    random = np.random.default_rng(0)
    values = np.unique(random.standard_normal(_DRAWS_OF_VALUES).astype(x.dtype).astype(F32))
    if len(values) < x.shape[-1]:
        return x
    rows = [random.choice(values, x.shape[-1], replace=False) for _ in range(x.size // x.shape[-1])]
    return np.array(rows, x.dtype).reshape(x.shape)


def trial(program: Program, kernel: NumpyKernel) -> tuple[dict[str, Array], list[Array]] | None:
    """Inputs on which the function is finite, and its results.

    Floats are normal, or else positive. Integers range over the longest axis for which they are valid indices.
    """
    specs = list(map(spec_of, entry(program.module).function_type.inputs))
    sizes = {size for spec in specs for size in spec.shape} if any(is_integer(spec.dtype) for spec in specs) else ()
    for below, positive in product(sorted({*sizes, 1}, reverse=True), (False, True)):
        inputs = random_inputs(program, positive, below)
        if any(isinstance(nn.operator_of(op), nn.TopK) for op in _traced(kernel, inputs).walk()) and not positive:
            inputs = {name: _without_ties(x) for name, x in inputs.items()}
        try:
            expected = kernel.reference(inputs)
        except NpuError:
            if below == 1:
                raise
            continue
        if all(np.isfinite(x).all() for x in expected):
            return inputs, expected
    return None


def _traced(kernel: NumpyKernel, inputs: Mapping[str, Array]) -> FuncOp:
    return entry(kernel.trace({name: array.shape for name, array in inputs.items()}))


def least_decibels(program: Program) -> int:
    """What the narrowest float allows, among the results and the inputs. An input of 8 bits is read exactly."""
    signature = entry(program.module).function_type
    given, made = (
        [x.dtype for x in map(spec_of, side) if is_float(x.dtype)] for side in (signature.inputs, signature.outputs)
    )
    names = [(BF16 if x in FP8 else x).name for x in given] + [x.name for x in made]
    return min((LEAST_DECIBELS.get(name, LEAST_DECIBELS[F32.name]) for name in names), default=LEAST_DECIBELS[F32.name])


def check_kernel(program: Program, kernel: NumpyKernel) -> str:
    """The outcome in words."""
    if (found_trial := trial(program, kernel)) is None:
        return f"{UNCHECKED}, since the function is not finite on random inputs"
    inputs, expected = found_trial
    scores, least = _scores(program.run(inputs).values(), expected), least_decibels(program)
    worst = scores.min()
    if not worst >= least:
        found = f"the kernel agrees with float64 to {worst:.0f} dB on random inputs, short of {least}"
        raise NpuError(f"{found}; {_cause(kernel, inputs, expected, ~(scores >= least), least)}", kernel.path)
    agreement = "exactly" if np.isinf(worst) else f"to {worst:.0f} dB"
    return f"the emitted source agrees with float64 {agreement} in the simulator"


def _scores(results: Iterable[Array], expected: Sequence[Array]) -> Array:
    return np.array([decibels(*pair) for pair in zip(results, expected, strict=True)])


def _cause(
    kernel: NumpyKernel, inputs: Mapping[str, Array], expected: Sequence[Array], failed: Array, least: int
) -> str:
    """The function is to blame only if each output that failed also fails without the compiler."""
    witnesses = {"NumPy in float32": kernel.reference(inputs, F32)}
    if narrow := sorted({x.dtype.name for x in inputs.values() if wide(x.dtype) != x.dtype}):
        function = _traced(kernel, inputs)
        arguments = [inputs[name] for name in input_names(function)]
        witnesses[f"the function in {' and '.join(narrow)}"] = nn.run_block(function.body.block, arguments)
    for witness, results in witnesses.items():
        scores = _scores(results, expected)[failed]
        if not (scores >= least).any():
            return f"{witness} reaches only {scores.min():.0f} dB too, so it is that sensitive; add --no-check"
    return f"NumPy in float32 passes, so {OUR_FAULT}"
