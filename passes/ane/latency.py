"""The time that a Neural Engine program takes. Tasks run one after another, and in each DMA overlaps arithmetic."""

from xdsl.dialects.builtin import ModuleOp

from npu.dialects.ane import TaskOp
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, functions
from npu.dialects.target import NeuralEngine, target_of
from npu.passes.analysis.timing import Phase, Schedule, in_turn
from npu.passes.ane.cost import TaskCost, cost_of


def phase_of(cost: TaskCost, chip: NeuralEngine) -> Phase:
    busy = {"DMA": cost.dma_seconds(chip), "arithmetic": cost.arithmetic_seconds(chip)}
    return Phase(max(busy.values()), busy)


def estimate(module: ModuleOp) -> Schedule:
    scope = entry(module) if functions(module) else module
    chip, tasks = target_of(module, NeuralEngine), [op.task for op in scope.walk() if isinstance(op, TaskOp)]
    if not tasks:
        raise NpuError("this IR has no tasks, so it has no time; run ane-pipeline first")
    return in_turn([phase_of(cost_of(task), chip) for task in tasks])
