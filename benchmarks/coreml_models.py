"""The reference models from ONNX to Core ML and back, and two layers of Llama 3.2 1B's shape through `npu tune`.

Usage: python benchmarks/coreml_models.py [NAME ...], where a name is a reference model or `llama`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from agreement import worst_db
from models import build, default_folder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from npu.compiler.mil.builder import identifier
from support import coreml
from support.onnx_graphs import Net, reference

NAMES = ("conv-stack", "gated", "unet", "minilm", "resnet50", "resnet50-qdq", "vit", "smollm-prefill", "smollm-decode")
_TUNE = """
import sys
from npu.compiler import tune
stalls = tune(sys.argv[1], sys.argv[2], "m3", inputs=next(iter(sys.argv[3:]), None)).report["stalling_transfers"]
peak = next(x.split()[1] for x in open("/proc/self/status") if "VmHWM" in x)
print(len(stalls["before"]), len(stalls["after"]), peak)
"""


def tune(model, output, *sample):
    """In a process of its own: the stalling transfers before and after, and the peak memory in bytes."""
    printed = subprocess.run(
        [sys.executable, "-c", _TUNE, model, output, *sample], stdout=subprocess.PIPE, check=True
    ).stdout
    before, after, kibibytes = map(int, printed.split())
    return before, after, kibibytes * 1024


def decibels(path, sample, expected):
    narrowed = {identifier(name): x.astype(np.int32) if x.dtype.kind in "ib" else x for name, x in sample.items()}
    return worst_db(coreml.run(path, narrowed), {identifier(name): x for name, x in expected.items()})


def round_trip(name, folder):
    model = build(default_folder(), name)
    tune(model, package := folder / "tuned.mlpackage", model.with_suffix(".inputs.npz"))
    coreml.assert_complete(package)
    sample, expected = (dict(np.load(model.with_suffix(f".{kind}.npz"))) for kind in ("inputs", "expected"))
    print(f"{name:15} {decibels(package, sample, expected):5.1f} dB", flush=True)


def llama_layers(tokens=4, width=2048, hidden=8192, heads=32, groups=8):
    """In fp16, with random weights. The rotary embedding, which has no weights, is left out."""
    net, depth = Net(), width // heads
    x = net.input("x", coreml.halves(1, tokens, width))

    def linear(x, inputs, outputs):
        return net.op("MatMul", x, coreml.halves(inputs, outputs, scale=inputs**-0.5, seed=len(net.nodes)))

    def norm(x):
        square = net.op("ReduceMean", net.op("Pow", x, np.float16(2)), [-1])
        return net.op("Div", x, net.op("Sqrt", net.op("Add", square, np.float16(1e-5))))

    def projected(x, count, order):
        split = net.op("Reshape", linear(x, width, groups * count * depth), [tokens, groups, count, depth])
        return net.op("Transpose", split, perm=order)

    for _ in range(2):
        h = norm(x)
        q, k, v = (
            projected(h, heads // groups, [1, 2, 0, 3]),
            projected(h, 1, [1, 2, 3, 0]),
            projected(h, 1, [1, 2, 0, 3]),
        )
        scores = net.op("Softmax", net.op("Mul", net.op("MatMul", q, k), np.float16(depth**-0.5)))
        mixed = net.op("Transpose", net.op("MatMul", scores, v), perm=[2, 0, 1, 3])
        h = norm(x := net.op("Add", x, linear(net.op("Reshape", mixed, [1, tokens, width]), width, width)))
        gate = linear(h, width, hidden)
        gated = net.op("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), linear(h, width, hidden))
        x = net.op("Add", x, linear(gated, hidden, width))
    return net.model(x), net.sample


def llama(folder):
    model, sample = llama_layers()
    weight_bytes = sum(len(x.raw_data) for x in model.graph.initializer)
    onnx.save(model, source := folder / "llama.onnx")
    expected = reference(source, sample)
    for kind in ("ONNX", ".mlpackage"):
        before, after, peak = tune(source, tuned := folder / f"from{kind.strip('.')}.mlpackage")
        passed = coreml.after_default_passes(tuned, folder / "passed.mlpackage")
        later = tune(passed, folder / "again.mlpackage")[0]
        print(
            f"from {kind:10} stalling transfers {before}, tuned {after}, after coremltools' passes {later}; "
            f"{decibels(tuned, sample, expected):.1f} and {decibels(passed, sample, expected):.1f} dB; "
            f"{peak / 1e6:.0f} MB, {peak / weight_bytes:.2f} times the weights",
            flush=True,
        )
        if kind == "ONNX":  # the package to start from is one that coremltools wrote
            source = coreml.after_default_passes(tuned.with_suffix(".untuned.mlpackage"), folder / "llama.mlpackage")


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    for name in sys.argv[1:] or (*NAMES, "llama"):
        with tempfile.TemporaryDirectory() as scratch:
            llama(Path(scratch)) if name == "llama" else round_trip(name, Path(scratch))
