"""Named pipelines. Each takes options as a pass does, and stands for a list of passes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

from xdsl.passes import ModulePass

from npu.passes.registry import load_pass

Precision: TypeAlias = Literal["native", "keep", "relaxed"]
Objective: TypeAlias = Literal["bytes", "latency"]
Caches = Literal["in-place", "copied", "growing"]

_GRAPH_PASSES = (
    "canonicalize",
    "raise-composites",
    "cancel-transposes",
    "canonicalize",
    "fold-affine",
    "cse-checksum",
    "detect-patterns",
    "canonicalize",
)
"""They know no chip. Trainium's pipeline searches for its rewrites instead."""

_SHARES_TRIED = (1.0, 0.7, 0.5, 0.35)


@dataclass(frozen=True)
class Pipeline(ABC):
    """The fields of a subclass are its options."""

    name: ClassVar[str]

    @abstractmethod
    def passes(self) -> list[ModulePass]: ...

    def alternatives(self) -> Sequence["Pipeline"]:
        """The pipelines that `compile` runs, of which it keeps the fastest program."""
        return [self]


@dataclass(frozen=True)
class HexagonPipeline(Pipeline):
    """Compile `nn` ops to a verified Hexagon program."""

    name = "hexagon-pipeline"

    target: str = "sm8650"
    vtcm: int | str | None = None
    precision: Precision = "native"
    effort: int = 1
    max_recompute: float = 0.25
    max_error: float = 0.01
    objective: Objective = "bytes"
    share: float = 1.0
    keep_wide: tuple[str, ...] = ()

    def alternatives(self) -> Sequence[Pipeline]:
        """Several, for the least time: the planner sees neither overlap nor addresses."""
        if self.objective != "latency":
            return [self]
        return [replace(self, objective="bytes"), *(replace(self, share=share) for share in _SHARES_TRIED)]

    def passes(self) -> list[ModulePass]:
        planning = {"max_recompute": self.max_recompute, "effort": self.effort}
        accuracy = {"max_error": self.max_error, "keep_wide": self.keep_wide, "layer_errors": True}
        return [
            _step("set-target", name_=self.target, vtcm=self.vtcm),
            _step("inline"),
            *map(_step, _GRAPH_PASSES),
            *([] if self.precision == "keep" else [_step("calibrate")]),
            _step("relaxed-precision-cast", mode=self.precision, objective=self.objective, **accuracy, **planning),
            _step("bound-traffic", max_recompute=self.max_recompute),
            _step("schedule-priority-bfs"),
            _step("min-cut-spill", objective=self.objective, share=self.share, **planning),
            _step("tile-groups"),
            _step("im2col"),
            _step("concat-in-place"),
            _step("schedule-priority-bfs"),
            _step("convert-tile-to-vtcm"),
            _step("double-buffer"),
            _step("milp-place", effort=self.effort),
            _step("pack-vtcm"),
            _step("prefetch"),
            _step("convert-vtcm-to-hexagon"),
            _step("verify-program"),
        ]


@dataclass(frozen=True)
class AnePipeline(Pipeline):
    """Compile `nn` ops to task descriptors for the Apple Neural Engine."""

    name = "ane-pipeline"

    target: str = "m1"
    vtcm: int | str | None = None
    precision: Literal["native"] = "native"
    effort: int = 1
    split_kernels: bool = True
    """If false, `split-kernel-dma` is left out, to show what it gains."""
    attested_only: bool = False
    payload_offset: int = 0x1000
    max_recompute: float = 0.25
    caches: Caches = "in-place"
    """KV caches are written `in-place`, or `copied` whole to their outputs, or made `growing` by `grow-caches`."""

    def passes(self) -> list[ModulePass]:
        in_place = self.caches != "copied"
        return [
            _step("set-target", name_=self.target, vtcm=self.vtcm),
            _step("inline"),
            _step("unroll-nn-loops"),
            _step("dequantize"),
            *map(_step, _GRAPH_PASSES),
            *([_step("grow-caches")] if self.caches == "growing" else []),
            _step("rescale-norms"),
            _step("calibrate"),
            _step("gate-activations"),
            _step("rescale-sums"),
            *([_step("split-kernel-dma")] if self.split_kernels else []),
            _step("ane-tile", max_recompute=self.max_recompute, in_place=in_place),
            _step("ane-lower", in_place=in_place, attested_only=self.attested_only),
            _step("ane-place", effort=self.effort),
            _step("ane-encode"),
            _step("emit-td", attested_only=self.attested_only, payload_offset=self.payload_offset),
        ]


@dataclass(frozen=True)
class NkiPipeline(Pipeline):
    """Superoptimize `nn` ops into a verified NKI kernel for Trainium."""

    name = "nki-pipeline"

    target: str = "trn1"
    vtcm: int | str | None = None
    precision: Literal["keep", "native"] = "keep"
    effort: int = 1
    rewrite: bool = True
    """If false, no operator or instruction is moved, and no reduction is streamed."""
    fuse: bool = True
    """If false, every instruction stays apart and gets a loop nest of its own."""
    times: str = ""
    cores: int | None = None
    caches: Literal["in-place", "copied"] = "in-place"
    """An argument that is updated and returned is written `in-place`, or `copied` so that no argument changes."""

    def passes(self) -> list[ModulePass]:
        return [
            _step("set-target", name_=self.target, vtcm=self.vtcm),
            _step("inline"),
            _step("unroll-nn-loops"),
            _step("cse-checksum"),
            _step("detect-patterns", rewrite=False),
            _step("build-nugraph", precision=self.precision, in_place=self.caches == "in-place"),
            *([_step("propagate-operators")] if self.rewrite else []),
            _step("synthesize-isa"),
            *([_step("propagate-instructions")] if self.rewrite else []),
            *([_step("fuse-instructions")] if self.fuse else []),
            *([_step("stream-reductions")] if self.rewrite and self.fuse else []),
            _step("fuse-nodes", fuse=self.fuse),
            _step("select-variant", effort=self.effort, times=self.times, cores=self.cores),
            _step("verify-kernel"),
        ]


def _step(name: str, /, **options: object) -> ModulePass:
    return load_pass(name)(**options)


PIPELINES: dict[str, type] = {cls.name: cls for cls in (HexagonPipeline, AnePipeline, NkiPipeline)}
