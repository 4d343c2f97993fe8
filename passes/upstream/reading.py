"""Reads upstream ops by name and property, so that xDSL's own classes and opaque generic ops serve alike."""

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

from npu.dialects.resources import blob_of
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, I64, Array, Shape, Spec, dtype_of, spec_of

_BLOB_PREFIX = len("0x") + 8
"""A resource's hex digits begin with its alignment, in four bytes."""


def spec_like(kind: Attribute) -> Spec:
    """A scalar is a tensor of rank 0, and `index` is i64."""
    if isinstance(kind, builtin.TensorType):
        if kind.element_type != builtin.IndexType():
            return spec_of(kind)
        return spec_of(builtin.TensorType(builtin.i64, kind.get_shape()))
    return Spec((), I64 if isinstance(kind, builtin.IndexType) else dtype_of(kind))


def numbers(op: Operation, name: str, default: Shape | None = None) -> Shape:
    """A property that is one integer or a list of them, in any of MLIR's spellings."""
    found = op.get_attr_or_prop(name)
    if isinstance(found, builtin.IntegerAttr):
        return (found.value.data,)
    if isinstance(found, builtin.DenseArrayBase | builtin.DenseIntOrFPElementsAttr):
        values = tuple(found.get_values())
        if all(type(value) is int for value in values):
            return values
    if found is None and default is not None:
        return default
    raise VerifyException(f"needs integers in '{name}'")


def number(op: Operation, name: str) -> int:
    found = numbers(op, name)
    require(len(found) == 1, f"needs one integer in '{name}'")
    return found[0]


def elements(value: Attribute | None, spec: Spec) -> Array:
    if isinstance(value, builtin.IntegerAttr | builtin.FloatAttr):
        return np.array(value.value.data).astype(spec.dtype)
    if isinstance(value, builtin.DenseIntOrFPElementsAttr):
        data = value.data.data
    elif isinstance(value, builtin.DenseResourceAttr):
        blob = blob_of(value.resource_handle.data)
        require(blob, f"has no data for the resource '{value.resource_handle.data}'; print the IR without eliding it")
        data = bytes.fromhex(str(blob)[_BLOB_PREFIX:])
    else:
        raise VerifyException("needs a number, dense elements or a dense resource as its value")
    require(len(data) == spec.nbytes, f"holds {len(data)} bytes, not the {spec.nbytes} of {spec}")
    array = np.frombuffer(data, np.uint8) != 0 if spec.dtype == BOOL else np.frombuffer(data, spec.dtype)
    return array.reshape(spec.shape)
