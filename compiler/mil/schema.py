"""MIL's protobuf messages and element types."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.tensors import BF16, DType

Message: TypeAlias = Any
Sizes: TypeAlias = tuple[int | None, ...]
"""A shape, with None for a flexible size."""


@cache
def protos() -> Any:
    """coremltools' protobuf modules. Importing it logs a line for each part of it that needs a Mac."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        from coremltools import proto
    except ImportError as error:
        advice = "run `pip install '.[coreml]'` in npu-opt's folder"
        raise NpuError(f"Core ML needs coremltools ({error}); {advice}") from None
    finally:
        logging.disable(disabled)
    return proto


class Element(NamedTuple):
    """`dtype` holds the values, one to a byte for those of fewer bits. `field` is where a program lists them."""

    name: str
    dtype: DType
    bits: int
    field: str
    blob_code: int | None = None
    """Its number in a weights file."""


def _element(name: str, dtype: Any, field: str, blob_code: int | None = None, bits: int = 0) -> tuple[str, Element]:
    return name, Element(name, np.dtype(dtype), bits or 8 * np.dtype(dtype).itemsize, field, blob_code)


ELEMENTS = dict(
    [
        _element("BOOL", bool, "bools"),
        _element("STRING", str, "strings"),
        _element("FLOAT16", "f2", "bytes", 1),
        _element("FLOAT32", "f4", "floats", 2),
        _element("FLOAT64", "f8", "doubles"),
        _element("BFLOAT16", BF16, "bytes", 5),
        _element("UINT8", "u1", "bytes", 3),
        _element("INT8", "i1", "bytes", 4),
        _element("INT16", "i2", "ints", 6),
        _element("UINT16", "u2", "ints", 7),
        _element("INT32", "i4", "ints", 14),
        _element("UINT32", "u4", "bytes", 15),
        _element("INT64", "i8", "longInts"),
        _element("INT4", "i1", "bytes", 8, bits=4),
        *(_element(f"UINT{n}", "u1", "bytes", code, n) for n, code in ((1, 9), (2, 10), (4, 11), (3, 12), (6, 13))),
    ]
)
BOOL, STRING, FP16, FP32, INT32 = (ELEMENTS[name] for name in ("BOOL", "STRING", "FLOAT16", "FLOAT32", "INT32"))


def element_of(dtype: DType) -> Element:
    return STRING if dtype.kind == "U" else next(element for element in ELEMENTS.values() if element.dtype == dtype)


class Var(NamedTuple):
    """A named tensor of a program."""

    name: str
    shape: Sizes
    element: Element


def read_type(value_type: Message) -> tuple[Sizes, Element] | None:
    """Of a tensor, or of the one that a state holds. None for a list, a dictionary or an unknown element type."""
    tensor = (value_type.stateType.wrappedType if value_type.HasField("stateType") else value_type).tensorType
    known = protos().MIL_pb2.DataType.DESCRIPTOR.values_by_number.get(tensor.dataType)
    if known is None or known.name not in ELEMENTS:
        return None
    return tuple(x.constant.size if x.HasField("constant") else None for x in tensor.dimensions), ELEMENTS[known.name]


def read_var(named: Message) -> Var | None:
    found = read_type(named.type)
    return found and Var(named.name, *found)


def tensor_type(shape: Sequence[int | None], element: Element) -> dict[str, Any]:
    """A `ValueType`, as protobuf's constructors take it."""
    sizes: list[object] = [{"unknown": {}} if size is None else {"constant": {"size": size}} for size in shape]
    return {"tensorType": {"dataType": element.name, "rank": len(sizes), "dimensions": sizes}}


def body_of(function: Message) -> Message:
    if function.opset not in function.block_specializations:
        raise NpuError(f"the program has no code for its opset {function.opset!r}; convert the model again")
    return function.block_specializations[function.opset]


def name_of(op: Message) -> str:
    """What Xcode and coremltools call an op."""
    given = op.attributes["name"].immediateValue.tensor.strings.values if "name" in op.attributes else ()
    return str(next(iter(given), "") or next((output.name for output in op.outputs), op.type))
