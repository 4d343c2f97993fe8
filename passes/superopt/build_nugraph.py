"""`build-nugraph`: cut a function of `nn` ops into nuGraphs, where values would go to HBM anyway."""

from dataclasses import dataclass, field
from math import copysign, isfinite, isnan
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from npu.dialects import facts, nn
from npu.dialects.ir import OpError, functions, label
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import GraphOp
from npu.dialects.tensors import BF16, F16, F32, DType, Spec, padded, spec_of, tensor_type
from npu.passes.graph.decompose import decompose_ops
from npu.passes.graph.rewrite import rewrite
from npu.passes.superopt.expressions import Expr, Variant, number, source
from npu.passes.superopt.predicates import ArithmeticBuilder
from npu.passes.superopt.primitives import Primitives, rearranged
from npu.passes.superopt.running_sums import raise_running_sum
from npu.passes.superopt.scalars import absorb_scalar_casts
from npu.passes.superopt.storage import is_addressing, is_relabelling, prepare
from npu.passes.superopt.variants import build_block

_MOST_PRODUCTS = 3
_MOST_NODES, _MOST_NODES_BEFORE_PRODUCT = 64, 24
"""Search grows quickly with a graph's size, and a product is a cheap place to cut."""
_FLOATS = (F32, BF16, F16)
_LARGEST = 3.4e38


@dataclass(frozen=True)
class BuildNugraph(ModulePass):
    """Gather `nn` ops into nuGraphs of one variant each. Only views stay outside."""

    name = "build-nugraph"
    takes, gives = "nn", "nugraph"

    precision: Literal["keep", "native"] = "keep"
    """`native` rounds the operands of fp32 matrix products to bf16."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            block = function.body.block
            decompose_ops(block, _is_kept_whole, ArithmeticBuilder)
            products = [x for x in block.ops if isinstance(nn.operator_of(x), nn.MatMul) and _type_read(x) == F32]
            if self.precision == "native" and products:
                nodes = [label(x) for x in products]
                change = {"tensor": "operands", "from": "f32", "to": "bf16", "reason": "the matrix type"}
                facts.extend(op, "precision_changes", [{"nodes": nodes, **change}])
            rewrite(block, raise_running_sum)
            prepare(block)
            _Cutter(block, products if self.precision == "native" else []).cut()


def _is_kept_whole(op: nn.ComputeOp) -> bool:
    """These are decomposed inside a nuGraph, so that no cut falls within one. An op on other types is refused."""
    is_real = all(spec.dtype in _FLOATS for spec in (op.spec, *op.operand_specs))
    return not is_real or isinstance(op.operator, nn.Softmax | nn.LayerNorm | nn.RmsNorm | nn.Gelu)


def _type_read(op: Operation) -> DType:
    return spec_of(op.operands[0].type).dtype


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

    def __init__(self, block: Block, narrowed: list[Operation]) -> None:
        self.block, self.narrowed = block, narrowed
        self.immediates = absorb_scalar_casts(block)
        values = [*block.args, *(result for op in block.ops for result in op.results)]
        self.rank = max([2, *(spec_of(value.type).rank for value in values)])
        self.segment = _Segment()

    def cut(self) -> None:
        for op in list(self.block.ops):
            if op is self.block.last_op:
                self._close(op)
            elif is_addressing(op):
                if any(x in self.segment.nodes or x.owner in self.segment.waiting for x in op.operands):
                    self.segment.waiting.append(op)
            elif isinstance(op, nn.ComputeOp):
                if self._must_close(op):
                    self._close(op)
                self._add(op)
        self._erase_unused()

    def _erase_unused(self) -> None:
        pending = list(self.block.ops)[:-1]
        while pending:
            if (op := pending.pop()).parent is not None and not any(result.uses for result in op.results):
                pending += [x.owner for x in op.operands if isinstance(x.owner, Operation)]
                self.block.erase_op(op)

    def _matrix_type(self, op: nn.ComputeOp) -> DType:
        return BF16 if op in self.narrowed else _type_read(op)

    def _must_close(self, op: nn.ComputeOp) -> bool:
        segment, size = self.segment, len(walk(self.segment.nodes.values()))
        if isinstance(op.operator, nn.MatMul):
            types = segment.matrix_types
            is_full = len(types) >= _MOST_PRODUCTS or size > _MOST_NODES_BEFORE_PRODUCT
            if is_full or any(other != self._matrix_type(op) for other in types):
                return True
        return size > _MOST_NODES or any(map(self._needs_hbm, op.operands))

    def _needs_hbm(self, value: SSAValue) -> bool:
        """Whether a value comes from this segment through a real reshape, a slice or a rounding."""
        while is_relabelling(op := value.owner):
            assert isinstance(op, Operation)
            value = op.operands[0]
        if not isinstance(op, nn.ComputeOp):
            return False
        rounds = isinstance(op.operator, nn.Cast) and op.spec.dtype not in (F32, _type_read(op))
        return op in self.segment.waiting or (rounds and value in self.segment.nodes)

    def _node(self, value: SSAValue) -> Expr:
        op, shape = value.owner, padded(spec_of(value.type).shape, self.rank)
        if value in self.segment.nodes:
            return self.segment.nodes[value]
        if not is_relabelling(op):
            return self.segment.inputs.setdefault(value, source(len(self.segment.inputs), shape))
        assert isinstance(op, nn.ComputeOp)
        x = self._node(op.operands[0])
        if isinstance(op.operator, nn.Transpose):
            return Primitives(op.spec.rank)(op.operator, x)
        return rearranged(x, shape)

    def _operand(self, op: nn.ComputeOp, value: SSAValue) -> Expr:
        """A constant that is the same throughout becomes a number, if the other operand gives the shape."""
        constant = nn.constant_value(value)
        splat = None if constant is None else constant.splat()
        shapes = [padded(spec_of(x.type).shape, self.rank) for x in op.operands if nn.constant_value(x) is None]
        has_shape = isinstance(op.operator, nn.Elementwise) and padded(op.spec.shape, self.rank) in shapes
        if splat is None or not has_shape:
            return self._node(value)
        amount = self.immediates.get(value, float(splat.astype(F32)))
        if isnan(amount):
            raise OpError(op, "a constant is NaN, which cannot be proved with; remove it")
        return number(amount if isfinite(amount) else copysign(_LARGEST, amount))

    def _add(self, op: nn.ComputeOp) -> None:
        try:
            if op.spec.dtype not in _FLOATS:
                raise VerifyException(f"gives {op.spec.dtype}, but only float32, bfloat16 and float16 are supported")
            node = Primitives(op.operand_specs[0].rank)(op.operator, *(self._operand(op, x) for x in op.operands))
        except VerifyException as error:
            raise OpError(op, f"'{op.name}' {error} on Trainium; docs/trainium.md lists what is") from None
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
        build_block(body, [Variant(tuple(segment.nodes[value] for value in results))])
        specs, matrix = [spec_of(value.type) for value in results], next(iter(segment.matrix_types), F32)
        named_after = max(reversed(segment.ops), key=lambda op: op.operator.macs(*op.operand_specs))
        graph = GraphOp.of(list(segment.inputs), specs, matrix, body, named_after.location)
        self.block.insert_op_before(graph, anchor)
        for op in segment.waiting:
            self.block.detach_op(op)
            self.block.insert_op_before(op, anchor)
        for old, new in zip(results, graph.results, strict=True):
            old.replace_all_uses_with(new)
