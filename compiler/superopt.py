"""Superoptimizing is compiling a NumPy function for Trainium, checking the winner, and remembering both."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from npu.compiler.compilation import Progress, run_options
from npu.compiler.files import write_whole
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.models import import_model
from npu.compiler.pipelines import NkiPipeline
from npu.compiler.program import REPORT_FILE, Program, load
from npu.compiler.text import print_module
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, input_names
from npu.dialects.target import load_target
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, F64, Array, spec_of

LEAST_DECIBELS = {"float32": 80, "bfloat16": 35, "float16": 35}
_MOST_CHECKED_MACS, _MOST_CHECKED_BYTES = 1 << 38, 1 << 30
"""Beyond these the simulator and float64 take minutes, so the check must be asked for."""
_UNCHECKED = "not compared with float64"


def superoptimize(
    kernel: NumpyKernel,
    target: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]],
    *,
    effort: int = 1,
    times: Mapping[str, float] | None = None,
    check: bool | None = None,
    cache: Path | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Program:
    """The fastest kernel that was found. Raises `NpuError` if the function is rejected, or the check fails.

    Args:
        times: Seconds on a device, by candidate, which override the timing model.
        check: Whether to compare the emitted source with float64. By default it is done unless the kernel is huge.
        cache: A folder for results and proofs, which any number of processes may share.
    """
    chip = load_target(os.fspath(target))
    if not isinstance(chip, TrainiumChip):
        raise NpuError(f"{chip.name} is no Trainium chip; use trn1 or trn2, or `npu compile`")
    measured = "/".join(f"{name}:{seconds!r}" for name, seconds in sorted((times or {}).items()))
    options = NkiPipeline(os.fspath(target), chip.capacity_bytes, effort=effort, times=measured)
    read = partial(import_model, kernel, shapes)
    key = _digest(print_module(read().module, debuginfo=True), repr(options), repr(chip), repr(check))
    store = None if cache is None else cache / _version()
    if store is not None and (program := _recall(store / key)):
        return program
    _load_proofs(store)
    program = run_options(read, options, progress)
    report = program.report
    small = report["macs"] <= _MOST_CHECKED_MACS and report["compulsory_bytes"] <= _MOST_CHECKED_BYTES
    if check or (check is None and small):
        progress("checking", 1, 1)
        report["check"] = _check(program, kernel)
    else:
        report["check"] = _UNCHECKED + (", as it is very large; add --check" if check is None else "")
    if store is not None:
        with suppress(NpuError, OSError):  # A cache that cannot be written only costs time.
            store.mkdir(parents=True, exist_ok=True)
            _save_proofs(store)
            program.save(store / key)
    return program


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


def _check(program: Program, kernel: NumpyKernel) -> str:
    """Inputs are normal, or positive where the function is not defined for those."""
    for positive in (False, True):
        expected = kernel.reference(inputs := random_inputs(program, positive))
        if all(np.isfinite(x).all() for x in expected):
            break
    else:
        return f"{_UNCHECKED}, since the function is not finite on random inputs"
    results = program.run(inputs).values()
    worst, least = (
        np.min([decibels(*pair) for pair in zip(results, expected, strict=True)]),
        LEAST_DECIBELS[kernel.dtype],
    )
    if not worst >= least:
        raise NpuError(
            f"the kernel agrees with float64 to {worst:.0f} dB on random inputs, short of {least}; "
            f"if the function is that sensitive in {kernel.dtype}, add --no-check",
            kernel.path,
        )
    agreement = "exactly" if np.isinf(worst) else f"to {worst:.0f} dB"
    return f"the emitted source agrees with float64 {agreement} in the simulator"


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-opt"


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


@cache
def _version() -> str:
    """The compiler's own source, which unlike its version number changes with every fix."""
    root = Path(__file__).resolve().parents[1]
    files = sorted(path for floor in ("compiler", "passes", "dialects") for path in (root / floor).rglob("*.py"))
    return _digest(*(path.read_text(encoding="utf-8") for path in files))


def _recall(folder: Path) -> Program | None:
    """Files appear whole or not at all, and an entry that cannot be read is made again."""
    try:
        program = load(folder)
        program.report["check"] = json.loads((folder / REPORT_FILE).read_bytes())["check"]
    except (NpuError, OSError, ValueError, LookupError):
        return None
    return program


def _load_proofs(store: Path | None) -> None:
    from npu.passes.superopt.claims import VERDICTS, Outcome, Verdict

    if store is not None:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            saved = json.loads((store / "proofs.json").read_bytes())
            VERDICTS.update({claim: Verdict(Outcome(outcome), reason) for claim, (outcome, reason) in saved.items()})


def _save_proofs(store: Path) -> None:
    """Two writers at once may lose each other's newest verdicts, which are then reached again."""
    from npu.passes.superopt.claims import VERDICTS

    _load_proofs(store)
    write_whole(store / "proofs.json", json.dumps(VERDICTS, sort_keys=True))
