"""One core of an AWS Trainium chip."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from npu.dialects.errors import NpuError
from npu.dialects.sizes import GIB, MIB
from npu.dialects.target.base import BLOCK_BYTES, Figures, Target

_CLOCK, _DELAY = (1, 100_000), (0, 1_000_000)
_V2_HBM_BYTES_PER_NS = 820 // 2


@dataclass(frozen=True)
class TrainiumChip(Target):
    generation: int
    sbuf_partition_bytes: int
    reserved_partition_bytes: int
    """What the runtime keeps of each partition."""
    psum_banks: int
    tensor_mhz: int
    vector_mhz: int
    scalar_mhz: int
    gpsimd_mhz: int
    dma_engine_bytes_per_ns: int
    dma_latency_ns: int
    tensor_wake_ns: int
    tensor_drain_ns: int
    vector_wake_ns: int
    vector_drain_ns: int
    instructions: tuple[str, ...]
    activations: tuple[str, ...]

    # The geometry is the same in both generations.
    partitions: ClassVar[int] = 128
    bank_bytes: ClassVar[int] = 2048
    """One PSUM bank, in one partition."""
    max_moving: ClassVar[int] = 512
    """The most columns of one matrix instruction."""
    ranked_at_once: ClassVar[int] = 8
    most_ranked: ClassVar[int] = 16384
    """`max8` picks that many of a row, which may be this long."""
    dma_engines: ClassVar[int] = 16
    indirect_dma_ns: ClassVar[int] = 600
    """The least time of a transfer of numbered rows. GpSimd makes its descriptors, at a rate that is not published. It
    is a guess that this takes as long as trn2's hardware generator does, and that it overlaps the transfer before."""

    MEMORY = "SBUF"
    EXAMPLE = "trn1"
    RANGES: ClassVar = {
        "generation": (2, 3),
        "sbuf_partition_bytes": (BLOCK_BYTES, MIB),
        "reserved_partition_bytes": (0, MIB),
        "capacity_bytes": (BLOCK_BYTES, GIB),
        "psum_banks": (1, 64),
        **{f"{engine}_mhz": _CLOCK for engine in ("tensor", "vector", "scalar", "gpsimd")},
        "dma_engine_bytes_per_ns": (1, 10_000),
        "dma_latency_ns": _DELAY,
        **{f"{engine}_{delay}_ns": _DELAY for engine in ("tensor", "vector") for delay in ("wake", "drain")},
    }
    LISTS = ("instructions", "activations")

    @classmethod
    def from_figures(cls, figures: Mapping[str, Any]) -> Self:
        for key in cls.LISTS:
            names = figures[key]
            if not (isinstance(names, list) and all(isinstance(x, str) and x.isidentifier() for x in names)):
                raise NpuError(f"{key} must be a list of names, not {names!r}")
        if figures["reserved_partition_bytes"] >= figures["sbuf_partition_bytes"]:
            raise NpuError("reserved_partition_bytes must be less than sbuf_partition_bytes")
        return cls(**{**figures, **{key: tuple(figures[key]) for key in cls.LISTS}})

    def figures(self) -> Figures:
        return super().figures() | {key: list(getattr(self, key)) for key in self.LISTS}

    @property
    def usable_bytes(self) -> int:
        return (self.sbuf_partition_bytes - self.reserved_partition_bytes) * self.partitions

    @property
    def usable_partition_bytes(self) -> int:
        """The budget in force, in each partition."""
        return self.capacity_bytes // self.partitions

    @property
    def is_v2(self) -> bool:
        """NeuronCore-v2 has restrictions that its successor lifted."""
        return self.generation == 2

    @property
    def cores(self) -> int:
        """How many such cores one kernel can be launched on."""
        return 1 if self.is_v2 else 2

    @property
    def hbm_bytes_per_ns(self) -> int:
        """The most that a core can move. trn1 beats DMA's nominal rate, so this is its share of HBM's bandwidth."""
        return max(self.dma_engines * self.dma_engine_bytes_per_ns, _V2_HBM_BYTES_PER_NS * self.is_v2)

    def cycle_ns(self, engine: str) -> float:
        megahertz: int = getattr(self, f"{engine}_mhz")
        return 1000 / megahertz

    def columns(self) -> tuple[str, int, int, str]:
        return f"neuroncore v{self.generation}", self.sbuf_partition_bytes * self.partitions, 1, "f16 bf16 f32"
