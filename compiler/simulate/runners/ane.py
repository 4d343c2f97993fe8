"""Runs IR for the Neural Engine. The emulator takes only bytes, so earlier IR is finished first, in a copy."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from npu.compiler import simulate
from npu.dialects import facts
from npu.dialects.ane import StepOp, TaskOp
from npu.dialects.ane.constants import TASK_CONSTANTS
from npu.dialects.context import NpuContext
from npu.dialects.tensors import Array
from npu.passes.registry import load_pass


def run(module: ModuleOp, inputs: Mapping[str, Array]) -> simulate.Result:
    if _awaits_emission(module):
        module = module.clone()
        for name in ("ane-place", "ane-encode", "emit-td"):
            load_pass(name)().apply(NpuContext(), module)
    return simulate.run(module, inputs)


def _awaits_emission(module: ModuleOp) -> bool:
    """Tasks that were disassembled or emitted run as they are: a fault in their chain must not be mended."""
    if facts.recall(module, "placement") and facts.recall(module, "payload_offset") is None:
        return True
    if any(isinstance(op, StepOp) for op in module.walk()):
        return True
    return any(op.constant(name) for op in module.walk() if isinstance(op, TaskOp) for name in TASK_CONSTANTS)
