"""Makes `np.zeros` and its relatives give traced arrays, so that a function can fill one in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from npu.compiler.frontends.numpy.tracer import FUNCTIONS, Tape, Tracer
from npu.dialects.tensors import F32, F64


@contextmanager
def traced_creation(names: dict[str, Any], tape: Tape) -> Iterator[None]:
    """For a while, NumPy is a stand-in among the global `names` of the user's file."""
    makers = {name: partial(_created, getattr(np, name), tape) for name in ("zeros", "ones", "full", "eye")}
    makers |= dict.fromkeys(("empty", "ndarray"), makers["zeros"])
    makers |= {name: partial(_converted, getattr(np, name)) for name in ("array", "asarray", "ascontiguousarray")}
    stand_in = ModuleType(np.__name__)
    vars(stand_in).update(makers, __getattr__=partial(getattr, np))
    replacements = {id(np): stand_in} | {id(getattr(np, name)): maker for name, maker in makers.items()}
    originals = {name: value for name, value in names.items() if id(value) in replacements}
    names.update({name: replacements[id(value)] for name, value in originals.items()})
    try:
        yield
    finally:
        names.update(originals)


def _created(make: Callable[..., Any], tape: Tape, *args: Any, **options: Any) -> Tracer:
    if make is np.eye:
        shape, array = None, make(*args, **options)
    else:
        shape = args[0] if args else options.pop("shape")
        array = make((), *args[1:], **options)
    array = array.astype(F32) if array.dtype == F64 else array
    return Tracer(tape, tape.builder().constant(array if shape is None else np.broadcast_to(array, shape)))


def _converted(convert: Callable[..., Any], x: Any, dtype: Any = None, **options: Any) -> Any:
    if isinstance(x, list | tuple) and any(isinstance(item, Tracer) for item in x):
        x = FUNCTIONS["stack"](x)
    if isinstance(x, Tracer):
        return x.astype(dtype or x.dtype, copy=convert is np.array)
    return convert(x, dtype, **options)
