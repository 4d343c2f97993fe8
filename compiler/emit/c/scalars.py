"""How types, numbers and scalar functions are spelt in C. The routines named here are in `npu_scalar.h`."""

import json
from collections.abc import Sequence

import numpy as np

from npu.compiler.emit.c.expressions import Call
from npu.dialects.errors import NpuError
from npu.dialects.tensors import BF16, BOOL, DTYPE_NAMES, F16, F32, F64, Array, DType, is_float

_NARROW_FLOATS = {F16: "f16", BF16: "bf16"}
"""These are held as their bits, and converted for any arithmetic."""
_TYPES = {BOOL: "uint8_t", F16: "uint16_t", BF16: "uint16_t", F32: "float", F64: "double"}

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "logical_and": "&&",
    "logical_or": "||",
}
_COMMON = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    "negative": "-{0}",
    "logical_not": "!{0}",
    "where": "{0} ? {1} : {2}",
}
_FLOAT_ROUTINES = "exp", "log", "sqrt", "sin", "cos", "tanh", "floor", "ceil", "rint"
_FLOATS = {
    **_COMMON,
    **{name: f"npu_{name}({{0}})" for name in _FLOAT_ROUTINES},
    "divide": "{0} / {1}",
    "power": "npu_pow({0}, {1})",
    "float_power": "npu_pow({0}, {1})",
    # clang 19 turns a choice between the operands into sfmax or sfmin, which drop a NaN, so that is named apart.
    "maximum": "__builtin_isunordered({0}, {1}) ? NPU_NAN : {0} > {1} ? {0} : {1}",
    "minimum": "__builtin_isunordered({0}, {1}) ? NPU_NAN : {0} < {1} ? {0} : {1}",
    "absolute": "__builtin_fabsf({0})",
    "copysign": "__builtin_copysignf({0}, {1})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
_SIGNED = {
    **_COMMON,
    "floor_divide": "npu_floor_divide({0}, {1})",
    "fmod": "npu_remainder({0}, {1})",
    "power": "npu_integer_pow({0}, {1})",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "absolute": "{0} < 0 ? -{0} : {0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "table_row": "npu_table_row({0}, {1})",
}
_UNSIGNED = {**_SIGNED, "floor_divide": "npu_quotient({0}, {1})", "fmod": "{0} - npu_quotient({0}, {1}) * {1}"}


def c_type(dtype: DType) -> str:
    return _TYPES.get(dtype) or f"{dtype.name}_t"


def literal(value: Array) -> str:
    dtype = value.dtype
    if dtype in _NARROW_FLOATS:
        return f"{int(value.view(np.uint16)):#06x} /* {float(value):g} */"
    if not is_float(dtype):
        number = int(value)
        if dtype.kind == "i" and dtype.itemsize >= 4 and number == np.iinfo(dtype).min:
            return f"{dtype.name.upper()}_MIN"
        text = str(number) + ("u" if dtype.kind == "u" and dtype.itemsize >= 4 else "")
    elif np.isfinite(value):
        text = str(value[()]) + ("f" if dtype == F32 else "")
    else:
        text = "NPU_NAN" if np.isnan(value) else "NPU_INFINITY" if value > 0 else "-NPU_INFINITY"
    return f"({text})" if text.startswith("-") else text


def spell(call: Call, operands: Sequence[str]) -> str:
    """`operands` are names or literals. The text is to be assigned to a variable of the call's own type."""
    dtype = call.operands[0].dtype
    if call.function == "cast":
        return converted(operands[0], dtype, call.dtype)
    forms = _FLOATS if is_float(dtype) else _SIGNED if dtype.kind == "i" else _UNSIGNED
    if call.function not in forms:
        raise NpuError(f"the emitted C has no routine for numpy.{call.function} of {DTYPE_NAMES[dtype]}")
    return forms[call.function].format(*operands)


def converted(text: str, source: DType, target: DType) -> str:
    if source in _NARROW_FLOATS:
        text = f"npu_from_{_NARROW_FLOATS[source]}({text})"
    if target in _NARROW_FLOATS:
        return f"npu_to_{_NARROW_FLOATS[target]}({text})"
    return f"{text} != 0" if target == BOOL else text


def quoted(name: str) -> str:
    """A user's name as a JSON string that is safe in a comment: ASCII, on one line, and unable to end it."""
    return json.dumps(name).replace("*", "\\u002a").replace("?", "\\u003f")
