"""`file.py:FUNCTION`: a function that is both the model and its reference."""

import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from npu.compiler.frontends.binding import record_bound
from npu.compiler.frontends.numpy.tracer import Tape, Tracer
from npu.dialects.errors import NpuError, suggest
from npu.dialects.ir import new_module
from npu.dialects.tensors import BF16, F16, F32, F64, Array, DType, Shape, Spec, tensor_type

DTYPES = {dtype.name: dtype for dtype in (F32, BF16, F16)}


@dataclass(frozen=True)
class NumpyKernel:
    path: str
    name: str
    dtype: str = "float32"
    bound: Mapping[str, Array] = field(default_factory=dict, compare=False)
    """The parameters that are constants."""

    @staticmethod
    def named(model: str | os.PathLike[str], dtype: str | None = None) -> "NumpyKernel":
        path, _, name = os.fspath(model).rpartition(":")
        if not path.lower().endswith(".py"):
            raise NpuError("name a Python file and a function in it, as in kernel.py:f", os.fspath(model))
        if dtype is not None and dtype not in DTYPES:
            raise NpuError(f"a kernel's inputs cannot be {dtype!r}; {suggest(dtype, DTYPES)}")
        return NumpyKernel(path, name, dtype or NumpyKernel.dtype)

    def binding(self, values: Mapping[str, Array]) -> "NumpyKernel":
        return replace(self, bound={**self.bound, **values}) if values else self

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        """It can import its neighbours, as a script can. Whatever goes wrong is reported at the user's own line."""
        folder = os.path.dirname(os.path.abspath(self.path))
        sys.path.insert(0, folder)
        try:
            yield
        except (Exception, SystemExit) as error:
            lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == self.path]
            line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
            known = isinstance(error, NpuError | VerifyException)
            message = getattr(error, "message", str(error)) if known else f"{type(error).__name__}: {error}"
            raise NpuError(message, f"{self.path}:{line}:1" if line else self.path) from None
        finally:
            with suppress(ValueError):
                sys.path.remove(folder)

    @cached_property
    def function(self) -> Callable[..., Any]:
        if not os.path.isfile(self.path):
            raise NpuError("there is no such file", self.path)
        with self._users_code():
            members = runpy.run_path(self.path)
        functions = {name: member for name, member in members.items() if inspect.isfunction(member)}
        if self.name not in functions:
            raise NpuError(f"there is no function {self.name!r}; {suggest(self.name, functions)}", self.path)
        return functions[self.name]

    @property
    def parameters(self) -> list[str]:
        """Those that are not bound."""
        return [name for name in inspect.signature(self.function).parameters if name not in self.bound]

    def _call(self, arrays: Mapping[str, object]) -> Sequence[Any]:
        constants = {name: value.copy() if value.ndim else value.item() for name, value in self.bound.items()}
        return _as_list(self.function(**constants, **arrays))

    def _inputs(self, shapes: Mapping[str, Shape]) -> list[str]:
        """The parameters that are arrays. One with a default keeps it unless it is given a shape."""
        parameters = inspect.signature(self.function).parameters
        for name in (*shapes, *self.bound):
            if name not in parameters:
                raise NpuError(f"{self.name} has no parameter {name!r}; {suggest(name, parameters)}", self.path)
            if 0 in shapes.get(name, ()):
                raise NpuError(f"{name!r} has no elements; give a function's inputs sizes of 1 or more", self.path)
        required = [name for name in self.parameters if parameters[name].default is inspect.Parameter.empty]
        if missing := [name for name in required if name not in shapes]:
            flags = " ".join(f"--shape {name}=4096x1024" for name in missing)
            raise NpuError(f"each input of {self.name} needs a shape, as in {flags}", self.path)
        return [name for name in self.parameters if name in shapes]

    def trace(self, shapes: Mapping[str, Shape]) -> ModuleOp:
        import_module("npu.compiler.frontends.numpy.functions")
        names = self._inputs(shapes)
        block = Block(arg_types=[tensor_type(Spec(tuple(shapes[name]), DTYPES[self.dtype])) for name in names])
        tape = Tape(block, self.path)
        with self._users_code():
            results = self._call({name: Tracer(tape, x) for name, x in zip(names, block.args, strict=True)})
        if not results or not all(isinstance(result, Tracer) for result in results):
            raise NpuError(f"{self.name} must return arrays that it computes from its inputs", self.path)
        block.add_op(ReturnOp(*(result.value for result in results)))
        for op in list(block.ops)[-2::-1]:
            if not op.results[0].uses:
                block.erase_op(op)
        module = new_module(block, names, ["out"] if len(results) == 1 else [f"out{i}" for i in range(len(results))])
        record_bound(module, self.bound)
        return module

    def reference(self, inputs: Mapping[str, Array], dtype: DType = F64) -> list[Array]:
        """What the function itself gives for inputs of this type, as float64."""
        with self._users_code(), np.errstate(all="ignore"):
            results = self._call({name: array.astype(dtype) for name, array in inputs.items()})
            return [np.asarray(result, F64) for result in results]


def _as_list(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]
