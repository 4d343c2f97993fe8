"""Ops that rearrange elements in a regular way, and those that make constants."""

from npu.compiler.frontends.coreml.table import chosen, mil
from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops import constants, shapes
from npu.compiler.frontends.onnx.tensor import Tensor, checked_axis, constant, ints
from npu.dialects.tensors import F32, I32, Shape


@mil("tile")
def tile(x: Tensor, reps: Tensor) -> Tensor:
    return shapes.tile(x, reps)


@mil("reshape")
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """A 0 stands for the size of the axis that is as far from the end."""
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape, -len(shape))]
    return shapes.reshape(x, constant(sizes, I32), allowzero=1)


@mil("expand_dims")
def expand_dims(x: Tensor, axes: Shape) -> Tensor:
    return shapes.unsqueeze(x, axes)


@mil("squeeze")
def squeeze(x: Tensor, axes: Shape | None = None) -> Tensor:
    return shapes.squeeze(x, axes and tuple(axis for axis in axes if x.shape[axis] == 1))


@mil("flatten2d")
def flatten2d(x: Tensor, axis: int = 1) -> Tensor:
    return shapes.flatten(x, axis=axis)


@mil("transpose")
def transpose(x: Tensor, perm: Shape) -> Tensor:
    return views.transpose(x, tuple(map(x.axis, perm)))


@mil("reverse")
def reverse(x: Tensor, axes: Shape = ()) -> Tensor:
    return views.sliced(x, {x.axis(axis): range(x.shape[axis])[::-1] for axis in axes or range(x.rank)})


@mil("concat")
def concat(values: list[Tensor], axis: int, interleave: bool = False) -> Tensor:
    parts = [x if x.rank else views.reshape(x, (1,)) for x in values]
    whole = views.concat(parts, axis := parts[0].axis(axis))
    return views.reshape(views.stack(parts, axis + 1), whole.shape) if interleave else whole


@mil("stack")
def stack(values: list[Tensor], axis: int) -> Tensor:
    return views.stack(values, checked_axis(axis, values[0].rank + 1))


@mil("split")
def split(x: Tensor, axis: int, num_splits: int = 1, split_sizes: Shape = ()) -> list[Tensor]:
    return shapes.split(x, split_sizes, axis=axis, outputs=num_splits)


@mil("pad")
def pad(x: Tensor, pad: Shape, mode: str = "constant", constant_val: float = 0.0) -> Tensor:
    others = (0,) * (x.rank - len(pad) // 2)
    how = chosen("mode", mode, {"constant": "constant", "reflect": "reflect", "replicate": "edge"})
    return shapes.pad(x, others + pad[::2] + others + pad[1::2], float(constant_val), mode=how)


@mil("shape")
def shape_of(x: Tensor) -> Tensor:
    return constant(x.shape, I32)


@mil("fill")
def fill(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return views.broadcast(value or constant(0, F32), ints(shape, "the shape"))


@mil("fill_like")
def fill_like(ref_tensor: Tensor, value: Tensor | None = None) -> Tensor:
    return fill(shape_of(ref_tensor), value)


@mil("range_1d")
def range_1d(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return constants.arange(start, end, step)
