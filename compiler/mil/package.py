"""An `.mlpackage`: a folder with a manifest, the model's protobuf and its weights."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np

from npu.compiler.mil import blobs
from npu.compiler.mil.blobs import Blob, Data
from npu.compiler.mil.schema import FP32, Message, protos, read_type, tensor_type
from npu.compiler.storage.files import Contents
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array, Shape

MANIFEST = "Manifest.json"
_MODEL_PATH, _WEIGHTS = "@model_path/", "@model_path/weights/weight.bin"
_UNWRITTEN = "@unwritten"
"""Stands for the file of a constant that is not yet in one. Its offset is its place in `Package.unwritten`."""
_MOST_IMMEDIATE = 9
_ITEMS = {
    "5f0c6f0e-6d6c-4d6f-8465-6c0000000001": ("model.mlmodel", "CoreML Model Specification"),
    "5f0c6f0e-6d6c-4d6f-8465-6c0000000002": ("weights", "CoreML Model Weights"),
}
"""Of a new package. The identifiers need only differ within it, and fixed ones keep the output deterministic."""
_AUTHOR = "com.apple.CoreML"
_NEW_MANIFEST = {
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {
        key: {"author": _AUTHOR, "description": description, "name": name, "path": f"{_AUTHOR}/{name}"}
        for key, (name, description) in _ITEMS.items()
    },
    "rootModelIdentifier": next(iter(_ITEMS)),
}


@dataclass
class Package:
    model: Message
    folder: Path | None = None
    model_file: PurePosixPath = field(default_factory=lambda: PurePosixPath("Data", _AUTHOR, "model.mlmodel"))
    unwritten: list[Data] = field(default_factory=list)

    @property
    def main(self) -> str:
        """The name of the function that a prediction runs."""
        return str(self.model.description.defaultFunctionName or "main")

    def data(self, value: Message) -> Data | None:
        """None for what is not a tensor."""
        if (found := read_type(value.type)) is None or None in found[0]:
            return None
        shape, element = cast(Shape, found[0]), found[1]
        if value.blobFileValue.fileName == _UNWRITTEN:
            return self.unwritten[int(value.blobFileValue.offset)]
        blob = self._blob(value.blobFileValue) if value.HasField("blobFileValue") else None
        tensor = value.immediateValue.tensor

        def load() -> Array:
            try:
                if blob or tensor.HasField("bytes"):
                    stored = blob.read() if blob else np.frombuffer(tensor.bytes.values, np.uint8)
                    return blobs.unpacked(stored, element, shape)
                return np.array(list(getattr(tensor, element.field).values), element.dtype).reshape(shape)
            except (ValueError, OverflowError):
                raise NpuError(f"a constant's data does not fit its shape {list(shape)}; convert it again") from None

        return Data(element, shape, load, (value.blobFileValue.fileName, value.blobFileValue.offset) if blob else ())

    def value(self, data: Data) -> Message:
        """A `Value` that holds the data. Floats and bytes go to the weights file, as all opsets allow."""
        element, value = data.element, protos().MIL_pb2.Value(type=tensor_type(data.shape, data.element))
        if data.size > _MOST_IMMEDIATE and ((element.bits <= 16 and element.field == "bytes") or element == FP32):
            value.blobFileValue.fileName, value.blobFileValue.offset = _UNWRITTEN, len(self.unwritten)
            self.unwritten.append(data)
        elif element.field == "bytes":
            value.immediateValue.tensor.bytes.values = data.packed().tobytes()
        else:
            listed = getattr(value.immediateValue.tensor, element.field)
            listed.SetInParent()
            listed.values.extend(data.array().reshape(-1).tolist())
        return value

    def files(self) -> dict[str, Contents]:
        """By their paths in the folder. Weights that no op uses are left out, and the rest read as they are written."""
        model = protos().Model_pb2.Model()
        model.CopyFrom(self.model)
        held: dict[str, dict[tuple[object, ...], list[Message]]] = {}
        if not self.folder or (self.folder / self._weights_file(_WEIGHTS)).parent.is_dir():
            held[_WEIGHTS] = {}  # The manifest names that folder, so it must not vanish for being empty.
        places = [value.blobFileValue for value in _values(model.mlProgram) if value.HasField("blobFileValue")]
        first = next((place.fileName for place in places if place.fileName != _UNWRITTEN), _WEIGHTS)
        for place in places:
            is_new = place.fileName == _UNWRITTEN
            origin = (is_new and self.unwritten[place.offset].origin) or (place.fileName, place.offset)
            held.setdefault(first if is_new else place.fileName, {}).setdefault(origin, []).append(place)
        files = self._other_files()
        for name, groups in held.items():
            tensors = [self._blob(group[0]) for group in groups.values()]
            for group, offset in zip(groups.values(), blobs.offsets(tensors), strict=True):
                for place in group:
                    place.fileName, place.offset = name, offset
            files[str(self._weights_file(name))] = blobs.file_of(tensors)
        return files | {str(self.model_file): model.SerializeToString(deterministic=True)}

    def _other_files(self) -> dict[str, Contents]:
        if self.folder is None:
            return {MANIFEST: json.dumps(_NEW_MANIFEST, indent=4) + "\n"}
        paths = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): _copied(path) for path in paths}

    def _weights_file(self, name: str) -> PurePosixPath:
        return self.model_file.parent / _inside(name.removeprefix(_MODEL_PATH))

    def _blob(self, place: Message) -> Blob:
        if place.fileName == _UNWRITTEN:
            return Blob.of(self.unwritten[place.offset])
        assert self.folder is not None
        return blobs.read_blob(self.folder / self._weights_file(place.fileName), place.offset)


def _copied(path: Path) -> Iterator[bytes]:
    yield path.read_bytes()


def _inside(name: str) -> PurePosixPath:
    """A package is untrusted, so it may name only files of its own."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise NpuError(f"the package names the file {name!r}, which is outside it; convert the model again")
    return path


