"""Branches and loops, which are followed at compile time."""

from collections.abc import Sequence

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import Body, converts
from npu.compiler.frontends.onnx.tensor import Tensor, checked_axis, constant, ints
from npu.dialects.errors import NpuError
from npu.dialects.limits import MAX_UNROLLED_STEPS
from npu.dialects.tensors import I64, Shape


def require_unrollable(steps: int) -> None:
    if steps > MAX_UNROLLED_STEPS:
        raise NpuError(f"{steps} steps are more than the {MAX_UNROLLED_STEPS} that can be unrolled")


def _holds(condition: Tensor) -> bool:
    return bool(condition.array("the condition").item())


@converts("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> list[Tensor]:
    return (then_branch if _holds(condition) else else_branch).run()


def _by_output(steps: Sequence[Sequence[Tensor]]) -> list[Sequence[Tensor]]:
    return list(zip(*steps, strict=True))


@converts("Loop")
def loop(trips: Tensor | None = None, condition: Tensor | None = None, *carried: Tensor, body: Body) -> list[Tensor]:
    (limit,) = ints(trips, "the trip count") if trips else (np.inf,)
    going, states = condition or constant(True), list(carried)
    steps: list[list[Tensor]] = []
    while len(steps) < limit and (condition is None or _holds(going)):
        require_unrollable(len(steps) + 1)
        going, *results = body.run(constant(len(steps), I64), going, *states)
        states = results[: len(carried)]
        steps.append(results[len(carried) :])
    return states + [views.stack(parts, 0) for parts in _by_output(steps)]


@converts("Scan")
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Shape = (),
    scan_input_directions: Shape = (),
    scan_output_axes: Shape = (),
    scan_output_directions: Shape = (),
) -> list[Tensor]:
    if any(x is None for x in inputs):
        raise NpuError("the batched form of opset 8 is not supported; export the model with a later opset")
    states, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    zeros = (0,) * num_scan_inputs
    axes = [x.axis(axis) for x, axis in zip(scanned, scan_input_axes or zeros, strict=True)]
    steps, count = [], scanned[0].shape[axes[0]]
    require_unrollable(count)
    for step in range(count):
        items = [
            views.take(x, np.array(-1 - step if backward else step), axis)
            for x, axis, backward in zip(scanned, axes, scan_input_directions or zeros, strict=True)
        ]
        results = body.run(*states, *items)
        steps.append(results[len(states) :])
        states = results[: len(states)]
    outputs = _by_output(steps)
    zeros = (0,) * len(outputs)
    return states + [
        views.stack(parts[::-1] if backward else parts, checked_axis(axis, parts[0].rank + 1))
        for parts, axis, backward in zip(
            outputs, scan_output_axes or zeros, scan_output_directions or zeros, strict=False
        )
    ]
