"""Copies an ONNX model as it is, with the weights that it keeps in other files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import load_external_data_for_tensor

from npu.compiler.storage.files import write_together, write_whole
from npu.dialects.errors import NpuError


def data_path(model: Path) -> Path:
    """Where a model that we write keeps large weights."""
    return model.with_name(f"{model.name}.data")


def _external_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Tensors also sit in attributes, branches and functions."""
    if isinstance(message, onnx.TensorProto):
        yield from [message] if message.data_location == onnx.TensorProto.EXTERNAL else []
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(child)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def weight_files(path: Path) -> set[Path]:
    tensors = _external_tensors(onnx.load_model_from_string(path.read_bytes()))
    return {path.parent / _entries(tensor).get("location", "") for tensor in tensors}


def refer(tensor: onnx.TensorProto, file: Path, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", file.name), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def copy_onnx(source: Path, output: Path) -> None:
    contents = source.read_bytes()
    model = onnx.load_model_from_string(contents)
    pieces, offset = [], 0
    for tensor in _external_tensors(model):
        pieces.append(piece := _weights(tensor, source))
        refer(tensor, data_path(output), offset, len(piece))
        offset += len(piece)
    if pieces:
        write_together({data_path(output): pieces, output: model.SerializeToString()})
    else:
        write_whole(output, contents)


def _weights(tensor: onnx.TensorProto, source: Path) -> bytes:
    """ONNX's own loader refuses a location outside the model's folder."""
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        load_external_data_for_tensor(loaded, str(source.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise NpuError(f"cannot read the weight {tensor.name!r}: {error}", str(source)) from None
    return loaded.raw_data
