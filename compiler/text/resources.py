"""What a file carries after its module, in MLIR's `external_resources`: a reproducer's pipeline, weights and inputs.

{-#
  external_resources: {
    npu: { weights: "0x40000000..." }
  }
#-}
"""

from collections.abc import Mapping
from typing import TypeAlias

from npu.dialects.errors import NpuError

Resources: TypeAlias = Mapping[str, Mapping[str, str | bool]]
OURS, WEIGHTS, INPUTS = "npu", "weights", "inputs"
"""Our group, which may hold a whole `.safetensors` file and a whole `.npz` file."""

_START = "0x40000000"
"""A blob starts with its alignment, here 64."""


def as_blob(data: bytes) -> str:
    return _START + data.hex().upper()


def embedded(resources: Resources, key: str) -> bytes | None:
    if (blob := resources.get(OURS, {}).get(key)) is None:
        return None
    try:
        return bytes.fromhex(str(blob)[len(_START) :])
    except ValueError:
        raise NpuError(f"the {key} at the end of the IR are damaged: they are not pairs of hex digits") from None
