"""Write what a release stores and offers into a new folder, for `test_release.py` to hold later versions to.

Run it once for each release, with that release's Python, and never change the files afterwards:

    PYTHONPATH=tests path/to/release/.venv/bin/python tests/release/record.py tests/release/0.1.0
"""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx

import npu.compiler
from npu.compiler.pipelines import PIPELINES
from npu.passes.options import format_options
from npu.passes.pipeline import parse_pipeline
from npu.tools import cli, opt
from support.onnx_graphs import Net, reference
from support.surface import surface

CHIPS = {
    "hexagon": ("sm8650", 'base = "sm8650"\nreserved_bytes = "1MiB"\n\n[dma]\nmax_rows = 4095\n'),
    "ane": ("m1", 'base = "m1"\n'),
    "trainium": ("trn1", 'base = "trn1"\n'),
}
LEVELS = {
    "hexagon": {
        "groups": "min-cut-spill",
        "tile": "concat-in-place",
        "vtcm": "convert-tile-to-vtcm",
        "placed": "pack-vtcm",
        "hexagon": "verify-program",
    },
    "ane": {"ane": "convert-nn-to-ane", "tasks": "emit-td"},
    "trainium": {"nugraph": "propagate-operators", "instructions": "fuse-nodes", "nki": "verify-kernel"},
}
"""The name of each saved level, and the pass that it follows."""


def network(family):
    net = Net()
    if family == "trainium":
        x = net.op("MatMul", net.input("x", (16, 24)), net.random(24, 16, scale=0.2))
        return net, net.op("Softmax", net.op("Relu", x), name="y")
    x = net.op("Relu", net.conv(net.input("x", (1, 8, 8, 16)), 8, 8))
    return net, net.op("Add", x, net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), name="y")


def check(run, *arguments):
    assert run(list(arguments)) == 0, arguments


def record_level(name, passes):
    pipeline = f"--pass-pipeline=builtin.module({','.join(passes)})"
    check(opt.main, "model.mlir", pipeline, "--mlir-print-debuginfo", "-o", f"{name}.mlir")
    check(opt.main, f"{name}.mlir", "--mlir-print-debuginfo", "--mlir-print-op-generic", "-o", f"{name}.generic.mlir")


def record_family(family):

    (chip, derived), (net, output) = CHIPS[family], network(family)
    onnx.save(net.model(output), "model.onnx")
    np.savez("inputs.npz", **net.sample)
    np.savez("expected.npz", **reference("model.onnx", net.sample))
    Path("derived.toml").write_text(derived)
    whole = (Path(npu.compiler.__file__).parents[1] / f"dialects/target/chips/{chip}.toml").read_text()
    Path("whole.toml").write_text(re.sub(r"#.*\n", "", whole))

    check(cli.run, "import", "model.onnx", "--inputs", "inputs.npz", "-o", "model.mlir")
    check(opt.main, "model.mlir", "--mlir-print-debuginfo", "--mlir-print-op-generic", "-o", "model.generic.mlir")
    check(cli.run, "compile", "model.onnx", "--inputs", "inputs.npz", "--target", chip, "-o", "compiled")
    passes = parse_pipeline(npu.compiler.load("compiled").pipeline, PIPELINES)
    spelt = [f"{step.name}{{{format_options(step)}}}" for step in passes]
    for name, last in LEVELS[family].items():
        record_level(name, spelt[: [step.name for step in passes].index(last) + 1])


def main(folder):
    folder.mkdir()
    (folder / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(surface())))
    tutorial = (Path(npu.compiler.__file__).resolve().parents[1] / "docs/tutorial.md").read_text()
    (folder / "tutorial.py.txt").write_text(re.search(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])
    for family in CHIPS:
        (folder / family).mkdir()
        os.chdir(folder / family)
        record_family(family)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
