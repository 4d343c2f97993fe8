"""Why Qualcomm's compiler rejects a model. Its messages name no node, so the model is cut down while it still fails."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from itertools import count
from typing import NamedTuple

from npu.compiler.editing.analysis import analyse
from npu.compiler.editing.document import Document, label
from npu.compiler.editing.stretches import Stretches
from npu.compiler.vendor import qnn
from npu.compiler.vendor.judge import MODES, Judge
from npu.compiler.vendor.qnn_runner import QnnFailure
from npu.compiler.vendor.verdict import Verdict
from npu.dialects.target import Chip
from npu.dialects.tensors import F16

_FIRST_STRIDE, _STRIDE_GROWTH = 4, 4
_MOST_STEPS_THINNED = 24
_NOT_LOADED = ("Load model from", "INVALID_GRAPH", "NOT_IMPLEMENTED")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Rejection(NamedTuple):
    reason: str
    """In the compiler's words."""
    nodes: list[str]
    """Nodes that it rejects on their own, in the same words. None are named if the cause is not particular to some."""
    advice: str


def quantise_first(chip: Chip, document: Document) -> str | None:
    """The advice for a model with float work, on a chip that has no floats."""
    producers, nodes = document.producers, document.proto.graph.node
    dequantized = {name for name, node in producers.items() if node.op_type == "DequantizeLinear"}
    is_float = any(node.op_type in _PRODUCTS and node.input[0] not in dequantized for node in nodes) or not dequantized
    if F16 in chip.matrix_types or not is_float:
        return None
    return f"{chip.name} has no float arithmetic on its NPU, so quantise first, as with `npu tune --precision w8a8`"


def rejection(judge: Judge, verdict: Verdict) -> Rejection | None:
    failure = verdict.on_target
    if not isinstance(failure, QnnFailure):
        return None
    if any(code in failure.reason for code in _NOT_LOADED):
        return Rejection(failure.reason, [], "onnxruntime itself cannot load this model; mend what it names")
    if advice := quantise_first(judge.chip, verdict.document):
        return Rejection(failure.reason, [], advice)
    if failure.timed_out:
        return Rejection(failure.reason, [], "raise --check-timeout, or check smaller shapes")
    if failure.reason == qnn.TAKES_NOTHING:
        return Rejection(
            failure.reason, [], "the whole model would run on the CPU; see if its ops and types can change"
        )
    stretches, runs = Stretches(analyse(verdict.document)), count()

    def fails(steps: Collection[int]) -> bool:
        """Another failure may be the fault of the cut."""
        judge.progress("cutting the model down", done := next(runs), done + len(steps).bit_length())
        return judge.start(stretches.document(steps), judge.chip.name, MODES[0]).result() == failure

    nodes = [label(node) for node in stretches.nodes(at_fault(stretches, fails))]
    return Rejection(failure.reason, nodes, "`npu tune` may find them a form that compiles; or else replace them")


def at_fault(stretches: Stretches, fails: Callable[[Collection[int]], bool]) -> list[int]:
    """Few steps that fail, given that the whole does: the shortest head, its shortest tail, and what that needs."""
    whole = stretches.whole
    head = _first_failing([range(at) for at in stretches.cuts(whole)] + [whole], fails)
    steps = list(_first_failing([head[at:] for at in reversed(stretches.cuts(head))] + [head], fails))
    for step in steps[1:-1] if len(steps) <= _MOST_STEPS_THINNED else ():
        if stretches.can_cut(rest := [at for at in steps if at != step]) and fails(rest):
            steps = rest
    return steps


def _first_failing(growing: list[range], fails: Callable[[range], bool]) -> range:
    """The last is known to fail. Small models compile sooner, so this gallops from the first before it bisects."""
    low, high, last = 0, _FIRST_STRIDE - 1, len(growing) - 1
    while high < last and not fails(growing[high]):
        low, high = high + 1, (high + 1) * _STRIDE_GROWTH - 1
    return growing[bisect_left(growing, True, low, min(high, last), key=fails)]
