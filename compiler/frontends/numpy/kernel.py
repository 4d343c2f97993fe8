"""`file.py:FUNCTION`: a function that is both the model and its reference."""

import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from npu.compiler.frontends.binding import record_bound
from npu.dialects import facts, nn
from npu.dialects.errors import NpuError, suggest
from npu.dialects.ir import new_module
from npu.dialects.nn.graph import BlockWriter, Tensor, walk
from npu.dialects.tensors import DTYPE_NAMES, F64, Array, DType, Shape, Spec, is_float, tensor_type

if TYPE_CHECKING:  # Every compile imports this module, and few trace.
    from npu.compiler.frontends.numpy.tracer import Tape

DTYPES = {dtype.name: dtype for dtype in DTYPE_NAMES if dtype != F64}


@dataclass(frozen=True)
class NumpyKernel:
    path: str
    name: str
    dtype: str = "float32"
    bound: Mapping[str, Array] = field(default_factory=dict, compare=False)
    """The parameters that are constants."""
    dtypes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The inputs whose type is not `dtype`."""

    @staticmethod
    def named(
        model: str | os.PathLike[str], dtype: str | None = None, dtypes: Mapping[str, str] | None = None
    ) -> "NumpyKernel":
        path, _, name = os.fspath(model).rpartition(":")
        if not path.lower().endswith(".py"):
            raise NpuError("name a Python file and a function in it, as in kernel.py:f", os.fspath(model))
        for given in (dtype, *(dtypes or {}).values()):
            if given is not None and given not in DTYPES:
                raise NpuError(f"a kernel's inputs cannot be {given!r}; {suggest(given, DTYPES)}")
        return NumpyKernel(path, name, dtype or NumpyKernel.dtype, dtypes=dtypes or {})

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
        for name in (*shapes, *self.bound, *self.dtypes):
            if name not in parameters:
                raise NpuError(f"{self.name} has no parameter {name!r}; {suggest(name, parameters)}", self.path)
            if 0 in shapes.get(name, ()):
                raise NpuError(f"{name!r} has no elements; give a function's inputs sizes of 1 or more", self.path)
        required = [name for name in self.parameters if parameters[name].default is inspect.Parameter.empty]
        if missing := [name for name in required if name not in shapes]:
            flags = " ".join(f"--shape {name}=4096x1024" for name in missing)
            raise NpuError(f"each input of {self.name} needs a shape, as in {flags}", self.path)
        return [name for name in self.parameters if name in shapes]

    def _record(
        self, inputs: Mapping[str, Tensor], setting: Callable[["Tape"], AbstractContextManager[Any]]
    ) -> tuple["Tape", list[Tensor], dict[str, int]]:
        """The last is the arguments that it assigns to and returns, each with its place among the results."""
        from npu.compiler.frontends.numpy.tracer import Tape, Tracer

        tape = Tape(self.path, {tensor: name for name, tensor in inputs.items()})
        arguments = {name: Tracer(tape, x) for name, x in inputs.items()}
        with setting(tape), self._users_code():
            results = self._call(arguments)
        if not results or not all(isinstance(result, Tracer) for result in results):
            raise NpuError(f"{self.name} must return arrays that it computes from its inputs", self.path)
        values = [result.value for result in results]
        changed = {name: x.value for name, x in arguments.items() if x.value is not inputs[name]}
        return tape, values, {name: values.index(x) for name, x in changed.items() if x in values}

    def trace(self, shapes: Mapping[str, Shape]) -> ModuleOp:
        from npu.compiler.frontends.numpy.creation import traced_creation
        from npu.compiler.frontends.numpy.loops import roll_loops

        for module_name in ("functions", "indexing"):
            import_module(f"npu.compiler.frontends.numpy.{module_name}")
        names = self._inputs(shapes)
        inputs = {name: Tensor(Spec(tuple(shapes[name]), DTYPES[self.dtypes.get(name, self.dtype)])) for name in names}
        try:
            tape, results, assigned = self._record(inputs, nullcontext)
        except NpuError:
            # It may write into an array of its own making, which NumPy's protocols cannot follow.
            tape, results, assigned = self._record(inputs, partial(traced_creation, self.function.__globals__))
        roll_loops(results)
        block = Block(arg_types=[tensor_type(x.spec) for x in inputs.values()])
        values = BlockWriter(block, inputs.values())
        values.write(tape.in_order(walk(results)))
        for tensor, name in tape.variables.items():
            if tensor.operator and tensor in values.known and SSAValue.is_valid_name(name):
                values[tensor].name_hint = name
        block.add_op(ReturnOp(*(values[result] for result in results)))
        module = new_module(block, names, ["out"] if len(results) == 1 else [f"out{i}" for i in range(len(results))])
        record_bound(module, self.bound)
        if assigned or any(isinstance(nn.operator_of(op), nn.UpdateRows) for op in block.ops):
            facts.record(module, "assigned", assigned)
        return module

    def reference(self, inputs: Mapping[str, Array], dtype: DType = F64) -> list[Array]:
        """What the function itself gives when its floats are of this type, as float64."""
        with self._users_code(), np.errstate(all="ignore"):
            results = self._call(
                {name: array.astype(dtype if is_float(array.dtype) else array.dtype) for name, array in inputs.items()}
            )
            return [np.asarray(result, F64) for result in results]


def _as_list(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]
