"""A QDQ model as the Neural Engine is documented to compute it: in floats that saturate but are never rounded.

Beside the quantized model itself, rounding would hide faults as large as a wrong zero point.
"""

import numpy as np
from onnx import helper, numpy_helper

from support.onnx_graphs import Net


def unrounded(model):
    """A new model, with the same inputs and outputs, in which each quantized activation is a float."""
    graph, net = model.graph, Net()
    net.initializers += graph.initializer
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear") or node.input[0] in constants:
            net.nodes.append(node)
            continue
        x, scale, zero = *node.input[:2], numpy_helper.to_array(constants[node.input[2]])
        limits, (result,) = np.iinfo(zero.dtype), node.output
        if node.op_type == "QuantizeLinear":
            levels = net.op(
                "Add", net.op("Div", x, scale, name=f"{result}.steps"), float(zero), name=f"{result}.levels"
            )
            net.op("Clip", levels, float(limits.min), float(limits.max), name=result)
        else:
            net.op("Mul", net.op("Sub", x, float(zero), name=f"{result}.steps"), scale, name=result)
    body = helper.make_graph(net.nodes, graph.name, graph.input, graph.output, net.initializers)
    return helper.make_model(body, opset_imports=model.opset_import, ir_version=model.ir_version)
