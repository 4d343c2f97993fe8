"""Rebuilds the work of all the experts as the work of the chosen ones."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import reshaped, shape_of
from npu.dialects.nn.space import Access
from npu.dialects.tensors import Shape, spec_of, with_entry
from npu.passes.graph.patterns.routing import Choice

_DEEPEST_EXPERT = 64
"""In ops."""


class NotExpertsError(Exception):
    """The values are not made in the same way from different weights, or their work is needed elsewhere too."""


class Picker:
    """A slot is one choice of one token. The expert in each slot runs on all the tokens.

    What is built and then not used is dead, and is left for the caller to remove.
    """

    def __init__(self, build: nn.Builder, choice: Choice) -> None:
        self.build, self.experts = build, choice.experts
        chosen = spec_of(choice.indices.type).size
        self.saves = chosen < choice.experts
        """Whether some expert is sure to be left out."""
        self.count = chosen if self.saves else 1
        self.slots = build(nn.Slice((0,), (self.count,)), reshaped(build, choice.indices, (chosen,)))
        self._built: dict[object, SSAValue] = {}
        self._tables: dict[tuple[nn.Constant, ...], SSAValue] = {}
        self._replaced: set[Operation] = set()

    def separate(self, results: Sequence[SSAValue]) -> list[SSAValue]:
        """Stand-ins for one result of each expert."""
        shape = shape_of(results[0])
        parts = [reshaped(self.build, self._in_slot(results, slot), (1, *shape)) for slot in range(self.count)]
        self._check(results)
        spread = self._spread(self.build(nn.Concat(0), *parts), 0)
        rows = [self.build(nn.Slice((e, *[0] * len(shape)), (1, *shape)), spread) for e in range(self.experts)]
        return [reshaped(self.build, row, shape) for row in rows]

    def stacked(self, results: SSAValue, axis: int) -> SSAValue:
        """A stand-in for a tensor that has the experts' results along an axis."""
        picked = self._picked(results, axis)
        self._check([results])
        return self._spread(picked, axis)

    def _check(self, results: Sequence[SSAValue]) -> None:
        inner = (x for op in self._replaced for x in op.results if x not in results)
        is_private = all(use.operation in self._replaced for x in inner for use in x.uses)
        if not is_private or not any(isinstance(nn.operator_of(op), nn.Contraction) for op in self._replaced):
            raise NotExpertsError

    def _spread(self, picked: SSAValue, axis: int) -> SSAValue:
        """From an entry for each slot to one for each expert: that of a slot that has the expert, or else the first."""
        build, dtype = self.build, spec_of(self.slots.type).dtype
        hits = build(nn.Compare("eq"), self.slots, build.constant(np.arange(self.experts, dtype=dtype)[:, None]))
        numbers, zero = build.constant(np.arange(self.count, dtype=dtype)), build.constant(np.zeros((), dtype))
        places = build(nn.Reduce("max", (1,)), build(nn.Select(), hits, numbers, zero))
        return build(nn.Gather(axis), picked, build(nn.Reshape((self.experts,)), places))

    def _in_slot(self, peers: Sequence[SSAValue], slot: int, depth: int = 0) -> SSAValue:
        """Of one value for each expert, that of the expert in a slot."""
        first, key = peers[0], (*peers, slot)
        if all(peer is first for peer in peers):
            return first
        if key in self._built:
            return self._built[key]
        if depth > _DEEPEST_EXPERT or any(peer.type != first.type for peer in peers):
            raise NotExpertsError
        constants = tuple(constant for peer in peers if (constant := nn.constant_value(peer)))
        ops = [peer.owner for peer in peers if isinstance(peer.owner, nn.ComputeOp)]
        if len(constants) == len(peers):
            value = first if len(set(constants)) == 1 else self._row(constants, slot)
        elif len(ops) == len(peers) and len({(op.operator, len(op.operands)) for op in ops}) == 1:
            self._replaced.update(ops)
            columns = zip(*(op.operands for op in ops), strict=True)
            operands = [self._in_slot(column, slot, depth + 1) for column in columns]
            value = replace(self.build, location=ops[0].location)(ops[0].operator, *operands)
        else:
            raise NotExpertsError
        return self._built.setdefault(key, value)

    def _row(self, constants: tuple[nn.Constant, ...], slot: int) -> SSAValue:
        shape, build = constants[0].spec.shape, self.build
        if not self.saves:
            return build.constant(constants[0])  # Nothing will use it, so the weights need not be stacked.
        if constants not in self._tables:
            rows = [nn.derive(nn.Reshape((1, *shape)), constant) for constant in constants]
            self._tables[constants] = build.constant(nn.derive(nn.Concat(0), *rows))
        index = build(nn.Reshape(()), build(nn.Slice((slot,), (1,)), self.slots))
        return build(nn.Gather(0), self._tables[constants], index)

    def _picked(self, value: SSAValue, axis: int, depth: int = 0) -> SSAValue:
        """Of a tensor with an equal share of `axis` for each expert, the shares of the slots."""
        if (value, axis) not in self._built:
            op = value.owner
            follows = isinstance(op, nn.ComputeOp) and depth < _DEEPEST_EXPERT
            found = self._through(op, axis, depth + 1) if follows and isinstance(op, nn.ComputeOp) else None
            self._built[value, axis] = found or self._gathered(value, axis)
        return self._built[value, axis]

    def _narrowed(self, shape: Shape, axis: int) -> Shape:
        return with_entry(shape, axis, shape[axis] // self.experts * self.count)

    def _gathered(self, value: SSAValue, axis: int) -> SSAValue:
        shape = shape_of(value)
        split = nn.Reshape((*shape[:axis], self.experts, shape[axis] // self.experts, *shape[axis + 1 :]))
        table = self.build.folded(split, value)
        return self.build(nn.Reshape(self._narrowed(shape, axis)), self.build(nn.Gather(axis), table, self.slots))

    def _through(self, op: nn.ComputeOp, axis: int, depth: int) -> SSAValue | None:
        """The op on the slots' shares of its operands, if the experts do not mix in it."""
        operator, shape = op.operator, self._narrowed(op.spec.shape, axis)
        if operator == nn.Concat(axis) and len(op.operands) == self.experts:
            operands = [self._in_slot(tuple(op.operands), slot) for slot in range(self.count)]
        elif (axes := self._expert_axes(op, axis)) is not None:
            pairs = zip(op.operands, axes, strict=True)
            operands = [x if at is None else self._picked(x, at, depth) for x, at in pairs]
            if isinstance(operator, nn.Reshape | nn.Broadcast):
                operator = replace(operator, shape=shape)
            elif isinstance(operator, nn.Slice):
                operator = replace(operator, sizes=shape)
        else:
            return None
        self._replaced.add(op)
        return replace(self.build, location=op.location)(operator, *operands)

    def _expert_axes(self, op: nn.ComputeOp, axis: int) -> list[int | None] | None:
        """For each operand, the axis that becomes `axis` of the result, if it has one."""
        if isinstance(op.operator, nn.Reshape):
            before, outer = op.operand_specs[0].shape, prod(op.spec.shape[:axis])
            axes = [at for at, size in enumerate(before) if prod(before[:at]) == outer and size % self.experts == 0]
            return [axes[0]] if axes else None
        space = nn.space_of(op.operator, *op.operand_specs)
        if space.granules[axis] > 1 or isinstance(op.operator, nn.Conv | nn.Pool | nn.Pad | nn.Concat | nn.Gather):
            return None
        found: list[int | None] = []
        for accesses, spec in zip(space.maps, op.operand_specs, strict=True):
            at = next((at for at, access in enumerate(accesses) if access.axis == axis), None)
            if at is not None and (accesses[at] != Access(axis) or spec.shape[at] != op.spec.shape[axis]):
                return None
            found.append(at)
        return found
