"""Quantizes the nodes that only move elements between a quantized op and its quantizations.

Runtimes take an op for quantized only if it reads from DequantizeLinear and is read by QuantizeLinear. Moving elements
commutes with both, so the pairs that are added change no value.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from npu.compiler.emit.onnx.writer import EmittedNode, Writer
from npu.dialects.tensors import F32

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_VIEWS = ("DepthToSpace", "Reshape", "Slice", "Squeeze", "Transpose")


def _is_view(node: EmittedNode) -> bool:
    return node.kind in _VIEWS or (node.kind == "Resize" and node.attributes == {"mode": "nearest"})


def with_quantized_views(nodes: list[EmittedNode], outputs: Collection[str], writer: Writer) -> list[EmittedNode]:
    specs = {name: constant.spec for constant, name in writer.constants.items()}
    makers = {node.output: node for node in nodes}
    uses = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
    readers = {name: node for node in nodes for name in node.inputs}

    def parameters(node: EmittedNode | None, kind: str) -> list[str]:
        """The scale and zero point, if `node` is of that kind, for a whole tensor, and can be undone exactly."""
        if node is None or node.kind != kind or node.attributes:
            return []
        scale, zero_point = map(specs.get, node.inputs[1:])
        return node.inputs[1:] if scale and zero_point and scale.dtype == F32 and zero_point.dtype.itemsize <= 2 else []

    def only_reader(name: str) -> EmittedNode | None:
        return readers.get(name) if uses[name] == 1 else None

    views = [node for node in nodes if _is_view(node)]
    rounded: dict[str, list[str]] = {}
    """The tensors that get a quantization and a dequantization."""
    for view in views:
        source, reader = view.inputs[0], only_reader(view.output)
        found = rounded.get(source) or parameters(makers.get(source), _DEQUANTIZE)
        if found and view.output not in outputs and not (reader and reader.kind == _QUANTIZE):
            rounded[view.output] = found
    for view in reversed(views):
        maker = makers.get(source := view.inputs[0])
        found = rounded.get(view.output) or parameters(only_reader(view.output), _QUANTIZE)
        if found and maker and maker.kind != _DEQUANTIZE and only_reader(source):
            rounded.setdefault(source, found)

    result = []
    for node in nodes:
        if found := rounded.get(node.output, []):
            real, codes = writer.fresh(node.output), writer.fresh(node.output)
            result += [
                replace(node, output=real),
                EmittedNode(_QUANTIZE, [real, *found], codes, {}),
                EmittedNode(_DEQUANTIZE, [codes, *found], node.output, {}),
            ]
        else:
            result.append(node)
    return result
