"""A chip as a value, and the flat table of figures that both its TOML file and its attribute spell out."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from npu.dialects.errors import NpuError, suggest
from npu.dialects.sizes import GIB, format_size, parse_size
from npu.dialects.target.speeds import SPEED_RANGES, Speeds
from npu.dialects.tensors import DTYPE_NAMES, DTYPES_BY_NAME, DType

BLOCK_BYTES = 2048
"""VTCM is handed out in blocks of this size, that of one crouton."""

FAMILIES = ("hexagon",)

# The least and the most of each number. Addresses have 32 bits, which bounds every size.
_RANGES = {
    "arch": (1, 999),
    "cores": (1, 64),
    "vtcm_bytes": (BLOCK_BYTES, GIB),
    "reserved_bytes": (0, GIB),
    "capacity_bytes": (BLOCK_BYTES, GIB),
    "instruction_boundary_bytes": (BLOCK_BYTES, 4 * GIB),
    "dma.max_length": (BLOCK_BYTES, 4 * GIB),
    "dma.max_rows": (1, 4 * GIB),
    "dma.max_row_bytes": (BLOCK_BYTES, 4 * GIB),
    "dma.max_stride": (1, 4 * GIB),
    **SPEED_RANGES,
}
KEYS = ("name", "family", *_RANGES, "matrix_types", "vector_types")


@dataclass(frozen=True)
class Dma:
    """The most that one descriptor can express. All but `max_rows` are in bytes."""

    max_length: int
    max_rows: int
    max_row_bytes: int
    max_stride: int


@dataclass(frozen=True)
class Chip:
    name: str
    family: str
    arch: int
    cores: int
    vtcm_bytes: int
    """The physical VTCM of one core."""
    reserved_bytes: int
    """The part of it that other clients hold."""
    capacity_bytes: int
    """The budget in force on each core."""
    instruction_boundary_bytes: int
    """No matrix instruction may cross a multiple of this address."""
    matrix_types: frozenset[DType]
    vector_types: frozenset[DType]
    dma: Dma
    speeds: Speeds

    @property
    def usable_bytes(self) -> int:
        return self.vtcm_bytes - self.reserved_bytes

    def with_budget(self, budget: int) -> "Chip":
        """This chip held to `budget` bytes of VTCM, rounded down to whole blocks."""
        if budget > self.usable_bytes:
            raise NpuError(
                f"a VTCM budget of {format_size(budget)} ({budget} bytes) is more than the "
                f"{format_size(self.usable_bytes)} ({self.usable_bytes} bytes) usable on {self.name}; "
                "ask for less, or describe a larger chip in a TOML file"
            )
        if budget < BLOCK_BYTES:
            raise NpuError(
                f"a VTCM budget of {budget} bytes is less than one block of {BLOCK_BYTES}; "
                "a size without a unit is in bytes, so write it like 2MiB"
            )
        return replace(self, capacity_bytes=budget - budget % BLOCK_BYTES)

    def figures(self) -> dict[str, str | int | list[str]]:
        """The inverse of `chip_from`, in the order of `KEYS`."""
        table = vars(self) | {f"dma.{key}": limit for key, limit in asdict(self.dma).items()}
        table |= {f"speeds.{key}": speed for key, speed in vars(self.speeds).items()}
        for key in ("matrix_types", "vector_types"):
            table[key] = [name for dtype, name in DTYPE_NAMES.items() if dtype in table[key]]
        return {key: table[key] for key in KEYS}


def chip_from(figures: Mapping[str, object]) -> Chip:
    """Check a table of figures. Without `capacity_bytes`, the budget is all the usable VTCM."""
    for key in figures:
        if key not in KEYS:
            raise NpuError(f"a chip has no figure {key!r}; {suggest(key, KEYS)}")
    if absent := [key for key in KEYS if key not in figures and key != "capacity_bytes"]:
        raise NpuError(f"the chip lacks {', '.join(absent)}")
    numbers = {key: _number(key, figures[key]) for key in _RANGES if key in figures}
    usable = numbers["vtcm_bytes"] - numbers["reserved_bytes"]
    if usable < BLOCK_BYTES:
        raise NpuError(f"reserved_bytes must leave at least {BLOCK_BYTES} of the {numbers['vtcm_bytes']} bytes of VTCM")
    if numbers["instruction_boundary_bytes"] % BLOCK_BYTES:
        raise NpuError(f"instruction_boundary_bytes must be a multiple of {BLOCK_BYTES}")
    name, family = figures["name"], figures["family"]
    if not (isinstance(name, str) and name and name.isprintable()):
        raise NpuError(f"name must be one line of text, not {name!r}")
    if family not in FAMILIES:
        raise NpuError(f"there is no back end for the family {family!r}; {suggest(str(family), FAMILIES)}")
    budget = numbers.pop("capacity_bytes", usable)
    dma = Dma(**{key.removeprefix("dma."): numbers.pop(key) for key in _RANGES if key.startswith("dma.")})
    speeds = Speeds(**{key.removeprefix("speeds."): numbers.pop(key) for key in SPEED_RANGES})
    return Chip(
        name=name,
        family=str(family),
        capacity_bytes=usable,
        matrix_types=_types("matrix_types", figures["matrix_types"]),
        vector_types=_types("vector_types", figures["vector_types"]),
        dma=dma,
        speeds=speeds,
        **numbers,
    ).with_budget(budget)


def _number(key: str, value: object) -> int:
    if isinstance(value, str) and key.endswith("_bytes"):
        try:
            value = parse_size(value)
        except NpuError as error:
            raise NpuError(f"{key}: {error.message}") from None
    least, most = _RANGES[key]
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise NpuError(f"{key} must be a whole number from {least} to {most}, not {value!r}")
    return value


def _types(key: str, names: object) -> frozenset[DType]:
    if not isinstance(names, list):
        raise NpuError(f"{key} must be a list of element types, not {names!r}")
    for name in map(str, names):
        if name not in DTYPES_BY_NAME:
            raise NpuError(f"{key} has the unknown element type {name!r}; {suggest(name, DTYPES_BY_NAME)}")
    return frozenset(DTYPES_BY_NAME[name] for name in names)
