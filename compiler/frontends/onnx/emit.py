"""Builds the IR of a finished graph of tensors."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from npu.compiler.frontends.onnx.tensor import Tensor, computed
from npu.compiler.frontends.onnx.weights import unfolded
from npu.dialects import ir, nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import tensor_type


def emit_module(
    inputs: Mapping[str, Tensor], outputs: Sequence[tuple[str, Tensor]], values: dict[Tensor, SSAValue] | None = None
) -> ModuleOp:
    """An input without elements, such as a cache before the first token, does not become an argument.

    `values` is filled with the value of each input and computed tensor.
    """
    arguments = {name: tensor for name, tensor in inputs.items() if not tensor.empty}
    block = Block(arg_types=[tensor_type(tensor.spec) for tensor in arguments.values()])
    values = {} if values is None else values
    values.update(zip(arguments.values(), block.args, strict=True))
    constants: dict[nn.Constant, SSAValue] = {}

    def value_of(tensor: Tensor, user: nn.Builder) -> SSAValue:
        if tensor.constant is None:
            return values[tensor]
        if tensor.constant not in constants:
            constants[tensor.constant] = user.constant(tensor.constant)
        return constants[tensor.constant]

    def factor_of(tensor: Tensor, user: nn.Builder) -> SSAValue:
        """Each product dequantizes its own weights, so that no floats wait for a later one."""
        steps: dict[Tensor, SSAValue] = {}
        for step in unfolded(tensor):
            assert step.operator is not None
            steps[step] = user(step.operator, *[steps.get(x) or value_of(x, user) for x in step.operands])
        return steps.get(tensor) or value_of(tensor, user)

    for tensor in computed([tensor for _, tensor in outputs]):
        assert tensor.operator is not None and tensor.node is not None
        build = nn.Builder(block, ir.node_location(tensor.node))
        read = factor_of if isinstance(tensor.operator, nn.Contraction) else value_of
        values[tensor] = build(tensor.operator, *[read(operand, build) for operand in tensor.operands])

    results = {}
    for name, tensor in outputs:
        if tensor.empty:
            raise NpuError(f"output {name!r} is {tensor.spec}, which has no elements; give larger sizes, or remove it")
        results[name] = value_of(tensor, nn.Builder(block, ir.node_location(tensor.node or name)))
    block.add_op(ReturnOp(*results.values()))
    return ir.new_module(block, list(arguments), list(results))
