"""The first pass of every pipeline: it puts the chip into the IR, where the others find it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.passes import ModulePass

from npu.dialects import facts
from npu.dialects.ir import OpError
from npu.dialects.sizes import parse_size
from npu.dialects.target import load_target, set_chip
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import FP8


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Record the chip, and how much of its on-chip memory the program may use."""

    name = "set-target"

    # xDSL keeps the attribute `name` for the pass itself; the trailing underscore is not part of the option.
    name_: str = "sm8650"
    """A chip's name, or the path of a TOML file."""
    vtcm: int | str | None = None
    """The budget, as in `2MiB`. The default is all that the chip has."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = load_target(self.name_)
        if not isinstance(chip, TrainiumChip) or chip.is_v2:
            _refuse_fp8(op, chip.name)
        set_chip(op, chip if self.vtcm is None else chip.with_budget(parse_size(self.vtcm)))
        facts.record(op, "format_version", facts.FORMAT_VERSION)


def _refuse_fp8(module: ModuleOp, chip: str) -> None:
    for op in module.walk():
        for tensor in (*op.operand_types, *op.result_types):
            if isinstance(tensor, TensorType) and tensor.element_type in FP8.values():
                raise OpError(op, f"8-bit floats compile only for trn2, not for {chip}; use float16")