def _values(program: Message) -> Iterator[Message]:
    """In an order that does not depend on that of protobuf's maps."""

    def ordered(entries: Message) -> list[Message]:
        return [entries[key] for key in sorted(entries)]

    def within(block: Message) -> Iterator[Message]:
        yield from ordered(block.attributes)
        for op in block.operations:
            yield from ordered(op.attributes)
            yield from (x.value for given in ordered(op.inputs) for x in given.arguments if x.HasField("value"))
            for inner in op.blocks:
                yield from within(inner)

    yield from ordered(program.attributes)
    for function in ordered(program.functions):
        yield from ordered(function.attributes)
        for block in ordered(function.block_specializations):
            yield from within(block)


def read_package(path: str | os.PathLike[str]) -> Package:
    from google.protobuf.message import DecodeError

    folder, model = Path(path), protos().Model_pb2.Model()
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        model_file = "Data" / _inside(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
        model.ParseFromString((folder / model_file).read_bytes())
    except NotADirectoryError:
        raise NpuError("an .mlpackage is a folder, and this is a file; if it is an archive, unpack it") from None
    except OSError as error:
        part = f"the package's {Path(error.filename).name}" if folder.exists() else "the model"
        raise NpuError(f"cannot read {part}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise NpuError(f"the package's {MANIFEST} names no model; copy the package again") from None
    except DecodeError:
        raise NpuError(
            f"the package's {model_file.name} is not a Core ML model, or one cut short; "
            "copy the package again, after `git lfs pull` if it is kept in Git"
        ) from None
    package = Package(model, folder, model_file)
    if (kind := model.WhichOneof("Type")) != "mlProgram":
        raise NpuError(
            f"the package holds {f'a {kind}' if kind else 'no model'}, not an ML Program; "
            "convert the model that it was made from with `coremltools.convert(..., convert_to='mlprogram')`"
        )
    if package.main not in model.mlProgram.functions:
        raise NpuError(f"the program has no function {package.main!r}; convert the model again")
    if any(value.blobFileValue.fileName == _UNWRITTEN for value in _values(model.mlProgram)):
        raise NpuError(f"the package has no weights file {_UNWRITTEN!r}; convert the model again")
    return package
