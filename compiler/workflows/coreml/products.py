"""The ops that multiply by a weight, seen alike: `linear`, `conv`, and `matmul` with a constant matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from npu.compiler.mil.blobs import Data
from npu.compiler.mil.editor import Editor
from npu.compiler.mil.schema import FP16, Message, Sizes, Var
from npu.compiler.mil.weights import Weight, emit, stored_bits
from npu.passes.ane.split_kernel_dma import KernelTransfer


def resized(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True)
class Product:
    editor: Editor
    op: Message
    keys: tuple[str, str]
    """The parameters that take the activation and the weight."""
    x: Var
    y: Var
    weight: Weight
    bias: Weight | None
    depth_axes: tuple[int, int]
    """The axis that is summed over, in `x` and in the weight."""
    output_axes: tuple[int, int]
    """The axis of the output channels, in `y` and in the weight."""
    is_grouped: bool

    @property
    def depth(self) -> int:
        return self.weight.shape[self.depth_axes[1]]

    @property
    def outputs(self) -> int:
        return self.weight.shape[self.output_axes[1]]

    @property
    def transfer(self) -> KernelTransfer:
        """As stored. coremltools writes a bias of zeros for a layer that has none, so that does not count."""
        has_bias = self.bias is not None and (not isinstance(self.bias, Data) or bool(self.bias.array().any()))
        term_bits = -(-stored_bits(self.weight) // (self.outputs * self.depth))
        return KernelTransfer(self.outputs, self.depth, term_bits, has_bias)

    @property
    def macs(self) -> int:
        return elements(self.y) * prod(self.weight.shape) // self.outputs

    def copy(self, shape: Sizes, x: Var, weight: Weight | None = None, **changes: Var | None) -> Var:
        given = {self.keys[0]: x} | ({self.keys[1]: emit(weight, self.editor.build)} if weight else {})
        return self.editor.build.like(self.op, shape, **given, **changes)

    def partial_sums(self, cuts: Sequence[range]) -> Var:
        """The sum of a product for each range of the terms. The first has the bias."""
        build, sums = self.editor.build, []
        for cut in cuts:
            weight, changes = self.weight.sliced(self.depth_axes[1], cut.start, cut.stop), dict[str, Var | None]()
            if cut.start and (bias := self.editor.operand(self.op, "bias")):
                changes["bias"] = build.const(np.zeros(self.outputs, bias.element.dtype), "bias")
            elif cut.start:
                changes["bias"] = None
            sums.append(self.copy(self.y.shape, part(self.editor, self.x, self.depth_axes[0], cut), weight, **changes))
        return reduce(lambda a, b: build("add", a.shape, a.element, x=a, y=b), sums)


def elements(x: Var) -> int:
    """A flexible size counts as 1."""
    return prod(size or 1 for size in x.shape)


def product_of(editor: Editor, op: Message) -> Product | None:
    """Only in fp16, since the engine takes no other."""
    if op.type not in ("linear", "conv", "matmul") or (y := editor.result(op)) is None or y.element != FP16:
        return None
    keys = ("x", "weight") if op.type != "matmul" else ("x", "y") if editor.weight(op, "y") else ("y", "x")
    x, weight, bias = editor.operand(op, keys[0]), editor.weight(op, keys[1]), editor.weight(op, "bias")
    if x is None or weight is None or len(weight.shape) < 2 or 0 in weight.shape or ("bias" in op.inputs and not bias):
        return None
    last, rank = len(x.shape) - 1, len(weight.shape)
    if op.type == "matmul":
        if last < 1 or prod(weight.shape[:-2]) > 1:
            return None
        # Of the last two axes, a left operand is summed over the second and a right one over the first.
        x_place, w_place = (int((key == "x") != bool(editor.parameter(op, f"transpose_{key}"))) for key in keys)
        depth_axes = last - 1 + x_place, rank - 2 + w_place
        output_axes = len(y.shape) - (1 if keys[1] == "y" else 2), rank - 1 - w_place
    else:
        axis = 1 if op.type == "conv" else last
        depth_axes, output_axes = (axis, 1), (axis, 0)
    is_grouped = editor.parameter(op, "groups", 1) != 1
    return Product(editor, op, keys, x, y, weight, bias, depth_axes, output_axes, is_grouped)


def pieces(editor: Editor, x: Var, axis: int) -> list[tuple[range, Var]]:
    """What `x` is joined from along an axis, and where each piece lies. Empty if it is not."""
    op, found, start = editor.producer(x, "concat"), [], 0
    if op is None or editor.parameter(op, "axis") not in (axis, axis - len(x.shape)):
        return []
    for piece in editor.operands(op, "values"):
        found.append((range(start, start := start + (piece.shape[axis] or 0)), piece))
    return found if start == x.shape[axis] and editor.parameter(op, "interleave", False) is False else []


def joined(editor: Editor, parts: list[Var], axis: int) -> Var:
    shape = resized(parts[0].shape, axis, sum(x.shape[axis] or 0 for x in parts))
    return (
        parts[0]
        if len(parts) == 1
        else editor.build("concat", shape, parts[0].element, values=parts, axis=axis, interleave=False)
    )


def part(editor: Editor, x: Var, axis: int, cut: range) -> Var:
    """Taken from the pieces of `x` if it has any, so that a tensor that is too large need never be whole."""
    if len(cut) == x.shape[axis]:
        return x
    parts = [
        part(editor, piece, axis, range(max(cut.start, at.start) - at.start, min(cut.stop, at.stop) - at.start))
        for at, piece in pieces(editor, x, axis)
        if at.start < cut.stop and cut.start < at.stop
    ]
    return joined(editor, parts, axis) if parts else editor.build.slice(x, {axis: cut})
