"""Lays out a function's tensors in HBM, and joins the stages of its nuGraphs into one kernel."""

import keyword
import re
from collections.abc import Sequence
from math import prod

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue, Use

from npu.dialects import nn
from npu.dialects.ir import OpError, input_names, output_names, terminator
from npu.dialects.nki.program import Kernel, KernelBuffer, Stage
from npu.dialects.nki.tiles import HBM, held_dtype
from npu.dialects.nugraph import GraphOp, Largest, PutRows, TakeRows
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F64, Spec, spec_of, without_units
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.superopt.ramps import affine_form
from npu.passes.superopt.rows.in_place import is_standalone, storage_of, updates_in_place
from npu.passes.superopt.storage import dense_base, is_addressing

_RESERVED = re.compile(r"nl|nisa|nki|kernel|range|min|max|stage\d+|([a-z])\1\d*(_size|_count|_rounds)?|.*_view")
"""The names that emitted source has its own uses for."""


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII).lstrip("_0123456789") or "tensor"


class HbmLayout:
    """Gives each value of a function its view of HBM. Arguments and weights come in; the rest is allocated.

    A constant that `iota` or `memset` can make is no weight. The result of a `put_rows` lies where its operand did.
    """

    def __init__(self, function: FuncOp, chip: TrainiumChip) -> None:
        block = function.body.block
        self.function, self.returned = function, list(terminator(block).operands)
        self.buffers: dict[str, KernelBuffer] = {}
        self.operands: dict[str, SSAValue] = {}
        self._views: dict[SSAValue, HbmView] = {}
        for argument, name in zip(block.args, input_names(function), strict=True):
            self._pass_in(argument, name)
        in_place = updates_in_place(block, dict.fromkeys(block.args))
        for op in block.ops:
            if isinstance(op, nn.ConstantOp):
                if (view := _generated(op, chip)) is None:
                    self._pass_in(op.result, "weight")
                else:
                    self._views[op.result] = view
            elif isinstance(nn.operator_of(op), PutRows) and op not in in_place:
                raise OpError(op, f"'{op.name}' overwrites a tensor that must stay as it is; give it a copy")
            elif not (isinstance(op, GraphOp) or is_addressing(op) or is_standalone(op) or op is block.last_op):
                raise OpError(op, f"'{op.name}' is outside any nuGraph; run build-nugraph first")
        for value, name in zip(self.returned, output_names(function), strict=True):
            base = storage_of(value)
            if isinstance(base, BlockArgument) and base is not dense_base(value):
                continue
            if base in self._views or not (
                isinstance(base.owner, GraphOp) or _is_concat(base) or is_standalone(base.owner)
            ):
                raise OpError(terminator(block), f"'{name}' is not computed by a nuGraph; run build-nugraph first")
            self._views[base] = self.allocate(name, spec_of(value.type))
        self.results = tuple(self._views[storage_of(value)].buffer.name for value in self.returned)
        self._views |= {base: self._reshaped(self._views[base], base) for base in map(storage_of, self.returned)}

    def allocate(self, wanted: str, spec: Spec) -> HbmView:
        stem = identifier(wanted)
        if keyword.iskeyword(stem) or _RESERVED.fullmatch(stem):
            stem += "_"
        names = (f"{stem}{count}" if count > 1 else stem for count in range(1, len(self.buffers) + 2))
        name = next(name for name in names if name not in self.buffers)
        self.buffers[name] = KernelBuffer(name, HBM, spec.shape or (1,), held_dtype(spec.dtype))
        return HbmView.whole(name, spec.shape, held_dtype(spec.dtype))

    def _pass_in(self, value: SSAValue, name: str) -> None:
        shape, dtype = spec_of(value.type)
        if dtype == F64:
            raise OpError(self.function, f"'{name}' is float64, which Trainium lacks; use float32")
        self._views[value] = self.allocate(name, Spec(shape, dtype))
        self.operands[self._views[value].buffer.name] = value

    def _reshaped(self, view: HbmView, value: SSAValue) -> HbmView:
        shape = spec_of(value.type).shape
        unmoved = view.reshaped(shape) if without_units(view.shape) == without_units(shape) else None
        return unmoved or HbmView.whole(view.buffer.name, shape, view.buffer.dtype)

    def view(self, value: SSAValue) -> HbmView:
        if value not in self._views:
            self._views[value] = self._locate(value)
        return self._views[value]

    def whole_views(self, op: Operation, *values: SSAValue) -> list[HbmView]:
        """For an op that needs each to be all of a tensor, in order, unless it is generated."""
        views = list(map(self.view, values))
        for view in (x for x in views if not x.is_generated):
            is_in_order = view.strides == HbmView.of(view.buffer, view.shape).strides
            if not (is_in_order and view.size == prod(self.buffers[view.buffer.name].shape)):
                raise OpError(op, f"'{op.name}' needs its operands whole in HBM; run build-nugraph first")
        return views

    def _locate(self, value: SSAValue) -> HbmView:
        op, spec = value.owner, spec_of(value.type)
        for use in value.uses:
            if isinstance(joined := use.operation, nn.ComputeOp) and isinstance(joined.operator, nn.Concat):
                axis, start = joined.operator.axis, joined.operator.starts(*joined.operand_specs)[use.index]
                return self.view(joined.result).sliced(axis, range(start, start + spec.shape[axis]))
        if not isinstance(op, nn.ComputeOp) or isinstance(op.operator, nn.Concat | TakeRows | Largest):
            return self.allocate(value.name_hint or "between", spec)
        view = self.view(op.operands[0])
        if isinstance(op.operator, nn.Transpose):
            return view.transposed(op.operator.permutation)
        if isinstance(op.operator, nn.Slice):
            for axis, taken in enumerate(op.operator.ranges()):
                view = view.sliced(axis, taken)
            return view
        return self._reshaped(view, value)

    def kernel(self, stages: Sequence[Stage]) -> Kernel:
        used = {name for stage in stages for name in stage.sources}
        allocated = tuple(x for name, x in self.buffers.items() if name in used and name not in self.operands)
        return Kernel(tuple(self.buffers[name] for name in self.operands), allocated, self.results, tuple(stages))


def _generated(op: nn.ConstantOp, chip: TrainiumChip) -> HbmView | None:
    if not all(map(_can_generate, op.result.uses)) or not (form := affine_form(op.value)):
        return None
    is_possible = ("iota" if any(form.steps) else "memset") in chip.instructions
    return HbmView.generated(form.first, op.spec.shape, form.steps, op.spec.dtype) if is_possible else None


def _can_generate(use: Use) -> bool:
    is_transfer = isinstance(nn.operator_of(use.operation), TakeRows | PutRows)
    is_row_numbers = is_transfer and use.index == len(use.operation.operands) - 1
    return isinstance(use.operation, GraphOp) or is_row_numbers


def _is_concat(value: SSAValue) -> bool:
    return isinstance(nn.operator_of(value), nn.Concat)
