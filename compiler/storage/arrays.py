"""Named arrays in `.npz` files."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
from numpy.lib import format as npy

from npu.dialects.errors import NpuError
from npu.dialects.tensors import BF16, F32, FP8, Array

Arrays: TypeAlias = Mapping[str, Array] | str | os.PathLike[str]
"""Arrays by name, or the path of an `.npz` file."""

_WAY_OUT = "write it with numpy.savez(path, NAME=array, ...)"
_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def as_arrays(arrays: Arrays) -> dict[str, Array]:
    if isinstance(arrays, str | os.PathLike):
        return read_arrays(os.fspath(arrays))
    if not isinstance(arrays, Mapping):
        raise NpuError(f"inputs must be a dict of arrays by name or an .npz path, not {type(arrays).__name__}")
    return {name: np.asarray(array) for name, array in arrays.items()}


def as_samples(given: Arrays | Sequence[Arrays] | None) -> list[Arrays]:
    """A folder stands for its `.npz` files, in the order of their names."""
    if given is None or isinstance(given, list | tuple):
        return [sample for each in given or () for sample in as_samples(each)]
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(given):
        return [cast(Arrays, given)]
    # macOS leaves a `._NAME` beside each file that it copies to another file system.
    files = sorted(x for x in Path(given).iterdir() if x.suffix.lower() == ".npz" and not x.name.startswith("."))
    if not files:
        raise NpuError(f"this folder has no .npz file; {_WAY_OUT}", os.fspath(given))
    return list(files)


def read_arrays(path: str, data: bytes | None = None) -> dict[str, Array]:
    """With `data`, the path only names it in errors."""
    try:
        with zipfile.ZipFile(path if data is None else io.BytesIO(data)) as archive:
            return {member.removesuffix(".npy"): _read_member(archive, member, path) for member in archive.namelist()}
    except OSError as error:
        raise NpuError(f"cannot read the arrays: {error.strerror or error}", path) from None
    except _DAMAGE:
        raise NpuError(f"this is not an .npz file, or it is cut short; {_WAY_OUT}", path) from None


def _read_member(archive: zipfile.ZipFile, member: str, path: str) -> Array:
    try:
        with archive.open(member) as file:
            # A pickle can run any code, so arrays of Python objects are never read.
            array: Array = npy.read_array(file, allow_pickle=False)
    except (*_DAMAGE, MemoryError) as error:
        raise NpuError(f"{member!r} is not a plain array of numbers ({error}); {_WAY_OUT}", path) from None
    return array


def storable(arrays: Mapping[str, Array]) -> tuple[dict[str, Array], list[str]]:
    """With bfloat16 and fp8, which would load as raw bytes, widened to float32; and a note of each."""
    widened = {name: array.astype(F32) for name, array in arrays.items() if array.dtype in (BF16, *FP8)}
    return {**arrays, **widened}, [
        f"wrote {name!r} as float32, since .npz has no {arrays[name].dtype}" for name in widened
    ]


def serialize_arrays(arrays: Mapping[str, Array]) -> bytes:
    """An `.npz` file whose bytes depend on nothing but the arrays. Unlike `numpy.savez`, it takes any name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                npy.write_array(file, np.asarray(array, order="C"), allow_pickle=False)
    return buffer.getvalue()
