"""Why a model's results may be further from another runtime's than rounding alone would suggest."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from npu.dialects import nn
from npu.dialects.ir import output_names, place_of
from npu.dialects.nn.sample import range_of, sample_of
from npu.dialects.tensors import F16, Array, spec_of
from npu.passes.graph.precision.accuracy import has_nothing_finite, steepest_loss
from npu.passes.graph.precision.flow import is_constant, is_view
from npu.passes.graph.precision.ranges import F16_MAX


def lost_accuracy(before: FuncOp, after: FuncOp, output: str, error: float, limit: float) -> str:
    parts = [f"fp16 gives output {output!r} an error of {error:g} on the sample, above the limit of {limit:g}"]
    if loss := steepest_loss(before, after, output):
        place = f"{place_of(loss.op)} ({loss.op.operator.name})"
        parts.append(f"it grows most at {place}, from {loss.before:.2g} to {loss.after:.2g}")
        if isinstance(loss.op.operator, nn.Softmax) and _is_masked(loss.op):
            parts.append("a row that is all masked, as left padding makes, gets other weights in fp16")
    return "; ".join([*parts, "--precision relaxed stays within the limit, and keep changes no type"])


def unmeasured(function: FuncOp, expected: Sequence[Array] | None) -> list[str]:
    """An error is measured only where the model's own result is finite."""
    advice = "give a sample of real inputs"
    if has_nothing_finite(sample_of(function) or ()):
        return [f"the sample has no finite number, so neither overflow nor error was measured; {advice}"]
    outputs = zip(output_names(function), expected or (), strict=False)
    names = ", ".join(repr(name) for name, array in outputs if has_nothing_finite([array]))
    return [f"the model gives no finite number for {names}, so no error was measured there; {advice}"] if names else []


def _is_masked(softmax: nn.ComputeOp) -> bool:
    scores = softmax.operands[0].owner
    return isinstance(scores, nn.ComputeOp) and (range_of(scores) or (0, 0))[0] < -F16_MAX


def magnified_outputs(function: FuncOp) -> list[str]:
    """An exponential turns the absolute error of its operand, which grows with that operand, into a relative one."""
    returned = function.body.block.last_op
    assert returned is not None
    for name, value in zip(output_names(function), returned.operands, strict=True):
        while isinstance(op := value.owner, nn.ComputeOp) and (is_view(op) or isinstance(op.operator, nn.Cast)):
            value = op.operands[0]
        if not isinstance(op, nn.ComputeOp) or not isinstance(op.operator, nn.Softmax | nn.Sigmoid | nn.Exp):
            continue
        if spec_of(op.operands[0].type).dtype == F16:
            return [
                f"output {name!r} is the {op.operator.name} of fp16 values, which magnifies their error, at times to "
                "several percent; give a sample with --inputs to measure it"
            ]
    return []


def dynamic_quantization(function: FuncOp) -> list[str]:
    """One rounding that falls the other way is a whole step, which tips many in the next layer, and so on."""
    ops = [op for op in function.body.ops if isinstance(op, nn.ComputeOp) and isinstance(op.operator, nn.Quantize)]
    dynamic = [op for op in ops if op.spec.size > 1 and not is_constant(op.operands[1])]
    if len(dynamic) < 2:
        return []
    return [
        f"dynamic quantization, at {place_of(dynamic[0])} and {len(dynamic) - 1} more, magnifies the last bit of a "
        "float, so results can differ from another runtime's by as much as quantizing changed them; "
        "compile the float model to compare closely"
    ]
