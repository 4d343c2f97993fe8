"""Marks a result that is an argument with something appended, and may share that argument's memory.

func.func @main(%past: tensor<3x7x64xf32>, ...) -> (tensor<3x8x64xf32> {nn.extends = 0 : i64})
"""

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, i64
from xdsl.dialects.func import FuncOp

from npu.dialects.ir import OpError

EXTENDS = "nn.extends"


def mark_cache(function: FuncOp, result: int, argument: int) -> None:
    entries = [dict(port.data) for port in function.res_attrs or ()] or [{} for _ in function.function_type.outputs]
    entries[result][EXTENDS] = IntegerAttr(argument, i64)
    function.res_attrs = ArrayAttr(map(DictionaryAttr, entries))


def caches_of(function: FuncOp) -> dict[int, int]:
    """For each marked result, the number of the argument that it extends."""
    found = {}
    for result, port in enumerate(function.res_attrs or ()):
        if (mark := port.data.get(EXTENDS)) is not None:
            if not isinstance(mark, IntegerAttr) or not 0 <= mark.value.data < len(function.args):
                raise OpError(function, f"'{EXTENDS}' must be the number of an argument, not {mark}")
            found[result] = mark.value.data
    return found
