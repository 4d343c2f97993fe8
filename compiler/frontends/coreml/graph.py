"""A MIL function as the plain graph that the ONNX importer walks. State becomes an input and an output."""

from npu.compiler.frontends.coreml.table import DOMAIN, Call
from npu.compiler.frontends.onnx.elements import ELEMENTS
from npu.compiler.frontends.onnx.model import Graph, Input, OnnxNode
from npu.compiler.mil.blobs import Data
from npu.compiler.mil.package import Package
from npu.compiler.mil.schema import STRING, Message, body_of, name_of, read_type
from npu.dialects.tensors import Shape

UPDATED = "_updated"
"""Ends the name of the output that holds a state after the call."""


class FunctionReader:
    def __init__(self, package: Package, name: str) -> None:
        self.package, self.name, self.function = package, name, package.model.mlProgram.functions[name]
        self.constants: dict[str, Data] = {}
        self.nodes: list[OnnxNode] = []
        self.states = {port.name: port.name for port in self.function.inputs if port.type.HasField("stateType")}
        """The value that each holds by now."""
        self.labels: set[str] = set()
        for op in body_of(self.function).operations:
            self._read(op)

    def graph(self) -> Graph:
        outputs = [name for name in body_of(self.function).outputs if name not in self.labels]
        copies = []
        for state, value in self.states.items():
            if value != state:
                outputs.append(state + UPDATED)
                copies.append(_copy(state, value, outputs[-1]))
        initializers = {name: data.array for name, data in self.constants.items()}
        return Graph(tuple(map(_input, self.function.inputs)), tuple(outputs), initializers, (*self.nodes, *copies))

    def default_shapes(self) -> dict[str, Shape]:
        """The shape of each input that the package gives for when a caller chooses none."""
        described = self.package.model.description
        described = next((each for each in described.functions if each.name == self.name), described)
        shapes = {}
        for port in described.input:
            if port.type.HasField("imageType"):
                declared = next(_input(x).shape or () for x in self.function.inputs if x.name == port.name)
                leading = tuple(size if isinstance(size, int) else 1 for size in declared[:-2])
                shapes[port.name] = (*leading, port.type.imageType.height, port.type.imageType.width)
            elif port.type.multiArrayType.shape:
                shapes[port.name] = tuple(port.type.multiArrayType.shape)
        return shapes

    def _read(self, op: Message) -> None:
        results, name = tuple(output.name for output in op.outputs), name_of(op)
        given = self._operands(op, f"{name}.{len(self.nodes)}")
        by_name = dict(given)
        if op.type == "const" and by_name.get("val") in self.constants:
            self.constants |= dict.fromkeys(results, self.constants.pop(by_name["val"]))
        elif op.type == "write_state" and by_name.get("input") in self.states and "data" in by_name:
            self.states[by_name["input"]] = by_name["data"]
        elif op.type == "read_state" and by_name.get("input") in self.states and results:
            self.nodes.append(_copy(name, self.states[by_name["input"]], results[0]))
        elif op.type == "classify" and "probabilities" in by_name and len(results) == 2:
            self.labels.add(results[0])
            self.nodes.append(_copy(name, by_name["probabilities"], results[1]))
        else:
            known = {key: self.constants[x] for key, x in given if x in self.constants}
            words = {key: str(data.array().item()) for key, data in known.items() if _is_word(data)}
            tensors = [(key, x) for key, x in given if key not in words]
            declared = read_type(op.outputs[0].type) if results else None
            bits = {key: data.element.bits for key, data in known.items()}
            call = Call(tuple(key for key, _ in tensors), words, bits, declared[0] if declared else ())
            self.nodes.append(
                OnnxNode(name, DOMAIN, op.type, "", tuple(x for _, x in tensors), results, {"call": call})
            )

    def _operands(self, op: Message, stem: str) -> list[tuple[str, str]]:
        """Each parameter, and the name of its value. Values that are written in place get a name here."""
        given = [(key, x.name or x.value) for key in sorted(op.inputs) for x in op.inputs[key].arguments]
        if op.type.startswith("const"):
            given += [(key, op.attributes[key]) for key in sorted(op.attributes) if key != "name"]
        operands = []
        for place, (key, value) in enumerate(given):
            name = value if isinstance(value, str) else f"{stem}.{place}"
            if not isinstance(value, str) and (data := self.package.data(value)):
                self.constants[name] = data
            operands.append((key, name))
        return operands


def _is_word(data: Data) -> bool:
    return data.element == STRING and data.size == 1


def _copy(name: str, source: str, result: str) -> OnnxNode:
    return OnnxNode(name, "", "Identity", "", (source,), (result,), {})


def _input(port: Message) -> Input:
    found = read_type(port.type)
    return Input(port.name, ELEMENTS.get(found[1].dtype), found[0]) if found else Input(port.name, None, None)
