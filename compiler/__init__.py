"""The Python API: `compile` a model, or `load` a compiled one, to get a `Program`.

The names are imported on first use, so that `npu-opt`, which needs only part of this package, starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npu.compiler.compilation import compile
    from npu.compiler.program import Program, load
    from npu.compiler.workflows.check import check
    from npu.compiler.workflows.retile import retile
    from npu.compiler.workflows.sweep import sweep
    from npu.compiler.workflows.tune import tune
    from npu.dialects.errors import NpuError

__all__ = ["NpuError", "Program", "check", "compile", "load", "retile", "sweep", "tune"]

_HOMES = {
    "NpuError": "npu.dialects.errors",
    "Program": "npu.compiler.program",
    "check": "npu.compiler.workflows.check",
    "compile": "npu.compiler.compilation",
    "load": "npu.compiler.program",
    "retile": "npu.compiler.workflows.retile",
    "sweep": "npu.compiler.workflows.sweep",
    "tune": "npu.compiler.workflows.tune",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
