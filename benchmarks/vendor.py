"""Traffic and whole-process compile time on sm8650, beside Qualcomm's compiler in the same run.

    uv run --group torch python benchmarks/vendor.py [--vtcm-mib 2,4,8] [NAME ...]

The vendor's traffic is that of its better mode (0 or 3), and its time that of its faster one. Each of our programs
is then run, outside the timing, against onnxruntime's outputs. uv installs the vendor's compiler on first use.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from agreement import worst_db
from processes import Measure, measure, tool

NAMES = "minilm", "minilm-512", "conv-stack", "gated", "unet", "resnet50", "resnet50-qdq", "vit"
VENDOR_SCRIPT = Path(__file__).parents[1] / "compiler" / "vendor" / "qnn.py"
VENDOR_MODES = 0, 3
COLUMNS = (
    "Model | MiB | Compulsory MB | Ours MB | Vendor MB | Ratio | Recomputed | dB | Ours s | Vendor s | Ours peak MB"
)


class Case(NamedTuple):
    ours: Measure
    theirs: Measure
    ratio: float
    vendor_spills: bool


def moved(figures: dict) -> int:
    return figures["ddr_read_bytes"] + figures["ddr_write_bytes"]


def vendor_python() -> str:
    subprocess.run(["uv", "sync", "--quiet", "--script", VENDOR_SCRIPT], check=True)
    return subprocess.check_output(["uv", "python", "find", "--script", VENDOR_SCRIPT], text=True).strip()


def with_fixed_sizes(model: Path, sample: Path, copy: Path) -> Path:
    """The vendor's compiler takes no open sizes, so it gets a copy with those of the sample."""
    for name, array in np.load(sample).items():
        options = "--input_name", name, "--input_shape", ",".join(map(str, array.shape))
        measure(sys.executable, "-m", "onnxruntime.tools.make_dynamic_shape_fixed", *options, model, copy)
        model = copy
    return model


def run_case(model: Path, mib: int, python: str, folder: Path) -> Case:
    sample = model.with_suffix(".inputs.npz")
    # The vendor takes only sizes from the sample, so we are given only sizes too.
    shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in np.load(sample).items()]
    ours = measure(tool("npu"), "compile", model, "--target=sm8650", f"--vtcm={mib}MiB", *shapes, "-o", folder / "out")
    report = json.loads((folder / "out" / "report.json").read_text())
    fixed = with_fixed_sizes(model, sample, folder / "fixed.onnx")
    runs = [measure(python, VENDOR_SCRIPT, fixed, "--vtcm-mib", mib, "--mode", mode) for mode in VENDOR_MODES]
    better, faster = min((json.loads(run.output) for run in runs), key=moved), min(runs)
    measure(tool("npu"), "run", folder / "out", "--inputs", sample, "-o", folder / "out.npz")
    cells = [
        f"`{model.stem}`",
        mib,
        *(f"{count / 1e6:.2f}" for count in (report["compulsory_bytes"], moved(report), moved(better))),
        f"{moved(report) / moved(better):.3f}" + "*" * bool(better["spill_bytes"]),
        f"{report['recomputed_macs'] / report['macs']:.0%}",
        f"{worst_db(np.load(folder / 'out.npz'), np.load(model.with_suffix('.expected.npz'))):.0f}",
        f"{ours.wall_s:.1f}",
        f"{faster.wall_s:.1f}",
        f"{ours.peak_mb:.0f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return Case(ours, faster, moved(report) / moved(better), bool(better["spill_bytes"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--vtcm-mib", default="2,4,8", type=lambda text: [int(size) for size in text.split(",")])
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Models are made in a process of their own, because a child's peak memory starts from its parent's.
    made = measure(sys.executable, Path(__file__).with_name("models.py"), *arguments.names).output.splitlines()
    models, python = [Path(line) for line in made if line.endswith(".onnx")], vendor_python()
    print(f"| {COLUMNS} |\n|{'---|' * (COLUMNS.count('|') + 1)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        cases = [run_case(model, mib, python, Path(folder)) for model in models for mib in arguments.vtcm_mib]
    if spilling := [case.ratio for case in cases if case.vendor_spills]:
        print(f"\n* The vendor spills. Traffic over those {len(spilling)}: {geometric_mean(spilling):.3f} of theirs.")
    wall = geometric_mean(case.ours.wall_s / case.theirs.wall_s for case in cases)
    cpu = geometric_mean(case.ours.cpu_s / case.theirs.cpu_s for case in cases)
    print(f"Compile time over all {len(cases)}: {wall:.2f} of the vendor's by the clock, {cpu:.2f} in CPU seconds.")


if __name__ == "__main__":
    main()
