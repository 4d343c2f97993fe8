"""Our dialects, passes and named pipelines, as `xdsl-opt` finds them through the entry point `xdsl.universe`.

Every run of `xdsl-opt` imports this, so it loads a dialect or a pass only when that is asked for.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE, Universe
from xdsl.utils.arg_spec import ArgSpec
from xdsl.utils.exceptions import DiagnosticException

from npu.compiler.pipelines import PIPELINES
from npu.dialects.context import DIALECTS, load_dialect
from npu.dialects.errors import NpuError
from npu.passes.registry import PASSES


def _exported_name(name: str) -> str:
    """xDSL refuses to start if two packages use one name."""
    return f"npu-{name}" if name in XDSL_UNIVERSE.all_passes else name


def _exported_pass(ours: str) -> type[ModulePass]:
    """A pass that takes its options, and checks its level, as it does in `npu-opt`."""
    from npu.passes.options import format_value
    from npu.passes.pipeline import expand, run_pipeline

    @dataclass(frozen=True)
    class Exported(ModulePass):
        name = _exported_name(ours)

        options: str = ""

        @classmethod
        def from_spec(cls, spec: ArgSpec) -> Self:
            pairs = spec.parameters.items()
            return cls(" ".join(f"{key}={','.join(map(format_value, values)) or 'true'}" for key, values in pairs))

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            try:
                run_pipeline(op, expand(ours, self.options, PIPELINES))
            except NpuError as error:
                raise DiagnosticException(str(error)) from None

    return Exported


UNIVERSE = Universe(
    all_dialects={name: partial(load_dialect, name) for name in DIALECTS},
    all_passes={_exported_name(name): partial(_exported_pass, name) for name in (*PASSES, *PIPELINES)},
)
