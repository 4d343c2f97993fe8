"""The nine architectures that the onnx package ships without weights, given seeded random ones.

The package fills every weight with one value, which would hide a swapped channel or a transposed filter.
"""

from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)
BRANCH_GAIN = 0.3
"""Of a norm that feeds a residual sum. At 1 the variance would double in every block."""
CLASSIFIER_GAIN = 0.2
"""Keeps the softmax from saturating, which would hide the error in every class but one."""
IR_VERSION = 4
"""The first in which an initializer need not be listed as an input."""


def light_model(name, seed=0):
    """The model, and its inputs by name."""
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(seed)
    graph = model.graph
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {key: array.shape for key, array in given.items() if array.dtype == np.float32}
    shapes |= {node.output[0]: tuple(given[node.input[0]]) for node in graph.node if node.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    users = {key: node for node in nodes for key in node.input}

    (image,) = [port for port in graph.input if port.name not in given]
    outputs = list(graph.output)
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, name, [image], outputs))
    model.ir_version = IR_VERSION
    for key in users:
        if key in shapes or key in given:
            array = _weight(key, shapes[key], users, rng) if key in shapes else given[key]
            model.graph.initializer.append(numpy_helper.from_array(array, key))
    shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
    return model, {image.name: rng.standard_normal(shape, np.float32)}


def _weight(key, shape, users, rng):
    """Values that suit the use that the weight is put to."""
    user = users[key]
    while user.op_type in ("Reshape", "Unsqueeze"):
        key = user.output[0]
        user = users[key]

    def uniform(low, high):
        return rng.random(shape, np.float32) * np.float32(high - low) + np.float32(low)

    following = users.get(user.output[0])
    match user.op_type, list(user.input).index(key):
        case "Conv" | "Gemm", 1:
            # He's variance of 2 / terms keeps the size of the values from one Relu to the next.
            terms = shape[-1] if user.op_type == "Gemm" else prod(shape[1:])
            bound = (6 / terms) ** 0.5 * (CLASSIFIER_GAIN if following and following.op_type == "Softmax" else 1)
            return uniform(-bound, bound)
        case "BatchNormalization", 1 if following and following.op_type == "Sum" and following.input[0] in user.output:
            return uniform(0.8 * BRANCH_GAIN, 1.2 * BRANCH_GAIN)
        case ("BatchNormalization", 1 | 4) | ("Mul", _):
            return uniform(0.8, 1.2)
    return uniform(-0.1, 0.1)
