"""An array that computes nothing, and records `nn` ops instead."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partialmethod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from npu.compiler.frontends.numpy.patches import Patches
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.graph import Tensor, TensorBuilder, walk
from npu.dialects.tensors import BOOL, DTYPE_NAMES, F32, DType, Shape, is_float, is_integer

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""How each of NumPy's functions is traced, by its name. `functions.py` and `indexing.py` fill it."""


class Ranking(NamedTuple):
    """What a sorted array was made from, so that taking its ends sorts no more than those."""

    source: "Tracer"
    axis: int
    descending: bool
    gives_values: bool


class Tape:
    """What the arrays of one run of a function share."""

    def __init__(self, filename: str, names: Mapping[Tensor, str]) -> None:
        self.filename, self.names = filename, names
        self.recorded: list[Tensor] = []
        self.variables: dict[Tensor, str] = {}
        """The first of the user's variables that was seen to hold each tensor."""
        self._builders: dict[int, TensorBuilder[Tensor]] = {}

    def builder(self) -> TensorBuilder[Tensor]:
        """Ops are located at the line of the user's file that is running."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        for name, x in frame.f_locals.items() if frame and frame.f_lineno not in self._builders else ():
            if isinstance(x, Tracer):
                self.variables.setdefault(x._value, name)
        if (line := frame.f_lineno if frame else 1) not in self._builders:
            location = FileLineColLoc(StringAttr(self.filename), IntAttr(line), IntAttr(1))
            self._builders[line] = TensorBuilder(Tensor, location)
        return self._builders[line]

    def in_order(self, tensors: list[Tensor]) -> list[Tensor]:
        """As the function computed them, with any others just before their first use."""
        live = set(tensors)
        return walk([*(x for x in self.recorded if x in live), *tensors])


class Tracer(NDArrayOperatorsMixin):
    """Views follow NumPy: one made by indexing sees its array's updates and passes on its own. With any other view
    alive, an update is refused."""

    def __init__(self, tape: Tape, value: Tensor) -> None:
        self.tape, self._value = tape, value
        tape.recorded.append(value)
        self.patches: Patches | None = None
        self.ranking: Ranking | None = None
        self._sharers = [weakref.ref(self)]
        """The arrays that in NumPy would be views of the same memory, but for those made by indexing."""
        self._indexed: tuple[Tracer, Any] | None = None
        self._version = 0
        """How many updates the array at the root of its indexing had had, when this one was last right."""

    @property
    def value(self) -> Tensor:
        if self._indexed and self._version != self._root._version:
            self._value, self._version = FUNCTIONS["getitem"](*self._indexed).value, self._root._version
        if self.patches:
            self._value, self.patches = self.patches.whole(self.tape.builder()), None
        return self._value

    @property
    def _root(self) -> "Tracer":
        return self._indexed[0]._root if self._indexed else self

    @property
    def shape(self) -> Shape:
        return self._value.spec.shape

    @property
    def dtype(self) -> DType:
        return self._value.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._value.spec.size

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
        if result.shape != self.shape or is_float(result.dtype) != is_float(self.dtype):
            raise NpuError(f"{result.value.spec} cannot be stored in place of {self.value.spec}")
        self[...] = result
        return self

    def constant(self, value: Any, dtype: DType) -> "Tracer":
        if np.iscomplexobj(value):
            raise NpuError("complex numbers cannot be traced; keep the real and imaginary parts in two arrays")
        with np.errstate(over="ignore"):
            return Tracer(self.tape, self.tape.builder().constant(np.array(value, dtype)))

    def astype(self, dtype: Any, copy: bool = True) -> "Tracer":
        if np.dtype(dtype) not in DTYPE_NAMES:
            raise NpuError(f"{np.dtype(dtype)} is not supported; use one of {', '.join(x.name for x in DTYPE_NAMES)}")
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
        part: Tracer = FUNCTIONS["getitem"](self, keys)
        if all(map(is_basic, keys if isinstance(keys, tuple) else (keys,))):
            part._indexed, part._version, part._sharers = (self, keys), self._root._version, self._sharers
        return part

    def __setitem__(self, keys: Any, value: Any) -> None:
        if sum(sharer() is not None for sharer in self._sharers) > 1:
            raise NpuError("an update in place would change a view of this array too; update a `.copy()` of it")
        target = self.copy() if self._indexed else self
        if (whole := FUNCTIONS["setitem"](target, keys, value)) is not None:
            target._value, target.patches = whole.value, None
        self.ranking = None
        if self._indexed:
            self._indexed[0][self._indexed[1]] = target
        else:
            self._version += 1

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[index] for index in range(len(self)))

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

    __bool__ = __float__ = __int__ = __index__ = _needs_values

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        if is_integer(self.dtype):
            raise NpuError("these integers are not known when compiling; make an array that they index an argument too")
        self._needs_values()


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
    "take",
    "argmax",
    "argmin",
    "argsort",
    "any",
    "all",
):
    setattr(Tracer, _method, partialmethod(Tracer._as_function, _method))


def is_basic(key: object) -> bool:
    """Whether indexing with it gives a view."""
    if isinstance(key, slice):
        return not isinstance(key.start, Tracer) and not isinstance(key.stop, Tracer)
    return key is None or key is ... or (isinstance(key, int | np.integer) and not isinstance(key, bool))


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
        kinds = {x for x in kinds if x.itemsize > 1} or kinds
        dtype = kinds.pop() if len(kinds) == 1 else max([F32, *kinds], key=lambda x: x.itemsize)
        if any(is_integer(x.dtype) and x.dtype.itemsize >= dtype.itemsize for x in traced):
            dtype = max(F32, dtype, key=lambda x: x.itemsize)
    else:
        given = (x.dtype if isinstance(x, Tracer) else x if np.isscalar(x) else np.asarray(x) for x in operands)
        dtype = np.result_type(*given)
        # What is made from a mask and a number is nearly always a factor, and chips do little with integers.
        from_masks = dtype != BOOL and all(x.dtype == BOOL for x in traced)
        dtype = F32 if floats or from_masks or is_float(dtype) else dtype
    return [x.astype(dtype, copy=False) if isinstance(x, Tracer) else traced[0].constant(x, dtype) for x in operands]
