"""Opens a user's model as a document with fixed sizes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto

from npu.compiler.editing.document import Document, Workspace, external_entries, tensors_in
from npu.compiler.frontends.binding import Bindings, bound_arrays
from npu.compiler.frontends.inputs import fitted, ignored
from npu.compiler.frontends.onnx.inputs import input_specs, known_shapes
from npu.compiler.frontends.onnx.reader import read_file, read_model
from npu.compiler.storage.arrays import Arrays, as_arrays
from npu.dialects.errors import NpuError

_FREE_INITIALIZERS = 4
"""The first IR version in which an initializer need not be an input as well."""


class Opened(NamedTuple):
    document: Document
    files: list[Path]
    """The model's file, and then those of its weights."""
    notes: list[str]
    has_new_inputs: bool
    """Whether a size was fixed or an input bound, so that the document no longer says what the file does."""


def open_model(
    path: Path,
    space: Workspace,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | None = None,
    bind: Bindings | None = None,
) -> Opened:
    """The keywords fix sizes and inputs as those of `compile` do. A bound input becomes an initializer."""
    if path.suffix.lower() in (".mlir", ".mlirbc", ".mlpackage"):
        raise NpuError("Qualcomm's compiler is given ONNX here; export the model as an .onnx file", str(path))
    sample, values = {} if inputs is None else as_arrays(inputs), bound_arrays(bind)
    try:
        data = read_file(path)
        graph = read_model(data, path).graph
        given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
        specs = input_specs(graph, known_shapes(graph, given, values, sample), dims or {})
        values = {name: fitted(name, value, specs[name]) for name, value in values.items()}
        model = ModelProto.FromString(data)
        weights = {path.parent / entries["location"] for x in tensors_in(model) if (entries := external_entries(x))}
        model = space.adopt(model, path).copy()
    except (DecodeError, KeyError, ValueError):
        raise NpuError("this ONNX model is damaged; export it again", str(path)) from None
    except NpuError as error:
        error.place = error.place or str(path)
        raise
    declared = [port.SerializeToString() for port in model.graph.input]
    for port in list(model.graph.input):
        if port.name in values:
            model.graph.input.remove(port)
            model.graph.initializer.append(space.initializer(port.name, values[port.name]))
            model.ir_version = max(model.ir_version, _FREE_INITIALIZERS)
        elif port.name in specs:
            shape = port.type.tensor_type.shape
            shape.SetInParent()
            for axis, size in enumerate(specs[port.name].shape):
                (shape.dim[axis] if axis < len(shape.dim) else shape.dim.add()).dim_value = size
    notes = ignored(name for name in sample if name not in specs)
    has_new_inputs = declared != [port.SerializeToString() for port in model.graph.input]
    return Opened(Document(model, space), [path, *sorted(weights)], notes, has_new_inputs)
