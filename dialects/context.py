"""The context in which our IR is parsed: the dialects, loaded on first use, and where to find weights."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Dialect

if TYPE_CHECKING:
    from npu.dialects.nn.data import Lookup

_DIALECTS = {
    "nn": "npu.dialects.nn",
    "tile": "npu.dialects.tile",
    "vtcm": "npu.dialects.vtcm",
    "hexagon": "npu.dialects.hexagon",
    "ane": "npu.dialects.ane",
    "target": "npu.dialects.target",
}


def _load(module: str) -> Dialect:
    dialect: Dialect = import_module(module).dialect()
    return dialect


class NpuContext(Context):
    def __init__(self, weights: "Lookup | None" = None) -> None:
        super().__init__()
        self.weights = weights
        self.load_dialect(Builtin)
        self.load_dialect(Func)
        for name, module in _DIALECTS.items():
            self.register_dialect(name, partial(_load, module))


def lookup_of(context: Context) -> "Lookup":
    weights = context.weights if isinstance(context, NpuContext) else None
    return weights or (lambda key, spec: None)
