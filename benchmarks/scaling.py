"""How compile time and memory grow with ten times the layers, and how long `npu-opt` takes to start.

    uv run python benchmarks/scaling.py

The networks are compiled at 1 MiB, where each layer has to be tiled. "Passes" is the CPU time of the pipeline alone,
since the fixed cost of starting Python flatters the ratio of whole processes.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from processes import measure, tool

LAYERS = 12, 120
STARTS = 7
TIMED_COMPILE = """
import sys, time
from npu.compiler import compile
times = []
program = compile(sys.argv[1], "sm8650", vtcm="1MiB", progress=lambda *_: times.append(time.process_time()))
print(time.process_time() - times[1])
program.save(sys.argv[2])
"""


def residual(net, layers: int) -> str:
    x = net.conv("x", 3, 32)
    for _ in range(layers):
        x = net.op("Add", x, net.conv(net.conv(x, 32, 32), 32, 32, relu=False))
    return net.conv(x, 32, 3, relu=False)


def transformer(net, layers: int) -> str:
    """Its 384 tokens of 128 features are the pixels of the input."""
    import numpy as np

    def dense(x: str, inputs: int = 128, outputs: int = 128) -> str:
        return net.op("MatMul", x, net.rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32))

    def heads(x: str, order: list[int]) -> str:
        return net.op("Transpose", net.op("Reshape", dense(x), np.array([384, 4, 32])), perm=order)

    x = net.op("Reshape", "x", np.array([384, 128]))
    for _ in range(layers):
        weights = net.op("Softmax", net.op("MatMul", heads(x, [1, 0, 2]), heads(x, [1, 2, 0])))
        mixed = net.op("Transpose", net.op("MatMul", weights, heads(x, [1, 0, 2])), perm=[1, 0, 2])
        x = net.op("Add", x, dense(net.op("Reshape", mixed, np.array([384, 128]))))
        x = net.op("Add", x, dense(net.op("Relu", dense(x, outputs=512)), inputs=512))
        x = net.op("LayerNormalization", x, np.ones(128, np.float32))
    return x


NETWORKS = {"residual": residual, "transformer": transformer}


def make(name: str, layers: str, path: str) -> None:
    from models import Net

    net = Net()
    net.save(NETWORKS[name](net, int(layers)), 128, 128, Path(path))


def main() -> None:
    print("| Network | Layers | Passes s | Process s | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model, empty = Path(folder, "model.onnx"), Path(folder, "empty.mlir")
        for name in NETWORKS:
            rows = []
            for layers in LAYERS:
                # In a process of its own, because a child's peak memory starts from its parent's.
                subprocess.run([sys.executable, __file__, name, str(layers), model], check=True)
                run = measure(sys.executable, "-c", TIMED_COMPILE, model, Path(folder, "out"))
                rows.append((float(run.output), run.cpu_s, run.peak_mb))
                print(f"| {name} | {layers} | {rows[-1][0]:.2f} | {run.cpu_s:.2f} | {run.peak_mb:.0f} |", flush=True)
            print(f"| | ratio | {' | '.join(f'{many / few:.1f}' for few, many in zip(*rows, strict=True))} |")
        empty.write_text("func.func @main() {\n  func.return\n}\n")
        runs = [[measure(tool(name), empty).cpu_s for name in ("npu-opt", "xdsl-opt")] for _ in range(STARTS)]
        ours, theirs = map(median, zip(*runs, strict=True))
    print(f"\nnpu-opt starts in {ours:.2f} CPU s and xdsl-opt in {theirs:.2f}: {ours / theirs:.2f} times.")


if __name__ == "__main__":
    make(*sys.argv[1:]) if sys.argv[1:] else main()
