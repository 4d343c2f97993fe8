"""Keeps superoptimized kernels and their proofs in a folder, which any number of processes may share."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from npu.compiler.program import REPORT_FILE, Program, load
from npu.compiler.storage.files import write_whole
from npu.dialects.errors import NpuError
from npu.dialects.universes import package_of, plugin_points


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-opt"


class KernelCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / _version()
        self._proofs = self.folder / "proofs.json"

    def recall(self, key: str) -> Program | None:
        """Files appear whole or not at all, and an entry that cannot be read is made again."""
        entry = self.folder / _digest(key)
        try:
            program = load(entry)
            program.report["check"] = json.loads((entry / REPORT_FILE).read_bytes())["check"]
        except (NpuError, OSError, ValueError, LookupError):
            return None
        return program

    def load_proofs(self) -> None:
        from npu.passes.superopt.claims import VERDICTS, Outcome, Verdict

        with suppress(OSError, ValueError, TypeError, AttributeError):
            saved = json.loads(self._proofs.read_bytes())
            VERDICTS.update({claim: Verdict(Outcome(outcome), reason) for claim, (outcome, reason) in saved.items()})

    def keep(self, key: str, program: Program) -> None:
        """With every verdict so far. Two writers may lose each other's newest ones, which are then reached again."""
        from npu.passes.superopt.claims import VERDICTS

        with suppress(NpuError, OSError):  # A cache that cannot be written only costs time.
            self.folder.mkdir(parents=True, exist_ok=True)
            self.load_proofs()
            write_whole(self._proofs, json.dumps(VERDICTS, sort_keys=True))
            entry = self.folder / _digest(key)
            shutil.rmtree(entry, ignore_errors=True)  # `save` would take a damaged file for an edited one
            program.save(entry)


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


def _sources(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec and spec.submodule_search_locations:
        return sorted(path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin else []


@cache
def _version() -> str:
    """The source of the compiler and its plug-ins, which unlike its version number changes with every fix."""
    root = Path(__file__).resolve().parents[2]
    files = sorted(path for floor in ("compiler", "passes", "dialects") for path in (root / floor).rglob("*.py"))
    files += [path for point in plugin_points() for path in _sources(package_of(point))]
    return _digest(*(path.read_text(encoding="utf-8") for path in files))
