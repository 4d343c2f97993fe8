"""Chooses the nodes that a model on its way back to ONNX keeps as they are.

Their converters give many small ops. A runtime is slower with those, and does not see that they are quantized.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from npu.compiler.frontends.onnx.model import OnnxNode
from npu.compiler.frontends.onnx.ops.sliding import explicit_window
from npu.compiler.frontends.onnx.tensor import Tensor, constant
from npu.dialects import nn
from npu.dialects.tensors import F32, Shape, is_float
from npu.dialects.verbatim import Enlarging, Pointwise, Whole
from npu.passes.solvers.orders import post_order

_POINTWISE = ("Elu", "Softplus")
_MICROSOFT_QUANTIZED = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "QAttention", "QGemm")
_KEPT = {
    **dict.fromkeys(_POINTWISE, 0),
    **dict.fromkeys(("Conv", "ConvTranspose", "GRU", "LSTM", "MaxPool", "RNN"), 0),
    **dict.fromkeys(("ArgMax", "ArgMin", "InstanceNormalization", "LpNormalization", "LRN"), 0),
    **dict.fromkeys(("GatherElements", "GatherND", "GridSample", "ScatterElements", "ScatterND", "SpaceToDepth"), 0),
    **dict.fromkeys(("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"), 0),
    **{f"com.microsoft.{name}": 0 for name in _MICROSOFT_QUANTIZED},
    **dict.fromkeys(("Pad", "Resize", "TopK"), 11),
    "LogSoftmax": 13,
    "GroupNormalization": 21,
}
"""For each operator, the first opset whose nodes mean the same in the opset that is exported."""
_KEPT_IF_QUANTIZED = ("AveragePool", "BatchNormalization", "LayerNormalization")
_EXPORTED_WELL = nn.Conv | nn.Pad | nn.Pool | nn.Repeat | nn.Reshape | nn.Slice
"""A node of floats that becomes only these comes back as one operator, and can be tiled."""
_RETIRED_MODE = "tf_half_pixel_for_nn"
_RENAMED_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_RESIZE_HALOS = {"linear": 1, "cubic": 2}
_SHIFTABLE_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric")


def kept(
    node: OnnxNode, inputs: Sequence[Tensor | None], converted: dict[str, Tensor], opset: int
) -> dict[str, Tensor]:
    """The results of `node` by name: those of the node itself, or else the ones that it was `converted` to."""
    given = {place: x for place, x in enumerate(inputs) if x and not x.empty}
    if not _is_listed(node, given, opset) or any(x.has_four_bits for x in given.values()):
        return converted
    operands, results = tuple(given.values()), list(converted.values())
    behind = post_order(results, lambda x: () if x in operands or x.known else x.operands)
    pieces = {x: x.operator for x in behind if x.operator and x not in operands and not x.known}
    is_plain = all(isinstance(operator, _EXPORTED_WELL) and is_float(x.dtype) for x, operator in pieces.items())
    if is_plain or _is_shuffled_conv(node, given) or any(y.known for y in results):
        return converted
    attributes = {
        name: _RENAMED_MODES.get(value, value) if isinstance(value, str) else value
        for name, value in node.attributes.items()
        if value not in ((), "")
    }
    if enlarged := _enlarged(node.kind, attributes, given, results[0]):
        return dict.fromkeys(converted, enlarged)
    fields = node.kind, tuple(attributes.items()), tuple(given)
    if node.kind in _POINTWISE:
        return dict.fromkeys(converted, Tensor(results[0].spec, Pointwise(*fields), operands))
    work = sum(operator.macs(*(x.spec for x in y.operands)) for y, operator in pieces.items()) // len(results)
    return {
        name: Tensor(y.spec, Whole(*fields, y.spec, work, node.outputs.index(name), len(node.outputs)), operands)
        for name, y in converted.items()
    }


def _is_listed(node: OnnxNode, given: Mapping[int, Tensor], opset: int) -> bool:
    if node.kind in _KEPT_IF_QUANTIZED:
        return isinstance(given[0].operator, nn.Dequantize) if 0 in given else False
    if node.op_type.startswith("QLinear"):
        return True
    return node.kind in _KEPT and opset >= _KEPT[node.kind] and _RETIRED_MODE not in node.attributes.values()


def _is_shuffled_conv(node: OnnxNode, given: Mapping[int, Tensor]) -> bool:
    """Whether a ConvTranspose becomes a Conv and a DepthToSpace, with which Qualcomm's compiler spills less."""
    strides = node.attributes.get("strides")
    is_square = isinstance(strides, tuple) and len(strides) == 2 and strides[0] == strides[1]
    return node.kind == "ConvTranspose" and is_square and given[1].known


def _enlarged(kind: str, attributes: Mapping[str, Any], given: Mapping[int, Tensor], y: Tensor) -> Tensor | None:
    """A Resize or ConvTranspose in a form that can be tiled, if it multiplies the image's sizes by whole numbers."""
    if kind not in ("Resize", "ConvTranspose") or (x := given[0]).rank != 4:
        return None
    factors = tuple(after // before for before, after in zip(x.shape[2:], y.shape[2:], strict=True))
    if y.shape[2:] != tuple(size * factor for size, factor in zip(x.shape[2:], factors, strict=True)):
        return None
    if kind == "Resize":
        halos, work = _resize_halos(attributes, given, y, factors), 0
        given = {0: x, 2: constant((1, 1, *factors), F32)}
    else:
        halos, work = _transposed_halos(attributes, given[1], factors), given[1].spec.size // x.shape[1]
    if halos is None:
        return None
    fields = kind, tuple(attributes.items()), tuple(given)
    operator = Enlarging(*fields, y.shape[1], factors, tuple(halos), work, crops=((0, 0), (0, 0)))
    return Tensor(y.spec, operator, tuple(given.values()))


def _resize_halos(
    attributes: Mapping[str, Any], given: Mapping[int, Tensor], y: Tensor, factors: Shape
) -> list[tuple[int, int]] | None:
    halo = _RESIZE_HALOS.get(attributes.get("mode", "nearest"))
    shifts = attributes.get("coordinate_transformation_mode", "half_pixel") in _SHIFTABLE_COORDINATES
    is_exact = y.shape[:2] == given[0].shape[:2] and (2 not in given or tuple(given[2].array()) == (1, 1, *factors))
    stretches = "axes" not in attributes and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return [(halo, halo)] * 2 if halo and shifts and is_exact and stretches else None


def _transposed_halos(attributes: Mapping[str, Any], filters: Tensor, factors: Shape) -> list[tuple[int, int]] | None:
    geometry = (attributes.get(name, ()) for name in ("strides", "dilations", "pads"))
    window = explicit_window(filters.shape[2:], *geometry)
    if window.strides != factors or "output_shape" in attributes or attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    axes = zip(window.spans, window.pads[:2], factors, strict=True)
    return [(max(0, span - 1 - pad) // stride, (stride - 1 + pad) // stride) for span, pad, stride in axes]
