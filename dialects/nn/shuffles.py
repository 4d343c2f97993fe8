"""Pixel shuffles, which `nn` writes as a transpose between two reshapes."""

from math import prod
from typing import Literal, NamedTuple, TypeAlias

from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.movement import Reshape, Transpose
from npu.dialects.tensors import Shape

Mode: TypeAlias = Literal["DCR", "CRD"]
_DEEP_AXES: dict[Mode, str] = {"CRD": "ncijhw", "DCR": "nijchw"}
"""ONNX's modes, by where the row `i` and the column `j` within a block lie among the channels `c`."""
_WIDE_AXES = "nchiwj"


class Shuffle(NamedTuple):
    source: Tensor
    block: int
    mode: Mode


def least_rank(shape: Shape, permutation: Shape) -> tuple[Shape, Shape]:
    """The same transpose without axes of size 1, and with the axes that stay together merged."""
    kept = sorted(axis for axis in permutation if shape[axis] > 1)
    runs: list[list[int]] = []
    for axis in (axis for axis in permutation if shape[axis] > 1):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    return tuple(prod(shape[axis] for axis in run) for run in before), tuple(map(before.index, runs))


def _transpose(small: Shape, block: int, before: str, after: str) -> tuple[Shape, Shape]:
    """`small` has the fewer channels of the two images, and the fewer pixels."""
    sizes = dict(zip("nchwij", (*small, block, block), strict=True))
    return tuple(sizes[axis] for axis in before), tuple(map(before.index, after))


def _shuffled(build: TensorBuilder[Tensor], x: Tensor, transpose: tuple[Shape, Shape], result: Shape) -> Tensor:
    shape, permutation = transpose
    return build(Reshape(result), build(Transpose(permutation), build(Reshape(shape), x)))


def depth_to_space(build: TensorBuilder[Tensor], x: Tensor, block: int, mode: Mode = "DCR") -> Tensor:
    n, depth, h, w = x.spec.shape
    transpose = _transpose((n, depth // block**2, h, w), block, _DEEP_AXES[mode], _WIDE_AXES)
    return _shuffled(build, x, transpose, (n, depth // block**2, h * block, w * block))


def space_to_depth(build: TensorBuilder[Tensor], x: Tensor, block: int) -> Tensor:
    n, channels, h, w = x.spec.shape
    transpose = _transpose((n, channels, h // block, w // block), block, _WIDE_AXES, _DEEP_AXES["DCR"])
    return _shuffled(build, x, transpose, (n, channels * block**2, h // block, w // block))


def _parts(y: Tensor) -> tuple[Tensor, tuple[Shape, Shape]] | None:
    """The image and the transpose, if `y` is an image made from one by a transpose between two reshapes."""
    if not isinstance(y.operator, Reshape) or not isinstance(transpose := y.operands[0].operator, Transpose):
        return None
    (split,) = y.operands[0].operands
    if not isinstance(split.operator, Reshape) or not split.operands[0].spec.rank == y.spec.rank == 4:
        return None
    return split.operands[0], least_rank(split.spec.shape, transpose.permutation)


def _block(deep: Shape, wide: Shape) -> int:
    block = wide[2] // deep[2]
    fits = deep == (wide[0], wide[1] * block**2, *deep[2:]) and wide[2:] == (deep[2] * block, deep[3] * block)
    return block if block > 1 and fits else 0


def as_depth_to_space(y: Tensor) -> Shuffle | None:
    if (parts := _parts(y)) and (block := _block((x := parts[0]).spec.shape, y.spec.shape)):
        for mode, axes in _DEEP_AXES.items():
            if parts[1] == least_rank(*_transpose(y.spec.shape[:2] + x.spec.shape[2:], block, axes, _WIDE_AXES)):
                return Shuffle(x, block, mode)
    return None


def as_space_to_depth(y: Tensor) -> Shuffle | None:
    if (parts := _parts(y)) and (block := _block(y.spec.shape, (x := parts[0]).spec.shape)):
        transpose = _transpose(x.spec.shape[:2] + y.spec.shape[2:], block, _WIDE_AXES, _DEEP_AXES["DCR"])
        return Shuffle(x, block, "DCR") if parts[1] == least_rank(*transpose) else None
    return None
