# /// script
# requires-python = ">=3.11"
# dependencies = ["npu-opt"]
#
# [tool.uv.sources]
# npu-opt = { path = "..", editable = true }
# ///
"""Compile an edge detector for a Snapdragon's NPU, run it in the simulator, and check it against ONNX's reference.

The network blurs a picture, measures its slope in 16 directions and marks where the steepest is steep. The slopes
alone take 6 MiB in fp16 and the budget is 2 MiB, so the picture has to go through in tiles.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from npu.compiler import compile

HEIGHT, WIDTH = 384, 512
DIRECTIONS = 16
EDGE_SLOPE = 0.02  # in brightness (0 to 1) for each pixel
SHARPNESS = 400.0
TOLERATED_ERROR = 0.01


def draw_picture() -> np.ndarray:
    """A sun, a house and a hill under a fading sky, with sensor noise."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] / HEIGHT
    picture = np.array([0.5, 0.65, 0.9]) - 0.1 * y[..., None]
    picture[np.hypot(x - 1.05, y - 0.25) < 0.15] = 1.0, 0.95, 0.6
    picture[y > 0.84 + 0.05 * np.sin(5 * x)] = 0.1, 0.35, 0.1
    picture[(abs(x - 0.4) < 0.2) & (y > 0.5) & (y < 0.9)] = 0.95, 0.9, 0.8
    picture[(y > 0.2 + abs(x - 0.4)) & (y <= 0.5)] = 0.5, 0.1, 0.1
    picture += np.random.default_rng(0).normal(0, 0.03, picture.shape)
    return picture.transpose(2, 0, 1)[None].astype(np.float32)


def build_detector() -> onnx.ModelProto:
    y, x = np.mgrid[-2:3, -2:3]
    bell = np.exp(-(x**2 + y**2) / 3)
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False).reshape(-1, 1, 1, 1)
    weights = {
        "gray_bell": np.reshape([0.299, 0.587, 0.114], (1, 3, 1, 1)) * bell / bell.sum(),
        "ramps": (np.cos(angles) * x + np.sin(angles) * y) * bell / (x**2 * bell).sum(),
        "edge_slope": EDGE_SLOPE,
        "sharpness": SHARPNESS,
    }

    def node(name: str, op: str, *inputs: str, **attributes: object) -> onnx.NodeProto:
        return helper.make_node(op, inputs, [name], name=name, **attributes)

    nodes = [
        node("blurred", "Conv", "picture", "gray_bell"),
        node("slopes", "Conv", "blurred", "ramps"),
        node("steepest", "ReduceMax", "slopes", axes=[1]),
        node("excess", "Sub", "steepest", "edge_slope"),
        node("score", "Mul", "excess", "sharpness"),
        node("edges", "Sigmoid", "score"),
    ]
    graph = helper.make_graph(
        nodes,
        "edges",
        [helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, (1, 3, HEIGHT, WIDTH))],
        [helper.make_tensor_value_info("edges", onnx.TensorProto.FLOAT, (1, 1, HEIGHT - 8, WIDTH - 8))],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def sketch(edges: np.ndarray, cell_height: int = 23, cell_width: int = 9) -> str:
    rows, columns = edges.shape[0] // cell_height, edges.shape[1] // cell_width
    cells = edges[: rows * cell_height, : columns * cell_width].reshape(rows, cell_height, columns, cell_width)
    shades = np.digitize(cells.mean((1, 3)), [0.04, 0.1, 0.2])
    return "\n".join("".join(" .+#"[shade] for shade in row).rstrip() for row in shades)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="keep the model, its input and the program here")
    folder = parser.parse_args().folder
    model, inputs = build_detector(), {"picture": draw_picture()}

    program = compile(model, target="sm8650", vtcm="2MiB", inputs=inputs)
    edges = program.run(inputs)["edges"]

    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    error = np.linalg.norm(edges - expected) / np.linalg.norm(expected)
    print(sketch(edges[0, 0]), program.summary(), sep="\n\n")
    print(f"The simulator's output is within {error:.2%} (RMS) of ONNX's reference evaluator.")
    if folder:
        program.save(folder)
        onnx.save(model, folder / "edges.onnx")
        np.savez(folder / "inputs.npz", **inputs)
    return 0 if error < TOLERATED_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
