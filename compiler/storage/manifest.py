"""A folder's record of the files that we wrote, so that a later run can tell its own leftovers from a user's files."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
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
    """Refuse to replace a file that no run of ours wrote, or that has been edited since, such as npu_dma.h."""
    digests = _recorded(folder)
    for name, contents in files.items():
        if not os.path.isfile(path := folder / name):
            continue
        if name not in digests:
            cause = "which npu did not write"
        elif _digest_of(path) not in (digests[name], _digest_in_advance(contents)):
            cause = "which has been changed since npu wrote it"
        else:
            continue
        raise NpuError(f"the output would replace this file, {cause}; move it, or choose another folder", str(path))


def leftovers(folder: Path, files: Mapping[str, Contents]) -> list[str]:
    """What the last run wrote that is not among `files`. A file that has been changed since is the user's."""
    digests = _recorded(folder)
    # Only the folder's own entries count, whatever paths the manifest may name.
    paths = [path for path in folder.glob("*") if path.name in digests and path.name not in files]
    return sorted(path.name for path in paths if not path.is_symlink() and _digest_of(path) == digests[path.name])


def _recorded(folder: Path) -> dict[str, object]:
    try:
        return dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _digest_in_advance(contents: Contents) -> str | None:
    """None for pieces, which can be read only once."""
    return hashlib.sha256(*pieces(contents)).hexdigest() if isinstance(contents, str | bytes) else None


def _digest_of(path: Path) -> str:
    """Empty for what is not a readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
