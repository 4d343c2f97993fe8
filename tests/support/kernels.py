"""The example kernels at any sizes, and kernels that a test writes."""

import tomllib
from pathlib import Path

from npu.compiler import load
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.workflows.kernel_check import decibels, random_inputs
from npu.dialects.ir import entry
from npu.dialects.nki.kernel import kernel_op
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.nki.timing import elapsed_ns
from npu.passes.pipeline import parse_pipeline, run_pipeline

PUBLISHED = {
    "matmul_tiled": ("trn1", 51.80e-3),
    "matmul_hoisted": ("trn1", 42.96e-3),
    "matmul_blocked": ("trn1", 22.07e-3),
    "matmul_fully_blocked": ("trn1", 6.97e-3),
    "psum_single": ("trn2", 366e-6),
    "psum_double": ("trn2", 262e-6),
}
"""Seconds on a device, from the Neuron SDK's matrix tutorial and from awslabs/nki-autotune."""
FOLDER = Path(__file__).parents[2] / "examples" / "kernels"
EXAMPLES = tomllib.loads((FOLDER / "shapes.toml").read_text())
RAGGED = {"M": 200, "K": 330, "N": 650, "B": 2, "H": 4, "G": 2, "D": 48, "R": 20}


def example(name, dtype="float32"):
    return NumpyKernel(str(FOLDER / f"{name}.py"), name, dtype)


def shapes_of(name, sizes):
    def size(word):
        letter, _, divisor = word.partition("/")
        return sizes.get(letter, 4096) // int(divisor or 1)

    return {key: tuple(map(size, words.split())) for key, words in EXAMPLES[name]["inputs"].items()}


def written(folder, parameters, expression, dtype="float32"):
    path = folder / "f.py"
    path.write_text(f"import numpy as np\n\n\ndef f({', '.join(parameters)}):\n    return {expression}\n")
    return NumpyKernel(str(path), "f", dtype)


def agreement(program, kernel, inputs=None):
    """The worst output's signal to error against float64, in decibels."""
    inputs = random_inputs(program) if inputs is None else inputs
    pairs = zip(program.run(inputs).values(), kernel.reference(inputs), strict=True)
    return min(decibels(*pair) if pair[0].shape == pair[1].shape else 0 for pair in pairs)


def by_hand(name, target):
    """A kernel from examples/nki, verified for the chip."""
    program = load(FOLDER.with_name("nki") / f"{name}.mlir")
    run_pipeline(program.module, parse_pipeline(f"set-target{{name={target}}},verify-kernel"))
    return program


def modelled_seconds(program, patience=10):
    chip, kernel = target_of(program.module, TrainiumChip), kernel_op(entry(program.module)).kernel
    return sum(elapsed_ns(chip, stage, patience) for stage in kernel.stages) * 1e-9


def case(name, dtype="float32"):
    """A kernel of case_kernels.py."""
    integers = {"cross_entropy": "labels", "embedding": "ids", "cache_write": "at"}
    types = {integers[name]: "int32"} if name in integers else {}
    return NumpyKernel(str(Path(__file__).with_name("case_kernels.py")), name, dtype, dtypes=types)


def case_shapes(tokens, depth, heads=4, groups=2, queries=None):
    """The shapes of each kernel in case_kernels.py."""
    queries, matrix = queries or tokens, (2 * depth, tokens)
    one_head = {"q": (queries, depth), "k": (tokens, depth), "v": (tokens, depth)}
    heads_first = {"q": (1, heads, queries, depth)} | dict.fromkeys("kv", (1, groups, tokens, depth))
    return {
        **dict.fromkeys(("attention", "causal", "window"), one_head),
        **dict.fromkeys(("gqa_repeated", "gqa_grouped"), heads_first),
        "gqa_tokens_first": {name: (b, t, h, d) for name, (b, h, t, d) in heads_first.items()},
        "cross_entropy": {"logits": matrix, "labels": (matrix[0], 1)},
        "short_convolution": {"x": matrix, "w": (matrix[0], 4)},
        "recurrence": dict.fromkeys("ab", matrix),
        "router": {"x": (tokens, 2 * depth), "w": (2 * depth, 16)},
        "second_moment": dict.fromkeys("vg", matrix),
        "relu_backward": {"dy": matrix, "x": matrix},
        "two_centrings": {"x": matrix},
        "embedding": {"table": (8 * tokens, 8 * depth), "ids": (tokens // 4,)},
        "cache_write": {"cache": (heads, tokens, depth), "new": (heads, 1, depth), "at": (1,)},
        "rotary": {"x": (heads, tokens, depth), "cos": (tokens, depth), "sin": (tokens, depth)},
    }
