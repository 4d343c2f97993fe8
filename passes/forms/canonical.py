"""What the graph passes change, as patches.

A pass replaces a value only with an equal one. So where an op survives with a new operand, that operand is a patch
for the old one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.context import NpuContext
from npu.dialects.ir import new_module
from npu.dialects.nn.graph import BlockWriter, Tensor, walk
from npu.dialects.tensors import Shape, tensor_type
from npu.passes.forms.form import Form, Patch, Uses
from npu.passes.registry import load_pass
from npu.passes.solvers.orders import post_order


@dataclass(frozen=True)
class Canonical(Form):
    """Each connected stretch that the graph passes rewrite is a site."""

    name = "canonical-form"

    def patches(self, uses: Uses) -> Iterator[Patch]:
        passes = "canonicalize", "cancel-transposes", "canonicalize", "fold-affine", "cse-checksum"
        return (patch for patch in changes_by(uses, passes) if any(_difference(patch, uses)))

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        """Only dropping work on attention's heads. Elsewhere a fold can break up what the compiler takes as a GELU."""
        dropped, added = _difference(patch, uses)
        return not added and all(len(shape) == 4 for _, shape in dropped)


def _difference(patch: Patch, uses: Uses) -> tuple[Counter[tuple[str, Shape]], Counter[tuple[str, Shape]]]:
    """The arithmetic that a patch drops and that it adds. A product's bias counts as the sum that ONNX has for it."""

    def work(tensors: Iterable[Tensor]) -> Counter[tuple[str, Shape]]:
        computed = [(x.operator, x) for x in tensors if x.operator and not isinstance(x.operator, nn.Reshape)]
        biased = [x for operator, x in computed if isinstance(operator, nn.Contraction) and x.operands[2:]]
        named = [(operator.name, x) for operator, x in computed] + [(nn.Add.name, x) for x in biased]
        return Counter((name, x.spec.shape) for name, x in named)

    old, new = work(uses.replaced_by(patch)), work(x for x in walk(patch.values(), uses.order) if x not in uses.order)
    return old - new, new - old


def changes_by(uses: Uses, passes: Sequence[str]) -> Iterator[Patch]:
    """Folding would move arithmetic across quantizers, so changes next to one are left out."""
    for patch in _connected(_changes(uses, passes), uses):
        region = uses.replaced_by(patch)
        around = (x for tensor in region for x in (tensor, *tensor.operands, *uses.users[tensor]))
        if not any(isinstance(x.operator, nn.Quantize | nn.Dequantize) for x in around):
            yield patch


def _changes(uses: Uses, passes: Sequence[str]) -> Patch:
    graph = uses.graph
    block = Block(arg_types=[tensor_type(x.spec) for x in graph.inputs])
    writer = BlockWriter(block, graph.inputs)
    writer.write(graph.computed)
    block.add_op(terminator := ReturnOp(*(writer[x] for x in graph.outputs)))
    module = new_module(
        block, [f"in{at}" for at in range(len(graph.inputs))], [f"out{at}" for at in range(len(graph.outputs))]
    )
    tensors: dict[SSAValue, Tensor] = {value: x for x, value in writer.known.items() if isinstance(x, Tensor)}
    for name in passes:
        load_pass(name)().apply(NpuContext(), module)
    changes: Patch = {}
    for op in block.ops:
        if isinstance(op, nn.ComputeOp | nn.ConstantOp) and op.result not in tensors:
            tensors[op.result] = Tensor.read(op, [tensors[x] for x in op.operands])
            continue
        before = graph.outputs if op is terminator else tensors[op.results[0]].operands
        for old, value in zip(before, op.operands, strict=True):
            if old in uses.order and tensors[value] is not old:
                changes[old] = tensors[value]
    return changes


def _connected(changes: Patch, uses: Uses) -> list[Patch]:
    """Changes that share a new tensor, or one that they replace, pay off only together."""
    groups: dict[int, Patch] = {}
    owners: dict[Tensor, int] = {}
    inner = uses.replaced_by(changes) - changes.keys()
    for number, (old, new) in enumerate(changes.items()):
        made = [x for x in walk([new], uses.order) if x.operator and x not in uses.order]
        touched = [*made, *post_order([old], lambda x: [y for y in x.operands if y in inner])]
        groups[number] = {}
        for other in sorted({owners[x] for x in touched if x in owners}):
            groups[number] |= groups.pop(other)
            owners.update({x: number for x, owner in owners.items() if owner == other})
        groups[number][old] = new
        owners.update(dict.fromkeys(touched, number))
    return list(groups.values())
