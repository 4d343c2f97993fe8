"""What the rewrites share: the function, the chip, the sample's peaks, and the record of what they change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from npu.compiler.mil.editor import Editor
from npu.compiler.mil.schema import Message, Var, name_of
from npu.compiler.workflows.coreml.products import elements, product_of
from npu.dialects.target import NeuralEngine


@dataclass
class Tuner:
    editor: Editor
    chip: NeuralEngine
    peaks: Mapping[str, float]
    """The largest magnitude of each value on the sample, as far as it could be run."""
    rewrites: list[dict[str, Any]] = field(default_factory=list)

    def seconds(self, op: Message) -> float:
        """As for our own tasks: the longer of the arithmetic and the DMA. Every tensor is taken to cross DRAM."""
        chip, editor = self.chip, self.editor
        if op.type.startswith("const") or (y := editor.result(op)) is None:
            return 0.0
        read = [y] if op.type == "slice_by_index" else [x for x in editor.operands(op) if not editor.is_constant(x)]
        dma = sum(elements(x) * x.element.bits // 8 for x in {y, *read}) / chip.tile_dma_bytes_per_s
        if (product := product_of(editor, op)) is None:
            return max(dma, max(map(elements, [y, *read])) / chip.planar_elements_per_s)
        transfer = product.transfer
        rate = chip.stalled_dma_bytes_per_s if transfer.stalls(chip) else chip.kernel_dma_bytes_per_s
        weight_bytes = transfer.outputs * transfer.depth * transfer.term_bits / 8
        return max(dma + weight_bytes / rate, product.macs / chip.macs_per_s)

    def saving(self, *replaced: Message) -> float:
        """Of the ops that the running rule has built, against those that they replace."""
        return sum(map(self.seconds, replaced)) - sum(map(self.seconds, self.editor.built()))

    def record(self, name: str, op: Message, result: Var, why: str, saved_s: float | None) -> Var:
        place = {"function": self.editor.name, "nodes": [name_of(op)]}
        self.rewrites.append({"name": name, **place, "why": why, "saved_s": saved_s})
        return result
