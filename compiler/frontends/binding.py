"""`--bind`: inputs that become constants. The module remembers them, so that no run can pass another value unseen."""

import hashlib
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from npu.dialects import facts
from npu.dialects.errors import NpuError
from npu.dialects.tensors import BOOL, Array, is_float, is_integer

Bindings: TypeAlias = Mapping[str, ArrayLike]
"""By an input's name: an array, or one number for all its elements."""

_MOST_SHOWN = 8


def _holds_numbers(array: Array) -> bool:
    return is_float(array.dtype) or is_integer(array.dtype) or array.dtype == BOOL


def bound_arrays(bind: Bindings | None) -> dict[str, Array]:
    if not isinstance(bind, Mapping | None):
        raise NpuError(f"bind must be a dict of values by the input's name, not {type(bind).__name__}")
    arrays = {}
    for name, value in (bind or {}).items():
        try:
            arrays[name] = np.asarray(value)
        except ValueError:
            raise NpuError(f"the rows of the value bound to {name!r} differ in length; make them equal") from None
        if not _holds_numbers(arrays[name]):
            raise NpuError(f"{name!r} cannot be bound to {value!r}; give a number, a boolean or an array of them")
    return arrays


def _digest(value: Array) -> str:
    """The same for a number and for an array that is filled with it."""
    flat = value.ravel()
    return hashlib.sha256((flat[:1] if (flat == flat[:1]).all() else flat).tobytes()).hexdigest()


def _shown(value: Array) -> str:
    return str(value.tolist()) if value.size <= _MOST_SHOWN else f"an array of shape {list(value.shape)}"


def record_bound(module: ModuleOp, values: Mapping[str, Array]) -> None:
    entries = [
        {"name": name, "dtype": value.dtype.name, "value": _shown(value), "digest": _digest(value)}
        for name, value in sorted(values.items())
    ]
    facts.extend(module, "bound", entries)


def without_bound(module: ModuleOp, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays, less those of bound inputs, which must hold what was bound."""
    rest = dict(arrays)
    for bound in facts.recall(module, "bound", []):
        if (given := rest.pop(name := bound["name"], None)) is None:
            continue
        with np.errstate(all="ignore"):
            stored = given.astype(bound["dtype"]) if _holds_numbers(given) else None
        is_faithful = stored is not None and (is_float(stored.dtype) or np.array_equal(stored, given))
        if stored is None or not is_faithful or _digest(stored) != bound["digest"]:
            raise NpuError(
                f"input {name!r} is bound to {bound['value']}, but the array given for it differs: {_shown(given)}; "
                "leave the array out, or compile with --bind for that value"
            )
    return rest
