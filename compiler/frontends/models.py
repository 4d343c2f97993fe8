"""A model of any supported kind, as a module of `nn` ops with its sample attached."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.frontends.inputs import bind_inputs
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.storage.arrays import Arrays, as_arrays
from npu.compiler.text.modules import Source, find_weights
from npu.dialects import facts
from npu.dialects.context import is_upstream
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, functions, input_names, op_name
from npu.dialects.nn.sample import attach_sample
from npu.dialects.tensors import Shape
from npu.passes.pipeline import parse_pipeline, run_pipeline

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "str | os.PathLike[str] | ModelProto | NumpyKernel"


class Imported(NamedTuple):
    module: ModuleOp
    source: Source | None = None

    def locating_errors(self) -> AbstractContextManager[None]:
        """Within this, errors point into the model's text, if it has any."""
        return self.source.locating_errors() if self.source else nullcontext()


def import_model(
    model: Model,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | None = None,
) -> Imported:
    """The sample in `inputs` also gives the shapes of the inputs that `shapes` leaves out."""
    sample = None if inputs is None else as_arrays(inputs)
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".mlir":
        if shapes or dims:
            raise NpuError("every size in IR is already fixed; leave out --shape and --dim", os.fspath(model))
        imported = read_ir(Path(model))
    else:
        sampled = {name: array.shape for name, array in (sample or {}).items()}
        given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
        imported = Imported(_import_graph(model, sampled | given, dims or {}))
    if sample is not None:
        function = entry(imported.module)
        arguments, notes = bind_inputs(function, sample)
        attach_sample(function, dict(zip(input_names(function), arguments, strict=True)))
        facts.extend(imported.module, "notes", notes)
    return imported


def read_ir(path: Path) -> Imported:
    """Upstream MLIR is converted as it is read, as any other kind of model is."""
    source = Source.read(path)
    module = source.parse(find_weights(path))
    names = {op_name(op) for function in functions(module) for op in function.body.ops}
    if "func.call" in names or any(map(is_upstream, names)):
        with source.locating_errors():
            run_pipeline(module, parse_pipeline("convert-upstream-to-nn"))
    return Imported(module, source)


def _import_graph(model: Model, shapes: Mapping[str, Shape], dims: Mapping[str, int]) -> ModuleOp:
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower().partition(":")[0] == ".py":
        model = NumpyKernel.named(model)
    if isinstance(model, NumpyKernel):
        if dims:
            raise NpuError("a NumPy function has no named sizes; give each input a --shape", model.path)
        return model.trace(shapes)

    from npu.compiler.frontends.onnx import import_onnx

    if not isinstance(model, str | os.PathLike) and type(model).__name__ != "ModelProto":
        raise NpuError(f"a model is the path of an .onnx or .mlir file, or a ModelProto, not {type(model).__name__}")
    return import_onnx(model, shapes, dims)
