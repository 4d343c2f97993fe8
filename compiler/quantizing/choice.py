"""Builds a model in each precision, measures its error on samples that it was not calibrated on, and chooses."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from math import hypot, inf
from typing import Literal, NamedTuple, TypeAlias

from npu.compiler.editing.analysis import analyse
from npu.compiler.editing.document import Document, external_entries, label, tensors_in
from npu.compiler.editing.opsets import upgraded
from npu.compiler.quantizing.layers import Layer, effects, layers_of, relative_error
from npu.compiler.quantizing.mixing import FP16, TYPES, W8A8, W8A16, mixed
from npu.compiler.quantizing.runtime import Runner, Sample, folded, quantized
from npu.compiler.tuning.names import users_name
from npu.compiler.vendor.judge import Progress
from npu.compiler.vendor.qnn_runner import QnnStats
from npu.compiler.vendor.verdict import Verdict
from npu.dialects.errors import NpuError, suggest

Precision: TypeAlias = Literal["keep", "w8a8", "w8a16", "mixed"]
FLOAT, MIXED = "float", "mixed"
MAX_ERROR = 0.03
_OPSET = 21
"""The first with 16-bit codes."""
_MARGIN, _TRIES = 0.9, 4
"""A mix aims this far below the limit. One that misses is tried again with a smaller budget."""
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


class Candidate(NamedTuple):
    name: str
    document: Document
    types: list[str]
    error: float
    verdict: Verdict | None = None

    @property
    def size_bytes(self) -> int:
        stored = (int(external_entries(x).get("length", 0)) for x in tensors_in(self.document.proto))
        return len(self.document.data) + sum(stored)

    @property
    def cycles(self) -> float:
        stats = self.verdict and self.verdict.simulated
        return stats.cycles.expected if isinstance(stats, QnnStats) and stats.cycles else inf

    def is_as_whole_as(self, other: "Candidate") -> bool:
        """Whether it compiles with no more work on the CPU, where onnxruntime always leaves the ports' conversions."""
        own, theirs = (x.verdict and x.verdict.on_target for x in (self, other))
        if not isinstance(own, QnnStats) or not isinstance(theirs, QnnStats):
            return self.verdict is None or isinstance(own, QnnStats)
        counts = [sum(node.op_type not in _QUANTIZERS for node in stats.on_cpu) for stats in (own, theirs)]
        return counts[0] <= counts[1] and own.partitions <= theirs.partitions


class Quantizer:
    """`prepared` computes what `original` does, in the forms that are to be quantized."""

    def __init__(
        self,
        original: Document,
        prepared: Document,
        samples: Sequence[Sample],
        keep_wide: Collection[str],
        progress: Progress,
    ) -> None:
        if any(node.op_type in _QUANTIZERS for node in original.proto.graph.node):
            raise NpuError("this model is quantized already; give its float original, or leave out --precision")
        self.names = {label(node) for node in original.proto.graph.node}
        for name in sorted(set(keep_wide) - self.names):
            raise NpuError(f"the model has no node {name!r} to keep wide; {suggest(name, sorted(self.names))}")
        if prepared.opset < _OPSET:
            prepared = Document(upgraded(analyse(prepared), _OPSET), prepared.workspace)
        self.document, self.progress = folded(prepared), progress
        self.calibration, self.held_out = samples[::2], samples[1::2] or samples
        self.expected = list(map(Runner(original), self.held_out))
        self.layers = layers_of(self.document, self.calibration)
        wide = self._standing_for(original, keep_wide)
        self.is_wide = [layer.has_mask or not wide.isdisjoint(layer.nodes) for layer in self.layers]
        self.uniform = {kind: self._built(kind, [FP16 if x else kind for x in self.is_wide]) for kind in (W8A8, W8A16)}
        self.effects = effects(self.document, self.uniform[W8A8].document, self.layers, self.calibration[0], progress)

    def _standing_for(self, original: Document, nodes: Collection[str]) -> set[str]:
        """A node that was merged into a later one has lost its name and its result. Then its readers stand for it."""
        found, producers = set[str](), self.document.producers
        is_lost: set[str] = set()
        for node in original.proto.graph.node:
            if label(node) in nodes or not is_lost.isdisjoint(node.input):
                found |= {producers[x].name for x in node.output if x in producers}
                is_lost |= {x for x in node.output if x not in producers}
        return found | {x.name for x in self.document.proto.graph.node if users_name(x.name, self.names) in nodes}

    def _built(self, name: str, types: list[str]) -> Candidate:
        self.progress(f"quantizing to {name}", 0, 1)
        of_type = {kind: [x for x, own in zip(self.layers, types, strict=True) if own == kind] for kind in TYPES}
        bits, finer = (8, [x for layer in of_type[W8A16] for x in layer.results]) if of_type[W8A8] else (16, [])
        document = quantized(
            self.document, self.calibration, bits, finer, [x for layer in of_type[FP16] for x in layer.nodes]
        )
        return Candidate(
            name, document, types, relative_error(list(map(Runner(document), self.held_out)), self.expected)
        )

    def mixes(self, limit: float) -> list[Candidate]:
        """The cheapest that keeps the limit with all three types, and with no w8a8, which needs fewer conversions."""
        found: list[Candidate] = []
        for kinds in (TYPES, (W8A16, FP16)) if self.uniform[W8A16].error > limit else (TYPES,):
            budget, tried = (
                _MARGIN * limit,
                [[FP16] * len(self.layers), *(x.types for x in (*self.uniform.values(), *found))],
            )
            for _ in range(_TRIES):
                types = mixed(self.layers, self.effects, [(FP16,) if x else kinds for x in self.is_wide], budget)
                error = inf
                with suppress(NpuError):  # The quantizer cannot convert between some neighbours.
                    error = inf if types in tried else (candidate := self._built(MIXED, types)).error
                if error <= limit:
                    found.append(candidate)
                    break
                tried.append(types)
                budget *= max(_MARGIN * limit / error, 0.5) ** 1.5
        return found

    def by_layer(self, types: Sequence[str]) -> list[dict[str, object]]:
        """`error` is what the layer alone does to the outputs in w8a8, and `weights_error` what it does in w8a16."""
        rows = zip(self.layers, types, self.effects, strict=True)
        return [
            {
                "node": self._name(layer),
                "type": kind,
                "error": float(f"{hypot(*effect):.3g}"),
                "weights_error": float(f"{effect.of_weights:.3g}"),
            }
            for layer, kind, effect in rows
            if layer.results
        ]

    def _name(self, layer: Layer) -> str:
        return users_name(layer.nodes[0], self.names) or layer.nodes[0]


def chosen(candidates: Sequence[Candidate], precision: Precision, limit: float) -> Candidate:
    """The first is the float model. Without cycles, the narrowest wins: they come in that order."""
    wide, *others = candidates
    wanted = [x for x in others if precision in (MIXED, x.name) and x.error <= limit and x.is_as_whole_as(wide)]
    return min([*wanted, *[wide] * (precision == MIXED or not wanted)], key=lambda x: x.cycles)
