"""Named pipelines. Each takes options as a pass does, and stands for a list of passes."""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from xdsl.passes import ModulePass

from npu.passes.registry import load_pass

Precision: TypeAlias = Literal["native", "keep", "relaxed"]


@dataclass(frozen=True)
class HexagonPipeline:
    """Compile `nn` ops to a verified Hexagon program."""

    name: ClassVar[str] = "hexagon-pipeline"

    target: str = "sm8650"
    vtcm: int | str | None = None
    precision: Precision = "native"
    effort: int = 1
    max_recompute: float = 0.25
    max_error: float = 0.01

    def passes(self) -> list[ModulePass]:
        planning = {"max_recompute": self.max_recompute, "effort": self.effort}
        return [
            _step("set-target", name_=self.target, vtcm=self.vtcm),
            _step("canonicalize"),
            _step("raise-composites"),
            _step("canonicalize"),
            _step("fold-affine"),
            _step("cse-checksum"),
            *([] if self.precision == "keep" else [_step("calibrate")]),
            _step("relaxed-precision-cast", mode=self.precision, max_error=self.max_error, **planning),
            _step("min-cut-spill", **planning),
            _step("tile-groups"),
            _step("im2col"),
            _step("concat-in-place"),
            _step("schedule-priority-bfs"),
            _step("convert-tile-to-vtcm"),
            _step("milp-place", effort=self.effort),
            _step("pack-vtcm"),
            _step("prefetch"),
            _step("convert-vtcm-to-hexagon"),
            _step("verify-program"),
        ]


def _step(name: str, /, **options: object) -> ModulePass:
    return load_pass(name)(**options)


PIPELINES: dict[str, type] = {HexagonPipeline.name: HexagonPipeline}
