"""`build-nugraph`: cut a function of `nn` ops into nuGraphs, where values would go to HBM anyway."""

from dataclasses import dataclass, field
from functools import partial
from math import copysign, isfinite, isnan
from typing import Literal

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from npu.dialects import facts, nn
from npu.dialects.ir import OpError, functions, label
from npu.dialects.nn.graph import walk
from npu.dialects.nn.simplify.matching import producer
from npu.dialects.nugraph import GraphOp, PutRows, Spill
from npu.dialects.target import has_chip, load_target, target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import BF16, BOOL, F32, Array, DType, Spec, is_float, padded, spec_of, tensor_type
from npu.passes.graph.cse_checksum import merge_equal_ops
from npu.passes.graph.decompose import decompose_ops
from npu.passes.graph.rewrite import remove_dead_ops, rewrite
from npu.passes.superopt.axes import refine_axes
from npu.passes.superopt.expressions import Expr, Variant, number, source
from npu.passes.superopt.indexing import expand_indexing
from npu.passes.superopt.mask_folding import fold_masks
from npu.passes.superopt.masks import generate_masks, split_repeating_masks
from npu.passes.superopt.pieces import split_into_pieces
from npu.passes.superopt.predicates import LARGEST, finite_masks, guard_logarithms, plain_comparison
from npu.passes.superopt.primitives import Primitives, rearranged
from npu.passes.superopt.refusals import is_exact, refusal
from npu.passes.superopt.rows.in_place import caches_in, is_overwritten, is_standalone, prepare_transfers
from npu.passes.superopt.rows.updates import lower_updates
from npu.passes.superopt.running_sums import raise_running_sum
from npu.passes.superopt.scalars import absorb_scalar_casts
from npu.passes.superopt.storage import (
    MOST_NODES,
    MOST_PRODUCTS,
    dense_base,
    expand_repeat,
    is_addressing,
    is_relabelling,
    prepare,
)
from npu.passes.superopt.variants import build_block

_MOST_NODES_BEFORE_PRODUCT = 24
"""A product is a cheap place to cut."""


