"""Compares a compiled NumPy function with the function itself, in float64, on random inputs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.program import Program
from npu.dialects import nn
from npu.dialects.errors import OUR_FAULT, NpuError
from npu.dialects.ir import entry, input_names
from npu.dialects.tensors import F32, F64, Array, spec_of

LEAST_DECIBELS = {"float32": 80, "bfloat16": 35, "float16": 35}
UNCHECKED = "not compared with float64"


def decibels(got: Array, expected: Array) -> float:
    """Signal to error."""
    error = np.linalg.norm((got.astype(F64) - expected).ravel())
    with np.errstate(divide="ignore"):
        return float("inf") if error == 0 else float(20 * np.log10(np.linalg.norm(expected.ravel()) / error))


def random_inputs(program: Program, positive: bool = False) -> dict[str, Array]:
    function, random = entry(program.module), np.random.default_rng(0)
    specs = dict(zip(input_names(function), map(spec_of, function.function_type.inputs), strict=True))
    draws = {name: random.standard_normal(spec.shape, F32) for name, spec in specs.items()}
    return {name: np.asarray(np.abs(x) + 0.5 if positive else x, specs[name].dtype) for name, x in draws.items()}


def check_kernel(program: Program, kernel: NumpyKernel) -> str:
    """The outcome in words. Inputs are normal, or positive where the function is not defined for those."""
    for positive in (False, True):
        expected = kernel.reference(inputs := random_inputs(program, positive))
        if all(np.isfinite(x).all() for x in expected):
            break
    else:
        return f"{UNCHECKED}, since the function is not finite on random inputs"
    scores, least = _scores(program.run(inputs).values(), expected), LEAST_DECIBELS[kernel.dtype]
    worst = scores.min()
    if not worst >= least:
        found = f"the kernel agrees with float64 to {worst:.0f} dB on random inputs, short of {least}"
        raise NpuError(f"{found}; {_cause(kernel, inputs, expected, ~(scores >= least))}", kernel.path)
    agreement = "exactly" if np.isinf(worst) else f"to {worst:.0f} dB"
    return f"the emitted source agrees with float64 {agreement} in the simulator"


def _scores(results: Iterable[Array], expected: Sequence[Array]) -> Array:
    return np.array([decibels(*pair) for pair in zip(results, expected, strict=True)])


def _cause(kernel: NumpyKernel, inputs: Mapping[str, Array], expected: Sequence[Array], failed: Array) -> str:
    """The function is to blame only if each output that failed also fails without the compiler."""
    witnesses = {"NumPy in float32": kernel.reference(inputs, F32)}
    if kernel.dtype != F32.name:
        function = entry(kernel.trace({name: array.shape for name, array in inputs.items()}))
        arguments = [inputs[name] for name in input_names(function)]
        witnesses[f"the function in {kernel.dtype}"] = nn.run_block(function.body.block, arguments)
    for witness, results in witnesses.items():
        scores = _scores(results, expected)[failed]
        if not (scores >= LEAST_DECIBELS[kernel.dtype]).any():
            return f"{witness} reaches only {scores.min():.0f} dB too, so it is that sensitive; add --no-check"
    return f"NumPy in float32 passes, so {OUR_FAULT}"
