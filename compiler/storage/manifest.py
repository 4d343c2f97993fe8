"""A folder's record of the files that we wrote, so that a later run can tell its own leftovers from a user's files."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from npu.compiler.storage.files import Contents, pieces
from npu.dialects.errors import NpuError

MANIFEST_FILE = "npu-files.json"


def with_manifest(files: Mapping[str, Contents]) -> dict[str, Contents]:
    """To be written in order: the digests are taken as the contents go by, since weights can be read only once."""
    digests: dict[str, str] = {}

    def digested(name: str) -> Iterator[bytes | memoryview]:
        digest = hashlib.sha256()
        for piece in pieces(files[name]):
            digest.update(piece)
            yield piece
        digests[name] = digest.hexdigest()

    def manifest() -> Iterator[bytes]:
        yield json.dumps(digests, indent=2).encode() + b"\n"

    return {**{name: digested(name) for name in files}, MANIFEST_FILE: manifest()}


def require_ours(folder: Path, files: Mapping[str, Contents]) -> None:
    """Refuse to replace a file that no run of ours wrote, such as the user's own kernel.py."""
    digests = _recorded(folder)
    for name in files:
        if os.path.isfile(folder / name) and name not in digests:
            message = "the output would replace this file, which npu did not write; move it, or choose another folder"
            raise NpuError(message, str(folder / name))


def leftovers(folder: Path, files: Mapping[str, Contents]) -> list[str]:
    """What the last run wrote that is not among `files`. A file that has been changed since is the user's."""
    digests = _recorded(folder)
    # Only the folder's own entries count, whatever paths the manifest may name.
    paths = [path for path in folder.glob("*") if path.name in digests and path.name not in files]
    return sorted(path.name for path in paths if _has_digest(path, digests[path.name]))


def _recorded(folder: Path) -> dict[str, object]:
    try:
        return dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _has_digest(path: Path, digest: object) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False
