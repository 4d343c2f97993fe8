"""The chip that a module is compiled for: a value, a TOML file and a module attribute."""

from xdsl.ir import Dialect

from npu.dialects.target.attribute import ChipAttr, chip_of, has_chip, set_chip, target_of
from npu.dialects.target.base import BLOCK_BYTES, Target
from npu.dialects.target.chip import Chip, Dma
from npu.dialects.target.families import FAMILIES
from npu.dialects.target.loading import builtin_chips, builtin_targets, load_chip, load_target
from npu.dialects.target.neural_engine import NeuralEngine
from npu.dialects.target.speeds import Speeds


def dialect() -> Dialect:
    return Dialect("target", [], [ChipAttr])
