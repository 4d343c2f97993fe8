"""How Trainium's results may differ from a graph's, when nothing is wrong with the kernel."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from npu.dialects import facts, nn
from npu.dialects.tensors import BF16
from npu.passes.graph.precision.noise import Arithmetic
from npu.passes.superopt.primitives import SMALLEST_ROOT


def arithmetic(model: FuncOp, compiled: ModuleOp) -> Arithmetic:
    multiplied = BF16 if facts.recall(compiled, "precision_changes") else None
    return Arithmetic(multiplied=multiplied, absolute=dict.fromkeys((nn.Sqrt, nn.Pow), SMALLEST_ROOT**0.5))
