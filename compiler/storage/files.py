"""Output that appears whole or not at all: it is written under hidden names, then renamed into place."""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from npu.dialects.errors import NpuError

Contents: TypeAlias = str | bytes | Iterable[bytes | memoryview]
"""Text, bytes, or pieces that are made as they are written."""


def pieces(data: Contents) -> Iterable[bytes | memoryview]:
    data = data.encode() if isinstance(data, str) else data
    return [data] if isinstance(data, bytes) else data


def is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe, such as /dev/null, which must be written to and never replaced."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def require_distinct(output: Path, others: Iterable[str | Path | None]) -> None:
    """Refuse an output that would replace another of the command's files."""
    for other in others:
        if other is not None and os.path.realpath(other) == os.path.realpath(output) and not is_stream(output):
            raise NpuError("the output would replace another file of this command; choose another name", str(output))


def require_writable(path: Path, is_folder: bool = False) -> None:
    """Refuse now what writing would refuse only after the work is done."""
    with _writing(path):
        if is_stream(path) and not is_folder:
            return
        if path.exists() and path.is_dir() != is_folder:
            wrong = "a folder here: a file has that name" if is_folder else "here: it exists and is not a file"
            raise NpuError(f"cannot write {wrong}", str(path))
        target = Path(os.path.realpath(path))
        folder = next(each for each in (target, *target.parents) if each.exists()) if is_folder else target.parent
        tempfile.TemporaryFile(dir=folder).close()


def write_whole(path: str | Path, data: Contents) -> None:
    path = Path(path)
    if is_stream(path):
        with _writing(path):
            _write(path, data)
    else:
        write_together({path: data})


def write_together(files: Mapping[Path, Contents | Mapping[str, Contents]]) -> None:
    """Write all of the files, or else leave all of them as they were. A mapping replaces a whole folder."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in files.items():
            with _writing(path):
                target = Path(os.path.realpath(path))
                if isinstance(data, Mapping):
                    staged[target] = _hidden_beside(target)
                    _write_tree(staged[target], data)
                    continue
                if target.is_dir() or is_stream(target):
                    raise NpuError("cannot write here: it exists and is not a file", str(path))
                staged[target] = _hidden_beside(target)
                _write(staged[target], data)
                if target.exists():
                    shutil.copymode(target, staged[target])
        _swap_in(staged)
    finally:
        for draft in staged.values():
            with suppress(OSError):
                _remove(draft)


def write_folder(path: str | Path, files: Mapping[str, Contents], stale: Collection[str] = ()) -> None:
    """Write files by name into a folder, which is made if need be.

    Of what the folder already holds, only the names in `stale` are removed: those that an earlier run of ours may
    have written and this one does not.
    """
    folder = Path(path)
    require_writable(folder, is_folder=True)
    with _writing(folder):
        made = [each for each in (folder, *folder.parents) if not each.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_together({folder / name: data for name, data in files.items()})
        except BaseException:
            for each in made:
                with suppress(OSError):
                    each.rmdir()
            raise
        for name in stale:
            if name not in files and (folder / name).is_file():
                (folder / name).unlink()


def _swap_in(staged: Mapping[Path, Path]) -> None:
    """Earlier files are kept aside until the last rename, which settles the matter, has succeeded."""
    kept: list[Path] = []
    with ExitStack() as undo:
        for index, (target, draft) in enumerate(staged.items(), 1):
            with _writing(target):
                if (index < len(staged) or draft.is_dir()) and target.exists():
                    kept.append(target.replace(_hidden_beside(target)))
                    undo.callback(kept[-1].replace, target)
                    if draft.is_dir():
                        undo.callback(_remove, target)
                elif index < len(staged):
                    undo.callback(_remove, target)
                draft.replace(target)
        undo.pop_all()
    for old in kept:
        _remove(old)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _write_tree(folder: Path, files: Mapping[str, Contents]) -> None:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _write(folder / name, data)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".npu-{os.urandom(8).hex()}.tmp")


def _write(path: Path, data: Contents) -> None:
    with path.open("wb") as file:
        file.writelines(pieces(data))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except FileNotFoundError:
        raise NpuError(f"cannot write here: the folder {path.parent} does not exist", str(path)) from None
    except OSError as error:
        raise NpuError(f"cannot write here: {error.strerror}", str(path)) from None
