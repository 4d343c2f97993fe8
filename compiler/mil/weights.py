"""A weight as a program stores it, plain or compressed, which can be cut without being expanded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import lcm, prod

import numpy as np

from npu.compiler.mil.blobs import Data, unpacked
from npu.compiler.mil.builder import OpBuilder
from npu.compiler.mil.schema import ELEMENTS, Element, Var
from npu.dialects.tensors import I32, Shape, with_entry

BULK = {
    "constexpr_affine_dequantize": "quantized_data",
    "constexpr_blockwise_shift_scale": "data",
    "constexpr_cast": "source_val",
    "constexpr_lut_to_dense": "indices",
}
"""The ops whose results can be cut, and the parameter of each that has an entry for every element or vector."""


@dataclass(frozen=True)
class Compressed:
    """The result of a `constexpr` op. Like `Data`, it has `element`, `shape` and `sliced`."""

    kind: str
    element: Element
    shape: Shape
    parts: Mapping[str, "Weight"]
    as_attributes: bool

    def axis_of(self, key: str, axis: int) -> int | None:
        """The axis of a part that runs along an axis of the weight, if the part varies along it."""
        shape = self.parts[key].shape
        if self.kind == "constexpr_affine_dequantize" and key != "quantized_data":
            along = self.parts["axis"]
            is_vector = prod(shape) > 1 and isinstance(along, Data) and along.array() % len(self.shape) == axis
            return shape.index(max(shape)) if is_vector else None
        return axis if len(shape) >= len(self.shape) and shape[axis] > 1 else None

    def packed_indices(self) -> Data | None:
        """Before iOS 18, the indices of a palette are bytes without a shape."""
        if "shape" not in self.parts or not isinstance(packed := self.parts["indices"], Data):
            return None
        element = ELEMENTS[f"UINT{(self.parts['lut'].shape[0] - 1).bit_length()}"]
        return Data(element, self.shape, lambda: unpacked(packed.array(), element, self.shape))

    def sliced(self, axis: int, start: int, stop: int) -> "Compressed":
        shape, length, parts = with_entry(self.shape, axis, stop - start), self.shape[axis], dict(self.parts)
        if indices := self.packed_indices():
            cut = indices.sliced(axis, start, stop)
            parts["indices"] = Data(ELEMENTS["UINT8"], (-(-cut.size * cut.element.bits // 8),), cut.packed)
            parts["shape"] = Data.of(np.array(shape, I32), parts["shape"].element)
            return replace(self, shape=shape, parts=parts)
        for key, part in self.parts.items():
            if (own := self.axis_of(key, axis)) is not None:
                parts[key] = part.sliced(own, start * part.shape[own] // length, stop * part.shape[own] // length)
        return replace(self, shape=shape, parts=parts)


Weight = Data | Compressed


def granule(weight: Weight, axis: int) -> int:
    """Cuts along an axis must be at multiples of this, to keep blocks whole."""
    if isinstance(weight, Data) or weight.packed_indices():
        return 1
    along = [(part, own) for key, part in weight.parts.items() if (own := weight.axis_of(key, axis)) is not None]
    return lcm(*(weight.shape[axis] // part.shape[own] * granule(part, own) for part, own in along))


def stored_bits(weight: Weight) -> int:
    """Without scales and tables."""
    if isinstance(weight, Data):
        return weight.size * weight.element.bits
    return stored_bits(weight.packed_indices() or weight.parts[BULK[weight.kind]])


def emit(weight: Weight, build: OpBuilder) -> Var:
    if isinstance(weight, Data):
        return build.const(weight, "weight")
    parts = {key: part if isinstance(part, Data) else emit(part, build) for key, part in weight.parts.items()}
    return build.constexpr(weight.kind, weight.shape, weight.element, parts, weight.as_attributes)
