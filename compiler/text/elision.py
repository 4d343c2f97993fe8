"""Leaves long constants out of a module that is only to be looked at."""

from math import prod
from typing import cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    DictionaryAttr,
    ModuleOp,
    ShapedType,
)
from xdsl.ir import Attribute

from npu.dialects.nn.data import ELIDED, Literal, Stored
from npu.dialects.nn.ops import ConstantAttr


def elided(module: ModuleOp, most: int) -> ModuleOp:
    """A copy without the elements of any constant that writes out more than `most` of them."""

    def shortened(attribute: Attribute) -> Attribute:
        match attribute:
            case ConstantAttr(data=Literal() as literal) if literal.splat() is None and literal.spec.size > most:
                return ConstantAttr(Stored(literal.spec, ELIDED, lambda key, spec: None))
            case DenseIntOrFPElementsAttr() if len(attribute) > most and not attribute.is_splat():
                return DenseResourceAttr.from_params(ELIDED, cast(ShapedType, attribute.type))
            case DenseResourceAttr() if prod(attribute.type.get_shape()) > most:
                return DenseResourceAttr.from_params(ELIDED, attribute.type)
            case ArrayAttr():
                return ArrayAttr(map(shortened, attribute.data))
            case DictionaryAttr():
                return DictionaryAttr({key: shortened(value) for key, value in attribute.data.items()})
        return attribute

    copy = module.clone()
    for op in copy.walk():
        for table in (op.properties, op.attributes):
            table.update({key: shortened(value) for key, value in table.items()})
    return copy
