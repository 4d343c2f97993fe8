"""Reads upstream ops by name and property, so that xDSL's own classes and opaque generic ops serve alike."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from npu.dialects import nn
from npu.dialects.resources import blob_of
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, I64, Array, Shape, Spec, dtype_of, spec_of
from npu.passes.solvers.orders import post_order

_MOST_FOLDED = 64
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


def known(value: SSAValue, uniform: bool = False) -> Array | None:
    """The one element of a converted value, if constants alone decide it. With `uniform`, it may be repeated."""
    while uniform and isinstance(nn.operator_of(value), nn.Broadcast | nn.Reshape | nn.Transpose):
        value = cast(Operation, value.owner).operands[0]
    if constant := nn.constant_value(value):
        return constant.splat() if uniform or constant.spec.size == 1 else None

    def operands(x: SSAValue) -> Sequence[SSAValue]:
        return x.owner.operands if isinstance(x.owner, nn.ComputeOp) and spec_of(x.type).size <= _MOST_FOLDED else ()

    arrays: dict[SSAValue, Array] = {}
    for x in post_order([value], operands):
        if constant := nn.constant_value(x):
            arrays[x] = constant.array()
        elif isinstance(x.owner, nn.ComputeOp) and operands(x):
            arrays[x] = nn.evaluate(x.owner.operator, *(arrays[y] for y in x.owner.operands))
        else:
            return None
    return arrays[value].reshape(()) if arrays[value].size == 1 else None
