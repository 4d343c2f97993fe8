"""Mixtures of experts. A static graph runs every expert, and then discards the results of most.

Where those results are provably discarded, only the chosen experts run, on weights that are gathered from DRAM.
An expert that did not run is given the result of one that did, which its gate then multiplies by zero.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import producer, shape_of
from npu.dialects.tensors import Array, padded
from npu.passes.graph.patterns.picking import NotExpertsError, Picker
from npu.passes.graph.patterns.routing import Choice, Gates, choice_behind, gates_in


class _Role(NamedTuple):
    """What a value is to the op that reads it: the result of one expert, or those of all of them along an axis."""

    choice: Choice
    expert: int | None = None
    axis: int | None = None


class _Use(NamedTuple):
    op: nn.ComputeOp
    role: _Role


def route_experts(block: Block) -> int:
    """Gives the number of choices that pick experts."""
    ops, gates = [op for op in block.ops if isinstance(op, nn.ComputeOp)], gates_in(block)
    routed = {choice for op in ops if (choice := _gathers_weights(op))}
    uses: defaultdict[SSAValue, list[_Use]] = defaultdict(list)
    for op in ops:
        for value, role in _roles(op, gates):
            read, reader = _unweighted(value, op, role)
            uses[read].append(_Use(reader, role))
    peers: defaultdict[object, dict[int, SSAValue]] = defaultdict(dict)
    for value, ((first, role), *others) in uses.items():
        if 1 + len(others) < value.uses.get_length() or any(other.role != role for other in others):
            continue
        if role.expert is None:
            found = _run_chosen(role, first, [value])
        else:
            results = peers[role.choice, value.type, nn.operator_of(value)]
            results[role.expert] = value
            earliest = uses[next(iter(results.values()))][0].op
            complete = len(results) == role.choice.experts
            found = complete and _run_chosen(role, earliest, [results[expert] for expert in sorted(results)])
            if complete:
                results.clear()
        if found:
            routed.add(role.choice)
    return len(routed)


def _gathers_weights(op: nn.ComputeOp) -> Choice | None:
    """A model may itself pick its experts' matrices, and then needs no rewriting."""
    if not isinstance(op.operator, nn.Gather) or not nn.constant_value(op.operands[0]):
        return None
    choice, table = choice_behind(op.operands[1]), op.operand_specs[0]
    return choice if choice and table.rank > 2 and table.shape[op.operator.axis] == choice.experts else None


def _roles(op: nn.ComputeOp, gates: dict[SSAValue, Gates]) -> Iterator[tuple[SSAValue, _Role]]:
    """The operands of which an op needs only what belongs to the chosen experts."""
    if isinstance(op.operator, nn.Gather):
        (table, indices), axis = op.operands, op.operator.axis
        if (choice := choice_behind(indices)) and shape_of(table)[axis] == choice.experts:
            yield table, _Role(choice, axis=axis)
    if op.operator_class not in (nn.Mul, nn.MatMul, nn.Select):
        return
    for side in (0,) if op.operator_class is nn.Select else (0, 1):
        gate, value = op.operands[side], op.operands[1 - side]
        if gate not in gates or value in gates or (owners := gates[gate].owners(gate)) is None:
            continue
        choice, rank = gates[gate].choice, len(shape_of(value))
        if op.operator_class is nn.MatMul:
            if _counts_along(owners, owners.ndim - 1 - side, choice.experts):
                yield value, _Role(choice, axis=rank - 2 + side)
        elif owners.min() == owners.max():
            yield value, _Role(choice, expert=int(owners.min()))
        elif shape_of(value) == op.spec.shape:
            owners = owners.reshape(padded(owners.shape, rank))
            yield from ((value, _Role(choice, axis=a)) for a in range(rank) if _counts_along(owners, a, choice.experts))


def _unweighted(value: SSAValue, reader: nn.ComputeOp, role: _Role) -> tuple[SSAValue, nn.ComputeOp]:
    """An expert's own result and its reader, where each token's weight is applied before the gate."""
    product, chooser = producer(value, nn.Mul), role.choice.indices.owner
    if role.expert is None or not product or not value.has_one_use():
        return value, reader
    if isinstance(chooser, nn.ComputeOp) and chooser.is_before_in_block(product):
        for result, weight in (product.operands, product.operands[::-1]):
            if result.type == value.type != weight.type and shape_of(weight)[-1:] == (1,):
                return result, product
    return value, reader


def _counts_along(owners: Array, axis: int, experts: int) -> bool:
    return owners.shape[axis] == experts and bool((np.moveaxis(owners, axis, -1) == np.arange(experts)).all())


def _run_chosen(role: _Role, first_reader: nn.ComputeOp, results: list[SSAValue]) -> bool:
    """Whether these are the results of experts. If so, and if some cannot be chosen, only the chosen ones run."""
    picker = Picker(nn.Builder.before(first_reader), role.choice)
    try:
        stand_ins = picker.separate(results) if role.axis is None else [picker.stacked(results[0], role.axis)]
    except NotExpertsError:
        return False
    if picker.saves:
        for result, stand_in in zip(results, stand_ins, strict=True):
            result.replace_all_uses_with(stand_in)
    return True
