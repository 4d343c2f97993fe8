"""A model's own nodes in a row, of which any stretch can be cut out as a model."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import NodeProto

from npu.compiler.editing.analysis import Analysis
from npu.compiler.editing.assembly import assemble, reads
from npu.compiler.editing.document import Document
from npu.passes.solvers.orders import post_order

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_ACTIVATIONS = ("Clip", "LeakyRelu", "PRelu", "Relu")


class Stretches:
    """A stretch is a range of steps. A step is a node, with the activation and the quantizer that finish it.

    Weights and dequantizers are in no step: each stretch computes those that it needs, so a quantized one has codes
    for ports, and its ops stay integer work. Nodes are not opened, so they need not be ones that we can import.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, graph = analysis, analysis.document.proto.graph
        self._results = [port.name for port in graph.output]
        nodes = list(self._varying(_live(graph.node, self._results)))
        self._codes = {node.output[0]: node.input[0] for node in nodes if node.op_type == _DEQUANTIZE}
        self.steps = list(_steps([node for node in nodes if node.op_type != _DEQUANTIZE], self._results))
        self.whole = range(len(self.steps))
        self._made = {x: at for at, step in enumerate(self.steps) for node in step for x in node.output if x}
        self._readers: dict[str, list[int]] = defaultdict(list)
        for at, step in enumerate(self.steps):
            for name in (name for node in step for name in reads(node)):
                self._readers[self._codes.get(name, name)].append(at)
        for name in self._results:
            self._readers[self._codes.get(name, name)].append(len(self.steps))

    def _varying(self, nodes: list[NodeProto]) -> Iterator[NodeProto]:
        """The nodes whose results depend on the values of the model's inputs."""
        graph, values = self._analysis.document.proto.graph, self._analysis.values
        varying = {port.name for port in graph.input} - {weight.name for weight in graph.initializer}
        for node in nodes:
            is_known = all(name in values and values[name].known for name in node.output if name)
            if not is_known and not varying.isdisjoint(reads(node)):
                varying.update(node.output)
                yield node

    def nodes(self, steps: Iterable[int]) -> list[NodeProto]:
        return [node for at in steps for node in self.steps[at]]

    def cuts(self, stretch: range) -> dict[int, int]:
        """Where a stretch can be cut in two, and the bytes that cross there. A port needs a known type and size."""
        values, sizes, unknown = self._analysis.values, dict.fromkeys(stretch[1:], 0), set[int]()
        for name, made in self._made.items():
            last = max((at for at in self._readers[name] if at in stretch), default=made)
            for at in range(made + 1, last + 1) if made in stretch else ():
                if name in values:
                    sizes[at] += values[name].spec.nbytes
                else:
                    unknown.add(at)
        return {at: size for at, size in sizes.items() if at not in unknown}

    def can_cut(self, steps: Collection[int]) -> bool:
        """Whether these steps, in a row or not, have only ports of a known type and size."""
        ports = (
            x for x, made in self._made.items() if any((at in steps) != (made in steps) for at in self._readers[x])
        )
        return all(x in self._analysis.values or (x in self._results and self._made[x] in steps) for x in ports)

    def document(self, steps: Collection[int]) -> Document:
        whole = self._analysis.document
        if len(steps) == len(self.steps):
            return whole
        inside = [name for name, at in self._made.items() if at in steps]
        outputs = [name for name in inside if any(at not in steps for at in self._readers[name])]
        return Document(assemble(self._analysis, whole.proto, outputs, self._made.keys() - inside), whole.workspace)


def _live(nodes: Sequence[NodeProto], results: Iterable[str]) -> list[NodeProto]:
    """In the model's order, if that is a valid one."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}

    def sources(at: int) -> list[int]:
        return [producers[name] for name in reads(nodes[at]) if name in producers]

    live = post_order([producers[name] for name in results if name in producers], sources)
    return [nodes[at] for at in post_order(sorted(live), sources)]


def _steps(nodes: list[NodeProto], results: Sequence[str]) -> Iterable[list[NodeProto]]:
    steps: list[list[NodeProto]] = []
    step_of: dict[str, list[NodeProto]] = {}
    for node in nodes:
        finishes = node.op_type in (_QUANTIZE, *_ACTIVATIONS) and step_of.keys() & set(node.input) == set(
            node.input[:1]
        )
        if not finishes:
            steps.append([])
        step = step_of[node.input[0]] if finishes else steps[-1]
        step.append(node)
        step_of |= dict.fromkeys(filter(None, node.output), step)
    return steps
