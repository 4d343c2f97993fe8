"""Reads the ops of a MIL function, and replaces some of them. The others keep their bytes and their order."""

from collections.abc import Callable, Iterator
from typing import Any, cast

from npu.compiler.mil.blobs import Data
from npu.compiler.mil.builder import OpBuilder, reads
from npu.compiler.mil.package import Package
from npu.compiler.mil.schema import Message, Var, body_of, name_of, read_var
from npu.compiler.mil.weights import BULK, Compressed, Weight
from npu.dialects.tensors import Shape


class Editor:
    """It sees the function's own block, and not those inside a loop or a branch."""

    def __init__(self, package: Package, name: str) -> None:
        self.package, self.name, function = package, name, package.model.mlProgram.functions[name]
        self.block = body_of(function)
        self.build = OpBuilder(package, [*(port.name for port in function.inputs), *_defined(self.block)])
        self._vars = {port.name: read_var(port) for port in function.inputs}
        self._producers: dict[str, Message] = {}
        for op in self.block.operations:
            self._index(op)

    def _index(self, op: Message) -> None:
        for output in op.outputs:
            self._vars[output.name], self._producers[output.name] = read_var(output), op

    def built(self) -> list[Message]:
        """What the rule that is running has built so far, which can now be read like any other op."""
        for op in self.build.ops:
            self._index(op)
        return self.build.ops

    def result(self, op: Message) -> Var | None:
        return self._vars[op.outputs[0].name] if len(op.outputs) == 1 else None

    def operands(self, op: Message, key: str | None = None) -> list[Var]:
        """The named tensors that an op reads, for one parameter or for all."""
        keys = [each for each in sorted(op.inputs) if key in (None, each)]
        return [var for each in keys for x in op.inputs[each].arguments if (var := self._vars.get(x.name))]

    def operand(self, op: Message, key: str) -> Var | None:
        return next(iter(self.operands(op, key)), None)

    def producer(self, x: Var | None, *kinds: str) -> Message | None:
        op = self._producers.get(x.name) if x else None
        return op if op is not None and (not kinds or op.type in kinds) else None

    def is_constant(self, x: Var) -> bool:
        return (op := self.producer(x)) is not None and op.type.startswith("const")

    def weight(self, op: Message, key: str) -> Weight | None:
        """None unless the argument is a constant, stored in a way that can be cut."""
        if key not in op.inputs:
            return self.package.data(op.attributes[key]) if key in op.attributes else None
        if len(bindings := op.inputs[key].arguments) != 1:
            return None
        if bindings[0].HasField("value"):
            return self.package.data(bindings[0].value)
        if (source := self.producer(x := self.operand(op, key), "const", *BULK)) is None or not x or None in x.shape:
            return None
        if source.type == "const":
            return self.weight(source, "val")
        keys = sorted({*source.inputs, *source.attributes} - {"name"})
        parts = {each: part for each in keys if (part := self.weight(source, each))}
        if len(parts) < len(keys) or BULK[source.type] not in parts:
            return None
        return Compressed(source.type, x.element, cast(Shape, x.shape), parts, as_attributes=not source.inputs)

    def parameter(self, op: Message, key: str, default: Any = None) -> Any:
        """A constant argument as a Python value: `default` if it is left out, and None if it is not constant."""
        if key not in op.inputs:
            return default
        return data.array().tolist() if isinstance(data := self.weight(op, key), Data) else None

    def rewrite(self, rule: Callable[[Message], Var | None]) -> bool:
        """A rule builds what replaces an op's one result, that result last. If it gives None, nothing is kept."""
        ops, orphans = [], set[str]()
        for op in self.block.operations:
            self.build.stem, self.build.ops = name_of(op), []
            if (old := self.result(op)) is None or (result := rule(op)) is None:
                ops.append(op)
                continue
            assert result.name == self.build.ops[-1].outputs[0].name and result[1:] == old[1:]
            self.build.rename(self.build.ops[-1], op.outputs[0].name, name_of(op))
            ops += self.built()
            orphans.update(reads(op))
        if orphans:
            kept = _without_unused(ops, orphans, set(self.block.outputs))
            del self.block.operations[:]
            self.block.operations.extend(kept)
        return bool(orphans)


def _without_unused(ops: list[Message], orphans: set[str], needed: set[str]) -> list[Message]:
    """Only what the replaced ops read is removed, and what that alone needed."""
    kept = []
    for op in reversed(ops):
        names = {output.name for output in op.outputs}
        if names & orphans and not names & needed and not op.blocks:
            orphans.update(reads(op))
        else:
            needed.update(reads(op))
            kept.append(op)
    return kept[::-1]


def _defined(block: Message) -> Iterator[str]:
    yield from (port.name for port in block.inputs)
    for op in block.operations:
        yield from (name_of(op), *(output.name for output in op.outputs))
        for inner in op.blocks:
            yield from _defined(inner)
