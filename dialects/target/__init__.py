"""The chip that a module is compiled for: a value, a TOML file and a module attribute."""

from xdsl.ir import Dialect

from npu.dialects.target.attribute import ChipAttr, chip_of, has_chip, set_chip
from npu.dialects.target.chip import BLOCK_BYTES, Chip, Dma
from npu.dialects.target.loading import builtin_chips, load_chip
from npu.dialects.target.speeds import Speeds


def dialect() -> Dialect:
    return Dialect("target", [], [ChipAttr])
