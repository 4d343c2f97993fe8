"""`ane-lower`: a function of `nn` ops becomes one `ane.program` of steps, with the host's few steps around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.ane import ProgramOp
from npu.dialects.ane.image import BARS, FIRST_SURFACE_BAR, KERNEL_BAR, Surface
from npu.dialects.ane.steps import Home
from npu.dialects.ir import OpError, functions, terminator
from npu.dialects.nn.data import raw_bytes
from npu.dialects.nn.graph import Tensor, read_function
from npu.dialects.nn.sample import drop_sample
from npu.dialects.target import NeuralEngine, target_of
from npu.dialects.tensors import F16, Spec, is_float, spec_of
from npu.passes.ane.lowering.chain import Chain
from npu.passes.ane.lowering.driver import Lowering
from npu.passes.ane.lowering.host import HostSplit, divide
from npu.passes.ane.lowering.nan_tests import ask_the_scores
from npu.passes.ane.lowering.rules import has_task
from npu.passes.ane.lowering.steps import TaskSpec
from npu.passes.ane.lowering.views import PitchedBuffer, PitchedView, pitch
from npu.passes.ane.statistics import record_statistics
from npu.passes.ane.steps_ir import write_steps
from npu.passes.graph.decompose import decompose_ops
from npu.passes.graph.precision.flow import is_constant
from npu.passes.graph.rewrite import remove_dead_ops, rewrite


@dataclass(frozen=True)
class AneLower(ModulePass):
    """Lower nn ops to the fp16 steps of one program for the Neural Engine, and leave the host's few ops around it."""

    name = "ane-lower"
    takes, gives = "nn", "ane"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if not any(isinstance(each, ProgramOp) for each in function.body.ops):
                self._convert(op, function, target_of(op, NeuralEngine))

    def _convert(self, module: ModuleOp, function: FuncOp, chip: NeuralEngine) -> None:
        decompose_ops(function.body.block, has_task)
        rewrite(function.body.block, ask_the_scores)
        drop_sample(function)
        division, chain = divide(function), Chain(chip)
        tensors = read_function(function, Tensor)
        returned = {tensors[value] for value in terminator(function.body.block).operands}
        lowering = Lowering(chain, list(tensors.values()), returned)
        lowering.lower([tensors[op.result] for op in division.engine])
        outputs = {value: lowering.output(tensors[value]) for value in _results(function, division)}
        facts.extend(module, "warnings", list(lowering.warnings))
        values = {tensor: value for value, tensor in tensors.items()}
        given = [(values[tensor], view) for tensor, view in lowering.inputs.items()]
        inputs = dict(sorted(given, key=lambda entry: _position(function, entry[0])))
        has_product = any(isinstance(op.operator, nn.MatMul) for op in division.engine)
        steps = chain.finished()
        bars = _number_bars(function, steps, [*inputs.values()], [*outputs.values()], has_product)
        homes, constants = {buffer: Home(bar) for buffer, bar in bars.items()}, bytearray()
        for buffer, array in chain.constants.items():
            homes[buffer] = Home(KERNEL_BAR, len(constants))
            constants += raw_bytes(array).data
        record_statistics(module, function, division, [*inputs], [*outputs])
        anchor = division.after[0] if division.after else terminator(function.body.block)
        _gather_at_end(function, division)
        host = nn.Builder.before(anchor)
        program = ProgramOp.of(
            [(host.cast(value, F16), _surface(view, bars)) for value, view in inputs.items()],
            [(Spec(view.shape, F16), _surface(view, bars)) for view in outputs.values()],
            list(write_steps(steps, homes)),
            kernels=nn.constant_of(np.frombuffer(constants, np.uint8)) if constants else None,
        )
        function.body.block.insert_op_before(program, anchor)
        for value, result in zip(outputs, program.results, strict=True):
            converted = host.cast(result, spec_of(value.type).dtype)
            value.replace_uses_with_if(
                converted, lambda use: use.operation in division.after or not use.operation.results
            )
        remove_dead_ops(function.body.block)


def _results(function: FuncOp, division: HostSplit) -> list[SSAValue]:
    """What the engine gives back. If it has nothing to compute, it at least copies the float outputs."""
    last, engine = terminator(function.body.block), set(division.engine)
    results = [x for op in (last, *division.after) for x in op.operands if x.owner in engine]
    results = results or [x for x in last.operands if is_float(spec_of(x.type).dtype) and not is_constant(x)]
    if not results:
        raise OpError(function, "no output needs any float arithmetic, so the Neural Engine has nothing to do")
    return list(dict.fromkeys(results))


def _position(function: FuncOp, value: SSAValue) -> int:
    return function.args.index(value) if value in function.args else len(function.args)


def _number_bars(
    function: FuncOp,
    steps: Sequence[TaskSpec],
    inputs: Sequence[PitchedView],
    outputs: Sequence[PitchedView],
    has_product: bool,
) -> dict[PitchedBuffer, int]:
    """As Apple does: the outputs follow the first input of the last task, but come first with a matrix product."""
    if len(inputs) + len(outputs) > BARS - FIRST_SURFACE_BAR:
        raise OpError(
            function,
            f"{len(inputs)} inputs and {len(outputs)} outputs need more than the engine's {BARS - FIRST_SURFACE_BAR} "
            "base addresses; join some of them into one tensor, or compile a part of the model",
        )
    given = dict.fromkeys(view.buffer for view in inputs)
    read = [x.buffer for step in reversed(steps) for x in (*step.sources, step.kernel) if x and x.buffer in given]
    order = list(dict.fromkeys([*read, *given]))
    first = 0 if has_product else 1
    order[first:first] = [view.buffer for view in outputs]
    return {buffer: bar for bar, buffer in enumerate(order, FIRST_SURFACE_BAR)}


def _surface(view: PitchedView, bars: dict[PitchedBuffer, int]) -> Surface:
    *batch, channels, height, width = (1, 1, 1, *view.shape)
    if view.buffer.width != width:
        batch, channels, height, width = [], view.size, 1, 1
    return Surface(bars[view.buffer], prod(batch), channels, height, width, height * pitch(width), pitch(width))


def _gather_at_end(function: FuncOp, division: HostSplit) -> None:
    block = function.body.block
    for op in division.after:
        block.insert_op_before(block.detach_op(op), terminator(block))
