"""Compares a compiled NumPy function with the function itself, in float64, on random inputs."""

import numpy as np

from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.program import Program
from npu.dialects.errors import NpuError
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
    results = program.run(inputs).values()
    worst = np.min([decibels(*pair) for pair in zip(results, expected, strict=True)])
    least = LEAST_DECIBELS[kernel.dtype]
    if not worst >= least:
        raise NpuError(
            f"the kernel agrees with float64 to {worst:.0f} dB on random inputs, short of {least}; "
            f"if the function is that sensitive in {kernel.dtype}, add --no-check",
            kernel.path,
        )
    agreement = "exactly" if np.isinf(worst) else f"to {worst:.0f} dB"
    return f"the emitted source agrees with float64 {agreement} in the simulator"
