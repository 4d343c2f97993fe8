"""Compiles and runs SmolLM2-135M, and prints its traffic, accuracy, compile time and memory.

    uv run --group torch python benchmarks/language_models.py [NAME ...]

The models are those of models.py, and `smollm-decode-int4`, which onnxruntime's quantizer makes from one of them.
Each compile is `npu compile` in a process of its own, so its time includes start-up and writing the weights. Memory
is the most anonymous memory seen in /proc while it runs, which leaves out the mapped weight files.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models
import numpy as np
import onnx
from agreement import worst_db

from npu.compiler import load

QUANTIZED = "smollm-decode-int4"
NAMES = "smollm-prefill", "smollm-decode", QUANTIZED
CAPACITIES = "2MiB", "8MiB"
POLL_SECONDS = 0.005
MB = 1e6
COLUMNS = (
    "Model", "VTCM", "Attention, rope, caches", "Traffic", "Over compulsory", "Worst output", "Top token",
    "Compile", "Memory", "Weight file",
)  # fmt: skip


def smollm_decode_int4(path: Path) -> dict:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = models.build(path.parent, "smollm-decode")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    return dict(np.load(source.with_suffix(".inputs.npz")))


def measure(command: list[str]) -> tuple[float, int]:
    """The CPU seconds of a command, and its peak of anonymous bytes."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        found = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) * 1024 if found else 0)
        time.sleep(POLL_SECONDS)
    if ended[1]:
        sys.exit(f"{' '.join(command)} failed")
    return ended[2].ru_utime + ended[2].ru_stime, peak


def row(path: Path, vtcm: str, folder: Path) -> list[str]:
    npu = shutil.which("npu", path=Path(sys.executable).parent) or "npu"
    seconds, memory = measure([npu, "compile", str(path), "--target", "sm8650", "--vtcm", vtcm, "-o", str(folder)])
    report = json.loads((folder / "report.json").read_text())
    expected = np.load(path.with_suffix(".expected.npz"))
    actual = load(folder).run(dict(np.load(path.with_suffix(".inputs.npz"))))
    traffic = report["ddr_read_bytes"] + report["ddr_write_bytes"]
    return [
        f"`{path.stem}`",
        vtcm,
        ", ".join(str(report["patterns"][key]) for key in ("attention", "rope", "kv_cache")),
        f"{traffic / MB:.1f} MB",
        f"{traffic / report['compulsory_bytes']:.3f}",
        f"{worst_db(actual, expected):.0f} dB",
        "same" if actual["logits"].argmax() == expected["logits"].argmax() else "differs",
        f"{seconds:.1f} s",
        f"{memory / MB:.0f} MB",
        f"{Path(f'{path}.data').stat().st_size / MB:.0f} MB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(NAMES)}")
    models.MODELS[QUANTIZED] = smollm_decode_int4
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for name in names:
        path = models.build(None, name)
        for vtcm in CAPACITIES:
            with tempfile.TemporaryDirectory() as scratch:
                print(f"| {' | '.join(row(path, vtcm, Path(scratch) / 'program'))} |", flush=True)


if __name__ == "__main__":
    main()
