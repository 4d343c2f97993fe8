"""An array that computes nothing, and records `nn` ops instead."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import BOOL, F32, DType, Shape, is_float, spec_of

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""How each of NumPy's functions is traced, by its name. `functions.py` fills it."""


@dataclass(frozen=True)
class Tape:
    block: Block
    filename: str

    def builder(self) -> nn.Builder:
        """Ops are located at the line of the user's file that is running."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        line = IntAttr(frame.f_lineno if frame else 1)
        return nn.Builder(self.block, FileLineColLoc(StringAttr(self.filename), line, IntAttr(1)))


class Tracer(NDArrayOperatorsMixin):
    def __init__(self, tape: Tape, value: SSAValue) -> None:
        self.tape, self.value = tape, value
        self._sharers = [weakref.ref(self)]
        """The arrays that in NumPy would be views of the same memory."""

    @property
    def shape(self) -> Shape:
        return spec_of(self.value.type).shape

    @property
    def dtype(self) -> DType:
        return spec_of(self.value.type).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return spec_of(self.value.type).size

    @property
    def T(self) -> Any:
        return FUNCTIONS["transpose"](self)

    @property
    def mT(self) -> Any:
        return FUNCTIONS["swapaxes"](self, -1, -2)

    def __len__(self) -> int:
        return self.shape[0]

    def then(self, operator: nn.Operator, *others: "Tracer") -> "Tracer":
        result = Tracer(self.tape, self.tape.builder()(operator, self.value, *(other.value for other in others)))
        if isinstance(operator, nn.Reshape | nn.Transpose | nn.Slice | nn.Broadcast):
            result._sharers = self._sharers
            self._sharers.append(weakref.ref(result))
        return result

    def copy(self) -> "Tracer":
        return Tracer(self.tape, self.value)

    def flatten(self) -> "Tracer":
        return self.reshape(-1).copy()

    def _overwrite(self, result: "Tracer") -> "Tracer":
        if sum(sharer() is not None for sharer in self._sharers) > 1:
            raise NpuError("an update in place would change a view of this array too; write `x = x + y` for `x += y`")
        if result.shape != self.shape or is_float(result.dtype) != is_float(self.dtype):
            raise NpuError(f"{spec_of(result.value.type)} cannot be stored in place of {spec_of(self.value.type)}")
        self.value = result.astype(self.dtype).value
        return self

    def constant(self, value: Any, dtype: DType) -> "Tracer":
        with np.errstate(over="ignore"):
            return Tracer(self.tape, self.tape.builder().constant(np.array(value, dtype)))

    def astype(self, dtype: Any, copy: bool = True) -> "Tracer":
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return self.then(nn.Cast(np.dtype(dtype)))

    def reshape(self, *shape: Any) -> "Tracer":
        wanted = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return self if wanted == self.shape else self.then(nn.Reshape(wanted))

    def transpose(self, *axes: Any) -> Any:
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def _as_function(self, name: str, /, *args: Any, **options: Any) -> Any:
        return _call(name, (self, *args), options)

    def __getitem__(self, keys: Any) -> "Tracer":
        keys = keys if isinstance(keys, tuple) else (keys,)
        if not all(key is None or key is ... or _is_index(key) for key in keys):
            raise NpuError("only integers, slices, None and ... can be traced as indices")
        shape = np.broadcast_to(False, self.shape)[keys].shape
        given = [key for key in keys if key is not None]
        gap = given.index(...) if ... in given else len(given)
        given[gap : gap + 1] = [slice(None)] * (self.ndim - len(given) + (... in given))
        picks = [range(size)[key] for key, size in zip(given, self.shape, strict=True)]
        ranges = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        if any(taken.step < 0 or not taken for taken in ranges):
            raise NpuError("a slice must run forwards and hold at least one element")
        starts, sizes, steps = zip(*((x.start, len(x), x.step) for x in ranges), strict=True) if ranges else ((),) * 3
        part = self if sizes == self.shape else self.then(nn.Slice(starts, sizes, steps if max(steps) > 1 else ()))
        return part.reshape(shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__.split()[0] + ("" if method == "__call__" else f".{method}")
        (out,) = options.pop("out", [None])[:1]
        result = _call(name, inputs, options)
        if out is not None and not isinstance(out, Tracer):
            raise NpuError("a constant array cannot be updated in place; write `x = x + y` for `x += y`")
        return result if out is None else out._overwrite(result)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return _call(function.__name__, args, options)

    def _needs_values(self, *_: Any, **__: Any) -> NoReturn:
        raise NpuError("this needs an array's values, which are not known when compiling; use NumPy's functions on it")

    __bool__ = __float__ = __int__ = __array__ = _needs_values

    def __setitem__(self, keys: Any, value: Any) -> NoReturn:
        raise NpuError("assignment to part of an array cannot be traced; build the result with np.concatenate")


for _method in (
    "sum",
    "prod",
    "max",
    "min",
    "mean",
    "var",
    "std",
    "cumsum",
    "clip",
    "dot",
    "swapaxes",
    "squeeze",
    "ravel",
    "repeat",
):
    setattr(Tracer, _method, partialmethod(Tracer._as_function, _method))


def _is_index(key: object) -> bool:
    return isinstance(key, int | np.integer | slice) and not isinstance(key, bool)


def _call(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if name not in FUNCTIONS:
        raise NpuError(f"np.{name} cannot be traced; docs/trainium.md lists the functions that can")
    signature = _signature(name)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        known = ", ".join(signature.parameters)
        raise NpuError(f"np.{name} cannot be traced with these arguments ({error}); it takes {known}") from None
    return FUNCTIONS[name](*args, **options)


@cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(FUNCTIONS[name])


def unify(*operands: Any, floats: bool = False) -> list[Tracer]:
    """Give operands one type: that of the traced floats, or else NumPy's choice, with fp32 for its float64."""
    traced = [x for x in operands if isinstance(x, Tracer)]
    if kinds := {x.dtype for x in traced if is_float(x.dtype)}:
        dtype = kinds.pop() if len(kinds) == 1 else max([F32, *kinds], key=lambda x: x.itemsize)
    else:
        given = (x.dtype if isinstance(x, Tracer) else x if np.isscalar(x) else np.asarray(x) for x in operands)
        dtype = np.result_type(*given)
        # What is made from a mask and a number is nearly always a factor, and chips do little with integers.
        from_masks = dtype != BOOL and all(x.dtype == BOOL for x in traced)
        dtype = F32 if floats or from_masks or is_float(dtype) else dtype
    return [x.astype(dtype, copy=False) if isinstance(x, Tracer) else traced[0].constant(x, dtype) for x in operands]
