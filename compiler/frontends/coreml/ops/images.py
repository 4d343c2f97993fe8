"""Convolutions, pools, and the ops that resize an image."""

from functools import partial
from typing import Any

from npu.compiler.frontends.coreml.table import Call, chosen, mil
from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops import convolution, pooling, resize, shapes
from npu.compiler.frontends.onnx.tensor import Tensor, cast, constant
from npu.dialects.tensors import I64, Shape

_AUTO_PADS = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER", "custom": "NOTSET"}
_SAMPLING = {
    "default": "asymmetric",
    "strict_align_corners": "align_corners",
    "align_corners": "align_corners",
    "unalign_corners": "half_pixel",
}
_RESIZE_OPSET = 19


def _padding(pad_type: str, pad: Shape) -> dict[str, Any]:
    """MIL lists the two ends of each axis together."""
    auto_pad = chosen("pad_type", pad_type, _AUTO_PADS)
    return {"auto_pad": auto_pad, "pads": pad[::2] + pad[1::2] if auto_pad == "NOTSET" else ()}


@mil("conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Shape = (),
    pad_type: str = "valid",
    pad: Shape = (),
    dilations: Shape = (),
    groups: int = 1,
) -> Tensor:
    weight, bias = cast(weight, x.dtype), bias and cast(bias, x.dtype)
    return convolution.conv(
        x, weight, bias, dilations=dilations, group=groups, strides=strides, **_padding(pad_type, pad)
    )


@mil("conv_transpose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    pad: Shape = (),
    output_shape: Shape = (),
    pad_type: str = "valid",
    strides: Shape = (),
    dilations: Shape = (),
    groups: int = 1,
) -> Tensor:
    """With explicit pads, `output_shape` says how much is added at the end."""
    weight, bias, padding = cast(weight, x.dtype), bias and cast(bias, x.dtype), _padding(pad_type, pad)
    run = partial(convolution.conv_transpose, x, weight, bias, dilations=dilations, group=groups, strides=strides)
    if padding["auto_pad"].startswith("SAME"):
        return run(output_shape=output_shape, **padding)
    y = run(**padding)
    extra = tuple(wanted - size for wanted, size in zip(output_shape[2:], y.shape[2:], strict=False))
    return run(output_padding=extra, **padding) if any(extra) else y


@mil("max_pool")
def max_pool(
    x: Tensor, kernel_sizes: Shape, pad_type: str, strides: Shape = (), pad: Shape = (), ceil_mode: bool = False
) -> Tensor:
    padding = _padding(pad_type, pad)
    return pooling.max_pool(x, kernel_shape=kernel_sizes, ceil_mode=ceil_mode, strides=strides, outputs=1, **padding)[0]


@mil("avg_pool")
def avg_pool(
    x: Tensor,
    kernel_sizes: Shape,
    pad_type: str,
    strides: Shape = (),
    pad: Shape = (),
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Tensor:
    return pooling.average_pool(
        x,
        kernel_shape=kernel_sizes,
        ceil_mode=ceil_mode,
        count_include_pad=not exclude_padding_from_average,
        strides=strides,
        **_padding(pad_type, pad),
    )


def _resized(x: Tensor, height: float, width: float, **how: Any) -> Tensor:
    sizes = constant([int(height), int(width)], I64)
    return resize.resize(x, sizes=sizes, axes=(-2, -1), opset=_RESIZE_OPSET, **how)


def _scaled(x: Tensor, call: Call, *factors: float) -> list[float]:
    """The declared size, where there is one: in fp16 a factor is too coarse to give it."""
    sizes = zip(call.shape[-2:], x.shape[-2:], factors, strict=True)
    return [declared or size * factor for declared, size, factor in sizes]


@mil("resize_nearest_neighbor")
def resize_nearest(x: Tensor, target_size_height: float, target_size_width: float) -> Tensor:
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resized(x, target_size_height, target_size_width, **how)


@mil("upsample_nearest_neighbor")
def upsample_nearest(x: Tensor, call: Call, scale_factor_height: float = 1, scale_factor_width: float = 1) -> Tensor:
    return resize_nearest(x, *_scaled(x, call, scale_factor_height, scale_factor_width))


@mil("resize_bilinear")
def resize_bilinear(
    x: Tensor, target_size_height: float = 1, target_size_width: float = 1, sampling_mode: str = "DEFAULT"
) -> Tensor:
    how = {"mode": "linear", "coordinate_transformation_mode": chosen("sampling_mode", sampling_mode, _SAMPLING)}
    return _resized(x, target_size_height, target_size_width, **how)


@mil("upsample_bilinear")
def upsample_bilinear(
    x: Tensor,
    call: Call,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
) -> Tensor:
    mode = "align_corners" if align_corners else "unalign_corners" if half_pixel_centers else "default"
    height, width = _scaled(x, call, scale_factor_height, scale_factor_width)
    return resize_bilinear(x, height, width, mode)


@mil("crop")
def crop(x: Tensor, crop_height: Shape, crop_width: Shape) -> Tensor:
    crops = enumerate((crop_height, crop_width), x.rank - 2)
    return views.sliced(x, {axis: range(before, x.shape[axis] - after) for axis, (before, after) in crops})


@mil("depth_to_space")
def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    return shapes.depth_to_space(x, blocksize=block_size)


@mil("space_to_depth")
def space_to_depth(x: Tensor, block_size: int) -> Tensor:
    return shapes.space_to_depth(x, blocksize=block_size)


@mil("pixel_shuffle")
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return shapes.depth_to_space(x, blocksize=upscale_factor, mode="CRD")


@mil("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return shapes.space_to_depth(x, blocksize=downscale_factor, mode="CRD")