@dataclass(frozen=True)
class BuildNugraph(ModulePass):
    """Gather `nn` ops into nuGraphs of one variant each. Only views, transfers of rows and top-k stay outside."""

    name = "build-nugraph"
    takes, gives = "nn", "nugraph"

    precision: Literal["keep", "native"] = "keep"
    """`native` rounds the operands of fp32 matrix products to bf16."""
    in_place: bool = True
    """Whether an argument that is updated and returned, as a KV cache is, may be overwritten."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            block, chip = function.body.block, _chip(op)
            caches = caches_in(op, function) if self.in_place else {}
            lower_updates(chip, block, caches)
            decompose_ops(block, _is_kept_whole)
            products = [x for x in block.ops if isinstance(nn.operator_of(x), nn.MatMul) and _may_narrow(x)]
            if self.precision == "native" and products:
                nodes = [label(x) for x in products]
                change = {"tensor": "operands", "from": "f32", "to": "bf16", "reason": "the matrix type"}
                facts.extend(op, "precision_changes", [{"nodes": nodes, **change}])
            for rule in (raise_running_sum, expand_repeat, partial(expand_indexing, chip)):
                rewrite(block, rule)
            if any(map(is_standalone, block.ops)):
                merge_equal_ops(block)  # Keys and values go to the same rows of their caches.
            split_into_pieces(chip, block)
            refine_axes(block)
            split_into_pieces(chip, block)  # Slices now reach past the reshapes that have vanished.
            if has_masks := "affine_select" in chip.instructions:
                split_repeating_masks(block)
            for rule in (*[generate_masks] * has_masks, plain_comparison, finite_masks):
                rewrite(block, rule)
            guard_logarithms(block)
            remove_dead_ops(block)
            prepare(block)
            prepare_transfers(block, caches)
            immediates = absorb_scalar_casts(block)
            rewrite(block, fold_masks)
            _Cutter(block, self.precision == "native", immediates).cut()


def _chip(module: ModuleOp) -> TrainiumChip:
    chip = target_of(module, TrainiumChip) if has_chip(module) else load_target(TrainiumChip.EXAMPLE)
    assert isinstance(chip, TrainiumChip)
    return chip


def _is_kept_whole(op: nn.ComputeOp) -> bool:
    """These are decomposed inside a nuGraph, so that no cut falls within one."""
    return isinstance(op.operator, nn.Softmax | nn.LayerNorm | nn.RmsNorm | nn.Gelu | nn.Recurrence | Spill)


def _splat(value: SSAValue) -> Array | None:
    constant = nn.constant_value(value)
    return None if constant is None else constant.splat()


def _type_read(op: Operation) -> DType:
    return spec_of(op.operands[0].type).dtype


def _may_narrow(product: Operation) -> bool:
    """One whose rows are truth values only picks, as a gather does, and so rounds nothing."""
    cast = producer(dense_base(product.operands[0]), nn.Cast)
    return _type_read(product) == F32 and not (cast and _type_read(cast) == BOOL)


def _is_widened_input(op: nn.ComputeOp) -> bool:
    """Whether it is an exact cast of an argument or a constant, which each graph that reads it can do for itself."""
    is_exact_cast = isinstance(op.operator, nn.Cast) and is_exact(_type_read(op), op.spec.dtype)
    is_given = not isinstance(op.operands[0].owner, nn.ComputeOp | GraphOp)
    users = (use.operation for use in op.result.uses)
    in_graphs = all(isinstance(x, nn.ComputeOp) and not (is_addressing(x) or is_standalone(x)) for x in users)
    return is_exact_cast and is_given and in_graphs and not is_overwritten(op.operands[0])


@dataclass
class _Segment:
    ops: list[nn.ComputeOp] = field(default_factory=list)
    nodes: dict[SSAValue, Expr] = field(default_factory=dict)
    inputs: dict[SSAValue, Expr] = field(default_factory=dict)
    matrix_types: list[DType] = field(default_factory=list)
    waiting: list[Operation] = field(default_factory=list)
    """Views of its results, which must follow it."""


class _Cutter:
    """Segments are runs of consecutive ops, so they cannot depend on each other in a circle."""

    def __init__(self, block: Block, narrows: bool, immediates: dict[SSAValue, float]) -> None:
        self.block, self.narrows, self.immediates = block, narrows, immediates
        values = [*block.args, *(result for op in block.ops for result in op.results)]
        self.rank = max([2, *(spec_of(value.type).rank for value in values)])
        self.segment = _Segment()

    def cut(self) -> None:
        for op in list(self.block.ops):
            if op is self.block.last_op:
                self._close(op)
            elif is_addressing(op):
                if self._reads_segment(op):
                    self.segment.waiting.append(op)
            elif is_standalone(op):
                # The segment may read what is about to be overwritten.
                if self._reads_segment(op) or isinstance(nn.operator_of(op), PutRows):
                    self._close(op)
            elif isinstance(op, nn.ComputeOp) and not _is_widened_input(op):
                if self._must_close(op):
                    self._close(op)
                self._add(op)
        self._erase_unused()

    def _reads_segment(self, op: Operation) -> bool:
        return any(x in self.segment.nodes or x.owner in self.segment.waiting for x in op.operands)

    def _erase_unused(self) -> None:
        pending = list(self.block.ops)[:-1]
        while pending:
            if (op := pending.pop()).parent is not None and not any(result.uses for result in op.results):
                pending += [x.owner for x in op.operands if isinstance(x.owner, Operation)]
                self.block.erase_op(op)

    def _matrix_type(self, op: nn.ComputeOp) -> DType:
        """Integers are multiplied in fp32, and 8-bit floats in bf16, which holds them all."""
        read = _type_read(op)
        return F32 if not is_float(read) else BF16 if (self.narrows and _may_narrow(op)) or read.itemsize == 1 else read

    def _must_close(self, op: nn.ComputeOp) -> bool:
        segment, size = self.segment, len(walk(self.segment.nodes.values()))
        if isinstance(op.operator, nn.MatMul):
            types = segment.matrix_types
            is_full = len(types) >= MOST_PRODUCTS or size > _MOST_NODES_BEFORE_PRODUCT
            if is_full or any(other != self._matrix_type(op) for other in types):
                return True
        return size > MOST_NODES or any(self._needs_hbm(x, op) for x in op.operands)

    def _needs_hbm(self, value: SSAValue, reader: nn.ComputeOp) -> bool:
        """Whether a value comes from this segment through a real reshape, a slice, a rounding or a spill."""
        while is_relabelling(op := value.owner):
            assert isinstance(op, Operation)
            value = op.operands[0]
        if not isinstance(op, nn.ComputeOp):
            return False
        rounds = isinstance(op.operator, nn.Cast) and not is_exact(_type_read(op), op.spec.dtype)
        is_stored = isinstance(op.operator, Spill) or (rounds and not self._works_in(reader, op.spec.dtype))
        return op in self.segment.waiting or (is_stored and value in self.segment.nodes)

    def _works_in(self, op: nn.ComputeOp, dtype: DType) -> bool:
        """Whether it is arithmetic in the 16-bit floats of an argument, all of which the chip does in fp32.

        A cast back to that type, as after a softmax in fp32, then rounds no more than any other step would.
        """
        is_given = (
            is_float(dtype) and dtype.itemsize == 2 and any(spec_of(x.type).dtype == dtype for x in self.block.args)
        )
        return is_given and isinstance(op.operator, nn.MatMul | nn.Mul | nn.Add) and _type_read(op) == dtype

    def _node(self, value: SSAValue) -> Expr:
        op, shape = value.owner, padded(spec_of(value.type).shape, self.rank)
        if value in self.segment.nodes:
            return self.segment.nodes[value]
        if isinstance(op, nn.ComputeOp) and _is_widened_input(op):
            return self._node(op.operands[0])
        if not is_relabelling(op):
            return self.segment.inputs.setdefault(value, source(len(self.segment.inputs), shape))
        assert isinstance(op, nn.ComputeOp)
        x = self._node(op.operands[0])
        if isinstance(op.operator, nn.Transpose):
            return Primitives(op.spec.rank)(op.operator, x)
        return rearranged(x, shape)

    def _operand(self, op: nn.ComputeOp, value: SSAValue) -> Expr:
        """A constant that is the same throughout becomes a number, if the other operands give the shape."""
        if not isinstance(op.operator, nn.Elementwise) or (splat := _splat(value)) is None:
            return self._node(value)
        shapes = [padded(spec_of(x.type).shape, self.rank) for x in op.operands if _splat(x) is None]
        if not shapes or np.broadcast_shapes(*shapes) != padded(op.spec.shape, self.rank):
            return self._node(value)
        amount = self.immediates.get(value, float(splat.astype(F32)))
        if isnan(amount):
            return self._node(value)
        return number(amount if isfinite(amount) else copysign(LARGEST, amount))

    def _add(self, op: nn.ComputeOp) -> None:
        if cause := refusal(op):
            raise OpError(op, cause)
        try:
            node = Primitives(max(x.rank for x in op.operand_specs))(
                op.operator, *(self._operand(op, x) for x in op.operands)
            )
        except VerifyException as error:
            raise OpError(op, f"'{op.name}' {error} on Trainium; docs/trainium.md lists what is supported") from None
        self.segment.ops.append(op)
        self.segment.nodes[op.result] = node
        if isinstance(op.operator, nn.MatMul):
            self.segment.matrix_types.append(self._matrix_type(op))

    def _close(self, anchor: Operation) -> None:
        segment, self.segment = self.segment, _Segment()
        members: set[Operation] = set(segment.ops)

        def escapes(value: SSAValue) -> bool:
            outside = [use.operation for use in value.uses if use.operation not in members]
            return any(not is_relabelling(op) or escapes(op.results[0]) for op in outside)

        results = [value for value in segment.nodes if escapes(value)]
        if not results:
            return
        body = Block(arg_types=[tensor_type(Spec(node.shape, F32)) for node in segment.inputs.values()])
        places = {op.operator: op.location for op in reversed(segment.ops)}
        names = {node: value.name_hint for value, node in segment.nodes.items() if value.name_hint and node.operands}
        build_block(body, [Variant(tuple(segment.nodes[value] for value in results))], places, names)
        specs, matrix = [spec_of(value.type) for value in results], next(iter(segment.matrix_types), F32)
        named_after = max(reversed(segment.ops), key=lambda op: op.operator.macs(*op.operand_specs))
        graph = GraphOp.of(list(segment.inputs), specs, matrix, body, named_after.location)
        self.block.insert_op_before(graph, anchor)
        for op in segment.waiting:
            self.block.detach_op(op)
            self.block.insert_op_before(op, anchor)
        for old, new in zip(results, graph.results, strict=True):
            old.replace_all_uses_with(new)
