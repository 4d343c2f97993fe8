"""An ONNX model whose weights lie in a scratch file, so that each variant of it costs only its structure."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from npu.compiler.frontends.onnx.external import ExternalData
from npu.compiler.storage.files import is_stream, write_together, write_whole
from npu.dialects.errors import NpuError
from npu.dialects.nn.data import INLINE_BYTES
from npu.dialects.sizes import MIB
from npu.dialects.tensors import Array

MOST_INLINE_BYTES = 256 * MIB
"""Weights beyond this are saved in a file of their own, which is written a tensor at a time and has no 2 GiB limit."""
_ALIGNMENT = 64
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def data_path(model: Path) -> Path:
    """Where a model that we save keeps large weights."""
    return model.with_name(f"{model.name}.data")


def tensors_in(message: Any) -> Iterator[TensorProto]:
    """Tensors also sit in attributes, branches and functions."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(child)


def external_entries(tensor: TensorProto) -> dict[str, str]:
    """Empty for a tensor that holds its own data."""
    is_external = tensor.data_location == TensorProto.EXTERNAL
    return {entry.key: entry.value for entry in tensor.external_data if is_external}


def _refer(tensor: TensorProto, **entries: object) -> None:
    for field in (*_DATA_FIELDS, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _hold(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    tensor.raw_data = data


class Workspace:
    """A folder of documents, and the one file that holds all their weights, each once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._weights = folder, folder / "weights"
        self._offsets: dict[str, int] = {}

    def store(self, tensor: TensorProto, data: bytes) -> None:
        """Give `tensor` this data. A reference carries its checksum, so a document's digest covers its weights."""
        if len(data) <= INLINE_BYTES:
            _hold(tensor, data)
            return
        checksum = hashlib.sha1(data, usedforsecurity=False).hexdigest()  # the digest that ONNX prescribes
        if checksum not in self._offsets:
            with self._writing(), self._weights.open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._offsets[checksum] = file.tell()
                file.write(data)
        _refer(tensor, location=self._weights.name, offset=self._offsets[checksum], length=len(data), checksum=checksum)

    def initializer(self, name: str, array: Array) -> TensorProto:
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        self.store(tensor, numpy_helper.from_array(np.asarray(array)).raw_data)
        return tensor

    def fetch(self, tensor: TensorProto) -> bytes:
        entries = external_entries(tensor)
        with self._weights.open("rb") as file:
            file.seek(int(entries["offset"]))
            return file.read(int(entries["length"]))

    def adopt(self, model: ModelProto, source: Path) -> "Document":
        """Move the weights of a model, which was read from `source`, into this workspace."""
        external = ExternalData(source)
        for tensor in tensors_in(model):
            if entries := external_entries(tensor):
                self.store(tensor, external.read(entries, int(entries.get("length", _nbytes(tensor)))).tobytes())
            elif tensor.ByteSize() > 2 * INLINE_BYTES and tensor.data_type != TensorProto.STRING:
                self.store(tensor, tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data)
        # A message keeps the memory of its cleared fields, and a parsed copy does not.
        return Document(ModelProto.FromString(model.SerializeToString()), self)

    def write(self, name: str, data: bytes) -> Path:
        with self._writing():
            if not (path := self.folder / name).exists():
                path.write_bytes(data)
        return path

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot write a working copy of the model: {error.strerror}"
            raise NpuError(f"{cause}; set TMPDIR to a folder with room", str(self.folder.parent)) from None


def _nbytes(tensor: TensorProto) -> int:
    count = int(np.prod(tensor.dims))
    if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
        return -(-count // 2)
    return count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


@contextmanager
def workspace() -> Iterator[Workspace]:
    with TemporaryDirectory(prefix="npu-", ignore_cleanup_errors=True) as folder:
        yield Workspace(Path(folder))


@dataclass(frozen=True, eq=False)
class Document:
    """`proto` is never changed: an edit makes another document."""

    proto: ModelProto
    workspace: Workspace

    @cached_property
    def data(self) -> bytes:
        return bytes(self.proto.SerializeToString(deterministic=True))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:32]

    @cached_property
    def path(self) -> Path:
        """A file that any runtime can load, while the workspace lasts."""
        return self.workspace.write(f"{self.digest}.onnx", self.data)

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.proto.graph.node for name in node.output if name}

    @property
    def opset(self) -> int:
        return max((entry.version for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)

    def copy(self) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self.proto)
        return model

    def save(self, path: Path, most_inline_bytes: int = MOST_INLINE_BYTES) -> None:
        """Write the model whole or not at all, with large weights in `NAME.onnx.data` beside it."""
        model = self.copy()
        pairs = zip(tensors_in(model), tensors_in(self.proto), strict=True)
        stored = [(tensor, source) for tensor, source in pairs if external_entries(source)]
        lengths = [int(external_entries(source)["length"]) for _, source in stored]
        if sum(lengths) <= most_inline_bytes or is_stream(path):
            for tensor, source in stored:
                _hold(tensor, self.workspace.fetch(source))
            write_whole(path, model.SerializeToString(deterministic=True))
            return
        offset = 0
        for (tensor, _), length in zip(stored, lengths, strict=True):
            _refer(tensor, location=data_path(path).name, offset=offset, length=length)
            offset += length
        weights = (self.workspace.fetch(source) for _, source in stored)
        write_together({data_path(path): weights, path: model.SerializeToString(deterministic=True)})


def label(node: NodeProto) -> str:
    """What messages call a node, as the importer does."""
    return str(node.name or next(filter(None, node.output), node.op_type))
