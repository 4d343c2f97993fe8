"""What `npu retile` saves under Qualcomm's own compiler, on the reference models that it spills.

    uv run --extra qualcomm --group torch python benchmarks/retile.py [--folder DIR] [NAME ...]

Bytes are that compiler's DRAM reads and writes for SM8650, in the better of its two modes on each side.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from agreement import worst_db
from models import build, ort

from npu.compiler import retile
from npu.compiler.editing.document import workspace
from npu.compiler.editing.opening import open_model
from npu.compiler.vendor.judge import judging
from npu.compiler.vendor.verdict import assess
from npu.dialects.sizes import MIB
from npu.dialects.target import load_chip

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
    "Cycles",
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


def traffic(path: Path, mib: int, sample: str) -> float:
    with workspace() as space, judging(load_chip(TARGET).with_budget(mib * MIB)) as judge:
        stats = assess(judge, open_model(path, space, inputs=sample).document, "bytes").on_target
    return getattr(stats, "ddr_bytes", np.nan)


def measure(model: Path, mib: int, scratch: Path) -> tuple[float, float]:
    """Prints a row, and gives the checked and the unchecked ratio."""
    checked, unchecked = scratch / "checked" / "retiled.onnx", scratch / "unchecked" / "retiled.onnx"
    options = {"vtcm": mib * MIB, "inputs": str(model.with_suffix(".inputs.npz"))}
    for path in (checked, unchecked):
        path.parent.mkdir(exist_ok=True)
    start = cpu_seconds()
    result = retile(model, checked, TARGET, check_with=sys.executable, **options)
    seconds = cpu_seconds() - start
    retile(model, unchecked, TARGET, **options)
    blind = traffic(unchecked, mib, options["inputs"])
    ratios = result.bytes_after / result.bytes_before, blind / result.bytes_before
    print(
        f"| {model.stem} | {mib} | {result.bytes_before / 1e6:.1f} | {result.bytes_after / 1e6:.1f} | {ratios[0]:.2f} "
        f"| {result.cycles[1] / result.cycles[0] if result.cycles else np.nan:.2f} "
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
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [
            measure(build(args.folder, name), mib, Path(scratch)) for name in args.names or CASES for mib in CASES[name]
        ]
    checked, unchecked = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean of {len(ratios)} cases: {checked:.3f} checked, {unchecked:.3f} unchecked")


if __name__ == "__main__":
    main()
