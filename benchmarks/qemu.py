"""Builds a model's C, runs it under qemu-hexagon, and compares the result with the simulator's.

    uv run --group torch python benchmarks/qemu.py [--vtcm 2MiB] [NAME ...]

The time is that of the whole `npu run --on qemu`: emitting, clang, lld and the emulator. It says nothing of a
device's. The `vrmpy` instructions are counted in QEMU's own disassembly of the code that it executed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from agreement import worst_db
from processes import measure, tool

COLUMNS = "Model | Lines of C | Wall s | CPU s | Differing elements | dB from onnxruntime | vrmpy"


def run_case(model: Path, vtcm: str, folder: Path) -> None:
    sample, program, log = model.with_suffix(".inputs.npz"), folder / "out", folder / "executed.txt"
    npu, ours, theirs = tool("npu"), folder / "simulator.npz", folder / "qemu.npz"
    measure(npu, "compile", model, "--target=sm8650", f"--vtcm={vtcm}", "--inputs", sample, "--emit=c", "-o", program)
    measure(npu, "run", program, "--inputs", sample, "-o", ours)
    os.environ.update(QEMU_LOG="in_asm", QEMU_LOG_FILENAME=str(log))
    emulated = measure(npu, "run", program, "--inputs", sample, "--on=qemu", "-o", theirs)
    expected, actual = np.load(ours), np.load(theirs)
    differing = sum(int((expected[name] != actual[name]).sum()) for name in expected)
    cells = [
        f"`{model.stem}`",
        len((program / "model.c").read_text().splitlines()),
        f"{emulated.wall_s:.1f}",
        f"{emulated.cpu_s:.1f}",
        f"{differing} of {sum(expected[name].size for name in expected)}",
        f"{worst_db(np.load(theirs), np.load(model.with_suffix('.expected.npz'))):.0f}",
        len({line.split(":")[0] for line in log.read_text().splitlines() if "vrmpy" in line}),
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["resnet50-qdq"], metavar="NAME")
    parser.add_argument("--vtcm", default="2MiB")
    arguments = parser.parse_args()
    made = measure(sys.executable, Path(__file__).with_name("models.py"), *arguments.names).output.splitlines()
    print(f"| {COLUMNS} |\n|{'---|' * (COLUMNS.count('|') + 1)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for model in (Path(line) for line in made if line.endswith(".onnx")):
            run_case(model, arguments.vtcm, Path(folder))


if __name__ == "__main__":
    main()
