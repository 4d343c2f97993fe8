"""What `npu retile` saves under Qualcomm's own compiler, on the reference models that it spills.

    uv run python benchmarks/retile.py [--check-with PYTHON] [--folder DIR] [NAME ...]

Bytes are that compiler's DRAM reads and writes for SM8650, in the better of its two modes on each side. Without
--check-with, uv makes an interpreter that has onnxruntime-qnn.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from agreement import worst_db
from models import build, ort
from vendor import vendor_python

from npu.compiler import retile
from npu.compiler.vendor.qnn_runner import QnnStats
from npu.compiler.workflows.retile import CHECK_TIMEOUT_S
from npu.dialects.sizes import MIB

TARGET = "sm8650"
CASES = {
    "conv-stack": (2, 4, 8),
    "gated": (2, 4, 8),
    "unet": (2, 4, 8),
    "resnet50": (2,),
    "minilm-512": (2, 8),
    "vit": (2, 4, 8),
}
"""Of 2, 4 and 8 MiB, the sizes at which the compiler spills in its better mode."""
COLUMNS = (
    "Model",
    "MiB",
    "Original MB",
    "Checked MB",
    "Ratio",
    "Recomputed",
    "CPU nodes",
    "Unchecked ratio",
    "dB",
    "Mode",
    "Candidates",
    "CPU s",
)


def agreement_db(path: Path, model: Path) -> float:
    """Signal to error of the worst output, against onnxruntime's outputs for the original."""
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    expected = np.load(model.with_suffix(".expected.npz"))
    outputs = session.run(list(expected), dict(np.load(model.with_suffix(".inputs.npz"))))
    return worst_db(dict(zip(expected, outputs, strict=True)), expected)


def cpu_seconds() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def measure(model: Path, mib: int, python: str, timeout: float, scratch: Path) -> tuple[float, float]:
    """Prints a row, and gives the checked and the unchecked ratio."""
    checked, unchecked = scratch / "checked" / "retiled.onnx", scratch / "unchecked" / "retiled.onnx"
    options = {"vtcm": mib * MIB, "inputs": str(model.with_suffix(".inputs.npz"))}
    for path in (checked, unchecked):
        path.parent.mkdir(exist_ok=True)
    start = cpu_seconds()
    result = retile(model, checked, TARGET, check_with=python, check_timeout=timeout, **options)
    seconds = cpu_seconds() - start
    retile(model, unchecked, TARGET, **options)
    # The first candidate of the search is the unchecked model, and runs in both modes unless the first spills nothing.
    blind = min((answer.ddr_bytes for answer in result.trials[0] if isinstance(answer, QnnStats)), default=np.nan)
    ratios = result.bytes_after / result.bytes_before, blind / result.bytes_before
    print(
        f"| {model.stem} | {mib} | {result.bytes_before / 1e6:.1f} | {result.bytes_after / 1e6:.1f} | {ratios[0]:.2f} "
        f"| {result.recomputed_macs / result.macs:.0%} | {result.before.cpu_nodes} -> {result.after.cpu_nodes} "
        f"| {ratios[1]:.2f} | {min(agreement_db(path, model) for path in (checked, unchecked)):.0f} "
        f"| {result.after.mode} | {len(result.trials)} | {seconds:.0f} |",
        flush=True,
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--folder", type=Path, help="of the reference models; see models.py")
    parser.add_argument("--check-with", metavar="PYTHON", help="an interpreter that has onnxruntime-qnn")
    parser.add_argument("--check-timeout", type=float, default=CHECK_TIMEOUT_S, metavar="SECONDS")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    python = args.check_with or vendor_python()
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [
            measure(build(args.folder, name), mib, python, args.check_timeout, Path(scratch))
            for name in args.names or CASES
            for mib in CASES[name]
        ]
    checked, unchecked = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean of {len(ratios)} cases: {checked:.3f} checked, {unchecked:.3f} unchecked")


if __name__ == "__main__":
    main()
