"""What the convolution cores and the planar engine compute. Tensors are groups x channels x height x width."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu.compiler.simulate.ane.accumulator import sum_products
from npu.compiler.simulate.ane.kernels import Kernel
from npu.compiler.simulate.ane.tables import look_up
from npu.dialects.ane.task import Task
from npu.dialects.ane.values import (
    CONVOLUTION,
    INVERSE_ROOT,
    REDUCTIONS,
    RELU,
    SECOND_NEGATED,
)
from npu.dialects.tensors import F16, F32, Array

_PATCH_ELEMENTS = 1 << 20
"""How much of a convolution's patch matrix to build at a time."""
_COMBINERS = (np.add, np.multiply, np.maximum, np.minimum, lambda a, b: np.square(a + b))


def _half(bits: int) -> np.float32:
    return np.float32(np.uint16(bits).view(F16))


def _operand(x: Array) -> Array:
    """A NaN acts as +inf."""
    x = x.astype(F32)
    x[np.isnan(x)] = np.inf
    return x


def _rounded(x: Array) -> Array:
    """inf - inf and 0 * inf give +0."""
    return np.where(np.isnan(x), 0, x).astype(F16)


def run_cores(task: Task, source: Array, kernel: Kernel | None) -> tuple[Array, bool]:
    """The result, and whether a sum was infinite, which an activation can hide."""
    sums = _operand(source)
    if task["OpMode"] == CONVOLUTION:
        assert kernel is not None
        sums = _convolve(task, sums, kernel)
    result = _rounded(sums * _half(task["PostScale"]))
    if task["NonlinearMode"] == RELU:
        result[np.signbit(result)] = 0
    for table, channels in kernel.tables if kernel else ():
        result[:, channels] = look_up(table, result[:, channels])
    return result.transpose(0, 3, 2, 1) if task["TransposeOut"] else result, bool(np.isinf(sums).any())


def _convolve(task: Task, source: Array, kernel: Kernel) -> Array:
    groups, outputs, inputs, height, width = kernel.weights.shape
    rows, columns = task["Hout"], task["Wout"]
    # With unicast, each output channel is a group of its own.
    sets = groups * outputs if task["UnicastEn"] else groups
    weights, bias = kernel.weights.reshape(sets, -1, inputs * height * width), kernel.bias.reshape(sets, -1)
    weights = _operand(weights)
    padded = np.zeros((sets, inputs, (rows - 1) * task["Sy"] + height, (columns - 1) * task["Sx"] + width), F32)
    inner = padded[:, :, task["Py"] : task["Py"] + task["Hin"], task["Px"] : task["Px"] + task["Win"]]
    inner[...] = source.reshape(sets, inputs, *source.shape[2:])[:, :, : inner.shape[2], : inner.shape[3]]
    windows = sliding_window_view(padded, (height, width), (2, 3))[:, :, :: task["Sy"], :: task["Sx"]]
    patches = windows.transpose(0, 1, 4, 5, 2, 3)
    step = max(1, _PATCH_ELEMENTS * rows // patches.size)
    strips = [patches[..., top : top + step, :] for top in range(0, rows, step)]
    sums = [sum_products(weights, strip.reshape(sets, weights.shape[-1], -1), bias) for strip in strips]
    return np.concatenate(sums, -1).reshape(groups, outputs, rows, columns)


def run_planar(task: Task, first: Array, second: Array | None = None, gain: Array | None = None) -> Array:
    """Nothing is rounded to fp16 on the way."""
    x = -_operand(first) if task["FirstSrc"] else _operand(first)
    if second is not None:
        x = _COMBINERS[task["PlanarOp"]](x, -_operand(second) if task["SecSrc"] == SECOND_NEGATED else _operand(second))
    if gain is not None:
        x = x * _operand(gain)
    x = x * _half(task["Scale"]) + _half(task["Bias"])
    if task["TaskType"] in REDUCTIONS:
        x = x.max((2, 3), keepdims=True) if task["Reduce"] else x.sum((2, 3), np.float64, keepdims=True)
    x = x * np.uint32(task["FinalScale"]).view(F32)
    if task["Finish"]:
        x = (x + _half(task["Epsilon"])) ** (-0.5 if task["Finish"] == INVERSE_ROOT else -1.0)
    result = _rounded(x)
    if task["ReluEn"]:
        result[np.signbit(result)] = 0
    return result
