"""The weights of a module, in a safetensors file where each tensor is named by its constant's key.

The format is a length, a JSON header and the tensors' bytes. It is handled here because the `safetensors` library
can neither map a file into NumPy arrays nor write one tensor at a time.

A weight's key is the digest of its contents, but a recipe's is not. So the digests of the recipes' results follow
them, in one last tensor with a row of key and digest for each. Every tensor is checked when it is first read.
"""

import json
import mmap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import float8_e4m3, float8_e4m3fn, float8_e5m2
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import Attribute

from npu.dialects.errors import NpuError
from npu.dialects.nn.data import Constant, Literal, Recipe, digest, raw_bytes
from npu.dialects.nn.ops import ConstantAttr
from npu.dialects.tensors import DTYPE_NAMES, Array, Spec

_LENGTH_BYTES = 8
_DATA_ALIGNMENT = 64
_MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
_METADATA = {"producer": "npu-opt"}
_DIGESTS, _DIGEST_ROW_BYTES = "digests", 32
_TYPE_NAMES = {
    dtype: "BOOL" if name == "i1" else name.upper().replace("UI", "U") for dtype, name in DTYPE_NAMES.items()
} | {np.dtype(float8_e4m3fn): "F8_E4M3", np.dtype(float8_e5m2): "F8_E5M2", np.dtype(float8_e4m3): "U8"}
"""The format has no name for the last, so it holds its bytes."""


def sibling_of(path: Path) -> Path:
    """`model.mlir` has `model.safetensors`. Any other suffix is kept, so that `model.out` cannot claim it too."""
    return path.parent / f"{path.name.removesuffix('.mlir')}.safetensors"


class WeightsFile:
    """A `Lookup` in a file that is mapped into memory on first use, and need not exist until then."""

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)
        self.path = Path(path).absolute()
        self._sound: set[str] = set()

    def __call__(self, key: str, spec: Spec) -> Array | None:
        array = self._read(key, spec) if self._exists else None
        if array is not None and key not in self._sound:
            if (found := digest(array)) != key and found != self._digests.get(key):
                raise self._damaged(f"the contents of weight {key} do not match its digest")
            self._sound.add(key)
        return array

    @cached_property
    def _digests(self) -> dict[str, str]:
        match self._contents[0].get(_DIGESTS):
            case {"shape": [int(count), _]} if count > 0:
                rows = self._read(_DIGESTS, _digests_spec(count))
                assert rows is not None
                return {key.tobytes().hex(): value.tobytes().hex() for key, value in rows.reshape(count, 2, -1)}
        return {}

    def _read(self, key: str, spec: Spec) -> Array | None:
        header, data = self._contents
        if key not in header:
            return None
        match header[key]:
            case {"dtype": dtype, "shape": list(shape), "data_offsets": [int(start), int(stop)]} if start >= 0:
                pass
            case _:
                raise self._damaged(f"the entry for weight {key} is malformed")
        if (dtype, tuple(shape)) != (_TYPE_NAMES[spec.dtype], spec.shape):
            raise NpuError(
                f"weight {key} is {dtype} {shape} here, but the IR expects {spec}; "
                "use the weights file that was written with this IR",
                self.name,
            )
        if stop - start != spec.nbytes:
            raise self._damaged(f"weight {key} has {stop - start} bytes, not the {spec.nbytes} of {spec}")
        if stop > data.size:
            raise self._damaged(f"it is cut short, {stop - data.size} bytes before the end of weight {key}")
        array = data[start:stop].view(spec.dtype).reshape(spec.shape)
        # The format allows no padding, so a tensor that follows an odd-sized one is misaligned.
        return array if array.flags.aligned else array.copy()

    @cached_property
    def _exists(self) -> bool:
        return self.path.exists()

    @cached_property
    def _contents(self) -> tuple[dict[str, Any], Array]:
        try:
            mapped = self._bytes()
            length = int.from_bytes(mapped[:_LENGTH_BYTES], "little")
            if length > _MAX_HEADER_BYTES:
                raise self._damaged("it is not in safetensors format")
            header = json.loads(mapped[_LENGTH_BYTES : _LENGTH_BYTES + length])
        except OSError as error:
            raise NpuError(f"cannot read the weights: {error.strerror}", self.name) from None
        except (ValueError, RecursionError):
            raise self._damaged("its header is cut short or is not JSON") from None
        if not isinstance(header, dict):
            raise self._damaged("its header is not a table of tensors")
        return header, np.frombuffer(mapped, np.uint8)[_LENGTH_BYTES + length :]

    def _bytes(self) -> bytes | mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _damaged(self, cause: str) -> NpuError:
        return NpuError(f"the weights file is damaged: {cause}; copy it again, or import the model again", self.name)


class EmbeddedWeights(WeightsFile):
    """The bytes of a weights file, as the IR called `name` held them."""

    _exists = True

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(name)
        self.data = data

    def _bytes(self) -> bytes:
        return self.data


def require_replaceable(path: Path) -> None:
    """Refuse to overwrite another program's file: `model.safetensors` is also the usual name of a checkpoint."""
    try:
        with path.open("rb") as file:
            start = file.read(_LENGTH_BYTES + len(_header([])))
    except OSError:
        return
    if start and _METADATA["producer"].encode() not in start:
        raise NpuError(
            "the weights would overwrite this file, which npu-opt did not write; move it or choose another output name",
            str(path),
        )


def stored_constants(modules: Iterable[ModuleOp]) -> list[Constant]:
    """The constants whose elements are not in the text, each once, in program order."""
    found = (
        constant
        for module in modules
        for op in module.walk()
        for constant in _constants_in([*op.properties.values(), *op.attributes.values()])
    )
    return list(dict.fromkeys(constant for constant in found if not isinstance(constant, Literal)))


def _constants_in(attributes: Iterable[Attribute]) -> Iterator[Constant]:
    for attribute in attributes:
        if type(attribute) is ConstantAttr:
            yield attribute.data
        elif type(attribute) is ArrayAttr:
            yield from _constants_in(attribute.data)
        elif type(attribute) is DictionaryAttr:
            yield from _constants_in(attribute.data[key] for key in sorted(attribute.data))


def serialize(constants: Sequence[Constant]) -> Iterator[bytes | memoryview]:
    """The bytes of a weights file. Recipes are carried out one at a time, as their turn comes."""
    header = _header(constants)
    header += b" " * (-(_LENGTH_BYTES + len(header)) % _DATA_ALIGNMENT)
    yield len(header).to_bytes(_LENGTH_BYTES, "little") + header
    digests = ""
    for constant in constants:
        array = np.ascontiguousarray(constant.array()).reshape(constant.spec.shape)
        yield raw_bytes(array).data
        digests += constant.key + digest(array) if isinstance(constant, Recipe) else ""
    yield bytes.fromhex(digests)


def _digests_spec(count: int) -> Spec:
    return Spec((count, _DIGEST_ROW_BYTES), np.dtype(np.uint8))


def _header(constants: Sequence[Constant]) -> bytes:
    specs = {constant.key: constant.spec for constant in constants}
    if recipes := sum(isinstance(constant, Recipe) for constant in constants):
        specs[_DIGESTS] = _digests_spec(recipes)
    entries: dict[str, object] = {"__metadata__": _METADATA}
    offset = 0
    for key, spec in specs.items():
        offsets = offset, offset + spec.nbytes
        entries[key] = {"dtype": _TYPE_NAMES[spec.dtype], "shape": spec.shape, "data_offsets": offsets}
        offset += spec.nbytes
    return json.dumps(entries, separators=(",", ":")).encode()
