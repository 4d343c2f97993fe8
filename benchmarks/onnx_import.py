"""Measures the ONNX importer on the reference models: accuracy against onnxruntime, CPU time and peak memory."""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from agreement import worst_db

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import ir, nn

NAMES = "resnet50", "resnet50-qdq", "minilm", "vit", "smollm-prefill"
MAXRSS_PER_MIB = 1 << (20 if sys.platform == "darwin" else 10)


def measure(path: Path) -> str:
    inputs, expected = dict(np.load(path.with_suffix(".inputs.npz"))), np.load(path.with_suffix(".expected.npz"))
    start = time.process_time()
    function = ir.entry(import_onnx(path, {name: array.shape for name, array in inputs.items()}))
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // MAXRSS_PER_MIB
    results = nn.run_block(function.body.block, [inputs[name] for name in ir.input_names(function)])
    decibels = worst_db(dict(zip(ir.output_names(function), results, strict=True)), expected)
    return f"| `{path.stem}` | {decibels:.0f} dB | {seconds:.1f} s | {memory} MiB |"


def main() -> None:
    """Making and measuring each model have processes of their own, so that each peak is the importer's alone."""
    if sys.argv[1:]:
        print(measure(Path(sys.argv[1])))
        return
    maker = [sys.executable, Path(__file__).with_name("models.py"), *NAMES]
    lines = subprocess.run(maker, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    print("| Model | Signal to error | Time | Memory |\n|---|---|---|---|", flush=True)
    for path in filter(lambda line: line.endswith(".onnx"), lines):
        subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    main()
