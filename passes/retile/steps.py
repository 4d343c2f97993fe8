"""Divides a graph into the steps that another compiler is likely to run as one, and that tiles must not part."""

from npu.dialects import nn
from npu.passes.tiling.nodes import FusedNode, Unit
from npu.passes.tiling.tensors import TiledGraph, TiledTensor

_FINISHES = (nn.Relu, nn.Maximum, nn.Minimum, nn.Mul, nn.Add, nn.Quantize)


def has_quantization(graph: TiledGraph) -> bool:
    return any(isinstance(tensor.operator, nn.Quantize | nn.Dequantize) for tensor in graph.computed)


def _is_decoded(tensor: TiledTensor) -> bool:
    """Whether this is a dequantization, or dequantized weights rearranged."""
    source = tensor
    while isinstance(source.operator, nn.Reshape | nn.Transpose):
        (source,) = source.operands
    return isinstance(source.operator, nn.Dequantize) and (source is tensor or bool(source.operands[0].constant))


def _own_copy(tensor: TiledTensor) -> TiledTensor:
    if not _is_decoded(tensor):
        return tensor
    return tensor.with_operands(
        tensor.operands if isinstance(tensor.operator, nn.Dequantize) else map(_own_copy, tensor.operands)
    )


def _finishes(user: TiledTensor, tensor: TiledTensor) -> bool:
    """Whether `user` is a clamp, a gain, a bias or a quantization of `tensor`."""
    is_local = isinstance(user.operator, _FINISHES) and user.spec.shape == tensor.spec.shape
    return is_local and all(x is tensor or x.constant for x in user.operands)


def _gates(user: TiledTensor, step: list[TiledTensor]) -> bool:
    """Whether `user` joins a tensor with an elementwise function of that tensor alone, as a leaky ReLU does."""
    if not all(x.operator and x.operator.kind is nn.Kind.MAP for x in (user, *step)):
        return False
    others = {x.operands[0] if isinstance(x.operator, nn.Dequantize) else x for x in user.operands}
    sources = {x for member in step for x in member.operands if not x.constant and x not in step}
    return len(sources) == 1 and sources <= others


def steps_of(graph: TiledGraph) -> tuple[TiledGraph, list[FusedNode]]:
    """An op with what dequantizes its operands and what finishes its result, so a quantized op stays in one piece."""
    graph = graph.rewritten(
        lambda tensor, operands: tensor.with_operands(map(_own_copy, operands)) if not _is_decoded(tensor) else None
    )
    users, outputs = graph.users(), set(graph.outputs)
    members: dict[TiledTensor, list[TiledTensor]] = {}
    for tensor in graph.computed:
        absorbed = [
            x
            for x in tensor.operands
            if not x.in_dram and len(users[x]) == 1 and x not in outputs
            if _is_decoded(x) or _finishes(tensor, x) or _gates(tensor, members[x])
        ]
        members[tensor] = [*(member for x in absorbed for member in members.pop(x)), tensor]
    return graph, list(map(_node, members.values()))


def _node(members: list[TiledTensor]) -> FusedNode:
    joins = any(isinstance(member.operator, nn.Concat) for member in members)
    reductions = (member for member in members if member.operator and member.operator.kind is nn.Kind.REDUCTION)
    return FusedNode(Unit.JOIN if joins else Unit.VECTOR, members, next(reductions, None))
