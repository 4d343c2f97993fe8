"""How the Neural Engine's results may differ from a graph's, when nothing is wrong with the program."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, read_graph
from npu.dialects.tensors import F16
from npu.passes.ane.lowering import scalar, tables
from npu.passes.graph.precision.noise import Arithmetic, TableError

_ABSOLUTE: dict[type, float] = {nn.Contraction: 2.0**-16, nn.Log: 2.0**-10, nn.Quantize: 0.5, nn.Requantize: 0.5}
"""The accumulator's step, the error of `logarithm`, and the rounding to integers that `dequantize` leaves out."""


def arithmetic(model: FuncOp, compiled: ModuleOp) -> Arithmetic:
    functions: dict[Tensor, scalar.Function] = {}
    errors: dict[Operation, TableError] = {}
    for tensor in read_graph(model, Tensor).computed:
        if tensor.origin and (function := scalar.extend(tensor, functions)):
            functions[tensor] = function
            if function.is_curved and (error := _table_error(function) or _table_error(scalar.alone(tensor))):
                errors[tensor.origin] = error
    return Arithmetic(stored=F16, absolute=_ABSOLUTE, tables=errors)


def _table_error(function: scalar.Function | None) -> TableError | None:
    """If the function gets fitted knots. Their tolerance is for the worst argument, and half of it is typical."""
    if function is None:
        return None
    values, size = function.values()
    if tables.activation_for(values, False, size) or not tables.activation_for(values, function.is_curved, size):
        return None
    near_zero = float(np.abs(values[np.abs(tables.POINTS) <= tables.NEAR_ZERO]).max())
    return TableError(tables.TOLERANCE / 2, min(size, near_zero))
