"""Weights that a model keeps in files of their own."""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array


class MissingWeights(NpuError):
    """A fault of the model's folder, not of the node that happened to need the weights."""


class ExternalData:
    """Maps each data file once. A model is untrusted, so it may name only files in its own folder."""

    def __init__(self, model: Path | None) -> None:
        self.model = model
        self.files: dict[str, Array] = {}

    def read(self, entries: Mapping[str, str], nbytes: int) -> Array:
        """The bytes of one tensor. Raises `ValueError` if its entries disagree with `nbytes`."""
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if offset < 0 or int(entries.get("length", nbytes)) != nbytes:
            raise ValueError
        if location not in self.files:
            self.files[location] = self._map(location)
        data = self.files[location]
        if offset + nbytes > data.size:
            raise MissingWeights(
                f"the weights file {location!r} has {data.size} bytes, but the model reads up to byte "
                f"{offset + nbytes}; copy the file again"
            )
        return data[offset : offset + nbytes]

    def _map(self, location: str) -> Array:
        path = self._resolve(location)
        try:
            with path.open("rb") as file:
                empty = not os.fstat(file.fileno()).st_size
                return np.frombuffer(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except OSError as error:
            raise MissingWeights(f"cannot read the weights file {location!r}: {error.strerror}") from None

    def _resolve(self, location: str) -> Path:
        if self.model is None:
            raise MissingWeights(f"the weights are in the file {location!r}; give the model's path, so it can be found")
        path = Path(os.path.realpath(self.model.parent / location))
        # In a Hugging Face cache the model and its weights are both links into one folder of blobs.
        linked = path.parent == self.model.resolve().parent
        written_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not (written_inside and (linked or path.is_relative_to(self.model.parent.resolve()))):
            raise MissingWeights(f"the weights file {location!r} is outside the model's folder; move it inside")
        if not os.path.isfile(path):
            raise MissingWeights(f"the weights file {location!r} was not found; keep it beside the model")
        return path
