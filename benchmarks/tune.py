"""What `npu tune` saves by Qualcomm's own simulator, at 8 MiB, in the better mode on each side.

    uv run --extra qualcomm --group torch python benchmarks/tune.py suite|unseen|cases [NAME ...]

`suite` is the 14 models that the forms were written for, and `unseen` pretrained models that had no part in that.
`cases` runs only -O0, on the small graphs of the tests. Each tuning starts from an empty cache.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import more_models  # noqa: F401 (adds its models)
import numpy as np
import onnx
from agreement import worst_db
from further_networks import densenet, googlenet
from models import MODELS, build, ort, picture
from networks import NETWORKS, Layers
from processes import measure, tool

from npu.compiler import tune
from npu.compiler.editing.document import workspace
from npu.compiler.editing.opening import open_model
from npu.compiler.vendor import qnn
from npu.compiler.vendor.judge import judging
from npu.compiler.vendor.verdict import assess
from npu.dialects.target import load_chip

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import case_graphs

TARGET = "sm8650"
GROUPS = {
    "suite": "minilm minilm-512 vit resnet50 resnet50-qdq conv-stack gated unet upscaler resnet18 googlenet "
    "mobilenet_v2 squeezenet1_1 densenet121-w8a8",
    "unseen": "detr sam whisper wav2vec2 gpt2 dinov2",
    "cases": "two_way_softmax unit_embedding a16w4_mlp a16w8_convs a8w8_convs a8_attention topk_head branch_on_rate "
    "scattered_cache greedy_token tiled_map empty_cache oversized_pool token_scores bare_group_norm upscaler "
    "transformer_block lstm branches product_chain",
}
NETWORKS = {**NETWORKS, "googlenet": googlenet, "densenet121": densenet}


def made(name: str, scratch: Path) -> tuple[Path, Path]:
    """A model and its sample."""
    if name in MODELS:
        return (path := build(None, name)), path.with_suffix(".inputs.npz")
    if hasattr(case_graphs, name):
        model, inputs = getattr(case_graphs, name)()
    else:
        network, _, quantized = name.partition("-")
        model = NETWORKS[network](Layers(bool(quantized)))
        inputs = {"x": (picture(0) * 20 + 128).clip(0, 255).astype(np.uint8) if quantized else picture(0)}
    onnx.save(model, scratch / "model.onnx")
    np.savez(scratch / "sample.npz", **inputs)
    return scratch / "model.onnx", scratch / "sample.npz"


def outputs(path: Path, sample: Path) -> dict[str, np.ndarray]:
    """Quantized ops run as integer work, as they do on a device, in kernels whose sums cannot saturate."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip([x.name for x in session.get_outputs()], session.run(None, dict(np.load(sample))), strict=True))


def output_scales(path: Path) -> dict[str, float]:
    graph = onnx.load(path, load_external_data=False).graph
    weights, results = {x.name: x for x in graph.initializer}, {x.name for x in graph.output}
    last = [node for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] in results]
    return {node.output[0]: onnx.numpy_helper.to_array(weights[node.input[1]]).item() for node in last}


def agreement(path: Path, original: Path, sample: Path) -> str:
    """In dB, or for a quantized output in its steps."""
    actual, expected = outputs(path, sample), outputs(original, sample)
    steps = {name: 1 for name, x in expected.items() if x.dtype.kind in "iu"} | output_scales(original)
    if steps.keys() == expected.keys():
        errors = (np.abs(actual[name].astype(float) - expected[name]).max() / step for name, step in steps.items())
        return f"{max(errors):.0f} steps"
    decibels = worst_db(actual, expected)
    return "exact" if decibels == np.inf else f"{decibels:.0f} dB"


def cycles(path: Path, sample: Path) -> float:
    with workspace() as space, judging(load_chip(TARGET)) as judge:
        report = assess(judge, open_model(path, space, inputs=sample).document).report()
    return report["cycles"]["expected"] if report["cycles"] else np.nan


def vendor_compile(path: Path, sample: Path):
    with workspace() as space:
        fixed = open_model(path, space, inputs=sample).document.path
        return measure(sys.executable, qnn.__file__, fixed, "--soc", TARGET, "--mode", 3)


def tuned_row(model: Path, sample: Path, scratch: Path) -> tuple[float, list[str]]:
    output, figures = scratch / "tuned.onnx", scratch / "tune.json"
    run = measure(tool("npu"), "tune", model, "--inputs", sample, "--target", TARGET, "-o", output, "--report", figures)
    report = json.loads(figures.read_bytes())
    before, after = report["before"], report["after"]
    old, new = (side["cycles"]["expected"] if side["cycles"] else np.nan for side in (before, after))
    peer = vendor_compile(model if before["compiles"] else output, sample)
    split = " -> ".join(f"{side['partitions']}, {len(side['cpu_nodes'])}" for side in (before, after))
    times = f"{run.wall_s:.0f} s, {run.cpu_s:.0f} CPU s ({peer.cpu_s:.1f})", f"{run.peak_mb:.0f} ({peer.peak_mb:.0f})"
    forms = ", ".join(rewrite["name"] for rewrite in report["rewrites"])
    return new / old, [f"{new / old:.2f}", agreement(output, model, sample), split, *times, forms]


def row(name: str, judged: bool) -> tuple[float, float]:
    """Prints a row, and gives the ratios of cycles at -O0 and -O1."""
    with tempfile.TemporaryDirectory() as folder:
        model, sample = made(name, scratch := Path(folder))
        os.environ["XDG_CACHE_HOME"] = folder
        ratio, cells = tuned_row(model, sample, scratch) if judged else (np.nan, [])
        is_rewritten = tune(model, scratch / "blind.onnx", TARGET, effort=0, inputs=sample).report["rewrites"]
        old = cycles(model, sample) if judged or is_rewritten else np.nan
        blind = cycles(scratch / "blind.onnx", sample) / old if is_rewritten else 1
        values = agreement(scratch / "blind.onnx", model, sample) if is_rewritten else "unchanged"
    print(f"| {' | '.join([f'`{name}`', f'{old / 1e6:.2f}', f'{blind:.2f}', values, *cells])} |", flush=True)
    return blind, ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("names", nargs="*", metavar="NAME", help="models to run in place of the group's")
    args = parser.parse_args()
    judged = args.group != "cases"
    columns = ["Model", "Million cycles", "-O0", "Values"]
    if judged:
        columns += ["Tuned", "Values", "Partitions, CPU nodes", "Time (one compile)", "Peak MB (one compile)", "Forms"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    # A command inherits the peak memory of the process that starts it, so each row has a new one.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        ratios = list(pool.map(partial(row, judged=judged), args.names or GROUPS[args.group].split()))
    for level, column in zip(("-O0", "-O1"), zip(*ratios, strict=True), strict=True):
        if known := [ratio for ratio in column if not np.isnan(ratio)]:
            print(
                f"{level}: {geometric_mean(known):.3f} in geometric mean of {len(known)}, and {max(known):.3f} at worst"
            )


if __name__ == "__main__":
    main()
