"""A sample of a model's inputs, and what `calibrate` saw when it ran it, kept in the IR until they are used.

func.func @main(%x: tensor<4xf32> {nn.sample = #nn.data<[1.0, 2.0, 3.0, 4.0] : tensor<4xf32>>})

The same attribute on a result holds the output for that sample. `nn.range` on an op holds the least and the
greatest finite element of its result.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FloatAttr, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from npu.dialects.ir import OpError, input_names
from npu.dialects.nn.data import constant_of
from npu.dialects.nn.ops import ConstantAttr
from npu.dialects.tensors import Array, spec_of

SAMPLE = "nn.sample"
RANGE = "nn.range"
_Ports = ArrayAttr[DictionaryAttr] | None


def attach_sample(function: FuncOp, arrays: Mapping[str, Array]) -> None:
    """Keep one array for each input, by the model's own names and in its own types."""
    function.arg_attrs = _with_arrays(function.arg_attrs, [arrays[name] for name in input_names(function)])


def attach_outputs(function: FuncOp, arrays: Sequence[Array]) -> None:
    function.res_attrs = _with_arrays(function.res_attrs, arrays)


def sample_of(function: FuncOp) -> list[Array] | None:
    """An array for each argument, or None if there is no sample."""
    return _arrays(function, function.arg_attrs, function.function_type.inputs.data)


def outputs_of(function: FuncOp) -> list[Array] | None:
    """What the function gave for its sample, or None if it has not been run."""
    return _arrays(function, function.res_attrs, function.function_type.outputs.data)


def record_range(op: Operation, low: float, high: float) -> None:
    op.attributes[RANGE] = ArrayAttr([FloatAttr(low, f64), FloatAttr(high, f64)])


def range_of(op: Operation) -> tuple[float, float] | None:
    match op.attributes.get(RANGE):
        case None:
            return None
        case ArrayAttr(data=(FloatAttr() as low, FloatAttr() as high)):
            return low.value.data, high.value.data
    raise OpError(op, f"'{RANGE}' must be two floats, as in [-1.0, 1.0]")


def drop_sample(function: FuncOp) -> None:
    """Forget the sample, its outputs and its ranges."""
    if function.arg_attrs is not None:
        function.arg_attrs = _without_arrays(function.arg_attrs)
    if function.res_attrs is not None:
        function.res_attrs = _without_arrays(function.res_attrs)
    for op in function.body.ops:
        op.attributes.pop(RANGE, None)


def _with_arrays(ports: _Ports, arrays: Sequence[Array]) -> _Ports:
    entries = [dict(port.data) for port in ports] if ports else [{}] * len(arrays)
    samples = [ConstantAttr(constant_of(np.array(array, order="C"))) for array in arrays]
    updated = [DictionaryAttr({**old, SAMPLE: sample}) for old, sample in zip(entries, samples, strict=True)]
    return ArrayAttr(updated) if updated else None


def _without_arrays(ports: ArrayAttr[DictionaryAttr]) -> _Ports:
    entries = [{key: value for key, value in port.data.items() if key != SAMPLE} for port in ports]
    return ArrayAttr(map(DictionaryAttr, entries)) if any(entries) else None


def _arrays(function: FuncOp, ports: _Ports, types: Sequence[Attribute]) -> list[Array] | None:
    found = [port.data[SAMPLE] for port in ports or () if SAMPLE in port.data]
    if not found:
        return None
    constants = [attribute.data for attribute in found if isinstance(attribute, ConstantAttr)]
    if [constant.spec for constant in constants] != list(map(spec_of, types)):
        raise OpError(function, f"'{SAMPLE}' must be on every argument or result, as #nn.data of that one's own type")
    return [constant.array() for constant in constants]
