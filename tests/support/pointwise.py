"""An operator's definition, run slowly: one point of its iteration space at a time."""

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.operator import array_spec
from npu.dialects.tensors import F64, I64, is_float


def index_at(access, point):
    outer = 0 if access.axis is None else point[access.axis] // access.divisor * access.stride
    return outer + (0 if access.inner is None else point[access.inner] * access.dilation) + access.offset


def read(array, accesses, point):
    """The element that a point reads, or None for padding."""
    index = tuple(index_at(access, point) for access in accesses)
    return array[index] if all(0 <= i < size for i, size in zip(index, array.shape, strict=True)) else None


def interpret(operator, *operands):
    """The result of an elementwise op, a reduction, or a view with affine maps, from `space`, `body` and `combiner`."""
    specs = list(map(array_spec, operands))
    spec, space = operator.infer(*specs), operator.space(*specs)
    result = np.empty(spec.shape, spec.dtype)
    for outer in np.ndindex(spec.shape):
        if isinstance(operator, nn.Reduction):
            value = _reduce(operator, operands, space, outer)
        else:
            elements = [read(array, accesses, outer) for array, accesses in zip(operands, space.maps, strict=True)]
            value = _map(operator, elements) if isinstance(operator, nn.Elementwise) else _pick(operator, elements)
        result[outer] = np.asarray(value).astype(spec.dtype)
    return result


def _map(operator, elements):
    narrow = [is_float(x.dtype) and x.dtype.itemsize < 4 for x in elements]
    with np.errstate(all="ignore"):
        return operator.body(
            *(np.array(x, np.float32 if widen else x.dtype) for x, widen in zip(elements, narrow, strict=True))
        )


def _pick(operator, elements):
    (value,) = [x for x in elements if x is not None] or [operator.fill]
    return value


def _reduce(operator, operands, space, outer):
    exact = F64 if is_float(operands[0].dtype) else I64
    reads = list(zip(operands, space.maps, strict=True))
    terms = [read(start, accesses, outer).astype(exact) for start, accesses in reads[operator.inputs :]]
    for inner in np.ndindex(space.extents[len(outer) :]):
        elements = [read(array, accesses, outer + inner) for array, accesses in reads[: operator.inputs]]
        if all(x is not None for x in elements):
            terms.append(operator.body(*(x.astype(exact) for x in elements)))
    return operator.combiner.reduce(np.array(terms, exact))
