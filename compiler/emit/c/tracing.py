"""Reads an operator's scalar `body` by running it on symbols. NumPy itself decides the type of every step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from npu.compiler.emit.c.expressions import Call, Expression, Number, cast
from npu.dialects.tensors import DType


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, expression: Expression) -> None:
        self.expression, self.dtype = expression, expression.dtype

    def astype(self, dtype: DType) -> "_Symbol":
        return _Symbol(cast(self.expression, dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """An `out` is ignored: `total += x` rebinds its name to the symbol that is returned."""
        if method != "__call__":
            return NotImplemented
        given = [x.dtype if isinstance(x, _Symbol | np.generic) else type(x) for x in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
        return _Symbol(Call(ufunc.__name__, result, *map(_expression, inputs, dtypes)))

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        if function is np.clip:
            value, lowest, highest = arguments
            return np.minimum(np.maximum(value, lowest), highest)
        if function is np.where:
            condition, *choices = arguments
            dtype = np.result_type(*(x.dtype if isinstance(x, _Symbol) else x for x in choices))
            return _Symbol(Call("where", dtype, condition.expression, *(_expression(x, dtype) for x in choices)))
        return NotImplemented


def _expression(value: Any, dtype: DType) -> Expression:
    return cast(value.expression, dtype) if isinstance(value, _Symbol) else Number(value, dtype)


def trace(body: Callable[..., Any], *operands: Expression) -> Expression:
    # A body may have wrapped its result in an array, so do that in every case and take it out again.
    symbol: _Symbol = np.asarray(body(*map(_Symbol, operands))).item()
    return symbol.expression
