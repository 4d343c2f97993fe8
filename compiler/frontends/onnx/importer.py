"""The steps of an import: read the model, fix its input shapes, convert its nodes, build the IR."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.frontends.onnx.convert import convert
from npu.compiler.frontends.onnx.emit import emit_module
from npu.compiler.frontends.onnx.inputs import input_specs
from npu.compiler.frontends.onnx.reader import read_file, read_model
from npu.compiler.frontends.onnx.tensor import Tensor
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Shape

if TYPE_CHECKING:
    from onnx import ModelProto


def import_onnx(
    source: "str | os.PathLike[str] | ModelProto",
    shapes: Mapping[str, Shape] | None = None,
    dims: Mapping[str, int] | None = None,
    for_export: bool = False,
) -> ModuleOp:
    """The model as one function. `shapes` (by input) and `dims` (by symbol) fix the sizes that it leaves open."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        data = read_file(Path(source)) if isinstance(source, str | os.PathLike) else source.SerializeToString()
        model = read_model(data, path)
        specs = input_specs(model.graph, shapes or {}, dims or {})
        inputs = {name: Tensor(spec, port=name) for name, spec in specs.items()}
        return emit_module(inputs, list(zip(model.graph.outputs, convert(model, inputs, for_export), strict=True)))
    except NpuError as error:
        error.place = str(path) if path else None
        raise
