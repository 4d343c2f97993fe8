"""Lays out a function's tensors in HBM, and joins the stages of its nuGraphs into one kernel."""

import keyword
import re
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.ir import OpError, input_names, output_names, terminator
from npu.dialects.nki.program import Buffer, Kernel, Stage
from npu.dialects.nki.tiles import HBM
from npu.dialects.nugraph import GraphOp
from npu.dialects.tensors import F64, I32, Spec, is_integer, spec_of, without_units
from npu.passes.nki.codegen.windows import Window
from npu.passes.superopt.storage import dense_base, is_addressing

_RESERVED = re.compile(r"nl|nisa|nki|kernel|range|min|stage\d+|([a-z])\1\d*(_size)?|.*_view")
"""The names that emitted source has its own uses for."""


class Memory:
    """Gives each value of a function its window. Arguments and weights come in; the rest is allocated."""

    def __init__(self, function: FuncOp) -> None:
        block = function.body.block
        self.function, self.returned = function, list(terminator(block).operands)
        self.buffers: dict[str, Buffer] = {}
        self.operands: dict[str, SSAValue] = {}
        self._windows: dict[SSAValue, Window] = {}
        for argument, name in zip(block.args, input_names(function), strict=True):
            self._pass_in(argument, name)
        for op in block.ops:
            if isinstance(op, nn.ConstantOp):
                self._pass_in(op.result, "weight")
            elif not (isinstance(op, GraphOp) or is_addressing(op) or op is block.last_op):
                raise OpError(op, f"'{op.name}' is outside any nuGraph; run build-nugraph first")
        for value, name in zip(self.returned, output_names(function), strict=True):
            base = dense_base(value)
            if base in self._windows or not (isinstance(base.owner, GraphOp) or _is_concat(base)):
                raise OpError(terminator(block), f"'{name}' is not computed by a nuGraph; run build-nugraph first")
            self._windows[base] = self.allocate(name, spec_of(value.type))
        self.results = tuple(self._windows[dense_base(value)].name for value in self.returned)
        self._windows |= {base: self._reshaped(self._windows[base], base) for base in map(dense_base, self.returned)}

    def allocate(self, wanted: str, spec: Spec) -> Window:
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII).lstrip("_0123456789") or "tensor"
        if keyword.iskeyword(stem) or _RESERVED.fullmatch(stem):
            stem += "_"
        names = (f"{stem}{count}" if count > 1 else stem for count in range(1, len(self.buffers) + 2))
        name = next(name for name in names if name not in self.buffers)
        self.buffers[name] = Buffer(name, HBM, spec.shape or (1,), spec.dtype)
        return Window.whole(name, *spec)

    def _pass_in(self, value: SSAValue, name: str) -> None:
        shape, dtype = spec_of(value.type)
        if dtype == F64:
            raise OpError(self.function, f"'{name}' is float64, which Trainium lacks; use float32")
        narrow = I32 if is_integer(dtype) and dtype.itemsize > I32.itemsize else np.dtype(dtype)
        self._windows[value] = self.allocate(name, Spec(shape, narrow))
        self.operands[self._windows[value].name] = value

    def _reshaped(self, window: Window, value: SSAValue) -> Window:
        shape = spec_of(value.type).shape
        same = tuple(walk.size for walk in window.walks) == without_units(shape)
        return window if same else Window.whole(window.name, shape, window.dtype)

    def window(self, value: SSAValue) -> Window:
        if value not in self._windows:
            self._windows[value] = self._locate(value)
        return self._windows[value]

    def _locate(self, value: SSAValue) -> Window:
        op, spec = value.owner, spec_of(value.type)
        for use in value.uses:
            if isinstance(joined := use.operation, nn.ComputeOp) and isinstance(joined.operator, nn.Concat):
                ranges, axis = [range(size) for size in spec.shape], joined.operator.axis
                start = joined.operator.starts(*joined.operand_specs)[use.index]
                ranges[axis] = range(start, start + spec.shape[axis])
                return self.window(joined.result).sliced(joined.spec.shape, ranges)
        if not isinstance(op, nn.ComputeOp) or _is_concat(value):
            return self.allocate("between", spec)
        window, shape = self.window(op.operands[0]), op.operand_specs[0].shape
        if isinstance(op.operator, nn.Transpose):
            return window.transposed(shape, op.operator.permutation)
        if isinstance(op.operator, nn.Slice):
            return window.sliced(shape, op.operator.ranges())
        return self._reshaped(window, value)

    def kernel(self, stages: Sequence[Stage]) -> Kernel:
        used = {name for stage in stages for name in stage.sources}
        allocated = tuple(x for name, x in self.buffers.items() if name in used and name not in self.operands)
        return Kernel(tuple(self.buffers[name] for name in self.operands), allocated, self.results, tuple(stages))


def _is_concat(value: SSAValue) -> bool:
    return isinstance(nn.operator_of(value), nn.Concat)
