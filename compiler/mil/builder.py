"""Builds MIL ops. Their types are the caller's to give, and every parameter must be: Core ML knows no defaults."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from npu.compiler.mil.blobs import Data
from npu.compiler.mil.package import Package
from npu.compiler.mil.schema import Element, Message, Sizes, Var, protos, read_var, tensor_type
from npu.dialects.tensors import I32, I64, Array

Argument: TypeAlias = Var | list[Var] | Data | Array | str | int | tuple[int, ...]
MAX_RANK = 5
_RESERVED = (
    *("any", "bool", "dict", "false", "func", "list", "program", "state", "string", "tensor", "true", "tuple"),
    *("bf16", "fp16", "fp32", "fp64", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))),
)


def identifier(name: str) -> str:
    """The nearest name that Core ML allows."""
    legal = re.sub("[^A-Za-z0-9_]", "_", name)
    return legal if re.match("[A-Za-z_]", legal) and legal not in _RESERVED else f"var_{legal}"


class OpBuilder:
    """Collects ops in `ops`, named after `stem`."""

    def __init__(self, package: Package, taken: Iterable[str] = ()) -> None:
        self.package, self.stem = package, "op"
        self.ops: list[Message] = []
        self._taken, self._counts = set(taken), Counter[str]()

    def fresh(self, stem: str) -> str:
        name = stem = identifier(stem)
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def __call__(self, kind: str, result: Sizes, element: Element, /, **arguments: Argument) -> Var:
        name, inputs = self.fresh(self.stem), {}
        for key, given in arguments.items():
            parts = given if isinstance(given, list) else [given if isinstance(given, Var) else self.const(given, key)]
            inputs[key] = [{"name": part.name} for part in parts]
        return self._append(kind, Var(name, result, element), inputs, {})

    def like(self, op: Message, result: Sizes, /, **changes: Var | None) -> Var:
        """A copy of an op with other arguments, or without those that are None."""
        given = {key: list(op.inputs[key].arguments) for key in op.inputs if key not in changes}
        inputs = given | {key: [{"name": x.name}] for key, x in changes.items() if x}
        old = read_var(op.outputs[0])
        assert old is not None
        return self._append(op.type, Var(self.fresh(self.stem), result, old.element), inputs, {})

    def slice(self, x: Var, ranges: Mapping[int, range]) -> Var:
        """The other axes are whole, and may be flexible."""
        taken = [ranges.get(axis) for axis in range(len(x.shape))]
        return self(
            "slice_by_index",
            tuple(len(r) if r else size for r, size in zip(taken, x.shape, strict=True)),
            x.element,
            x=x,
            begin=tuple(r[0] if r else 0 for r in taken),
            end=tuple(r[-1] + 1 if r else 0 for r in taken),
            stride=tuple(r.step if r else 1 for r in taken),
            begin_mask=(False,) * len(taken),
            end_mask=tuple(not r for r in taken),
            squeeze_mask=(False,) * len(taken),
        )

    def const(self, value: Data | Array | str | int | tuple[int, ...], role: str = "const") -> Var:
        data = _data(value)
        result = Var(self.fresh(f"{self.stem}_{role}"), data.shape, data.element)
        return self._append("const", result, {}, {"val": self.package.value(data)})

    def constexpr(
        self, kind: str, result: Sizes, element: Element, parts: Mapping[str, Data | Var], as_attributes: bool = False
    ) -> Var:
        """An op that expands a compressed weight. Its data is written in place: before iOS 18, as attributes."""
        var = Var(self.fresh(f"{self.stem}_weight"), result, element)
        values = {key: self.package.value(x) for key, x in parts.items() if isinstance(x, Data)}
        inputs = {key: [{"name": x.name}] for key, x in parts.items() if isinstance(x, Var)}
        if as_attributes:
            return self._append(kind, var, inputs, values)
        return self._append(kind, var, inputs | {key: [{"value": value}] for key, value in values.items()}, {})

    def rename(self, op: Message, name: str, op_name: str | None = None) -> None:
        """Name the result of an op that nothing reads yet, and the op itself, by default alike."""
        op.outputs[0].name = name
        op.attributes["name"].CopyFrom(self.package.value(_data(op_name or name)))

    def _append(
        self, kind: str, result: Var, inputs: Mapping[str, Sequence[object]], attributes: Mapping[str, Message]
    ) -> Var:
        op = protos().MIL_pb2.Operation(
            type=kind,
            inputs={key: protos().MIL_pb2.Argument(arguments=bindings) for key, bindings in inputs.items()},
            outputs=[{"type": tensor_type(result.shape, result.element)}],
            attributes=attributes,
        )
        self.rename(op, result.name)
        self.ops.append(op)
        return result


def _data(value: Data | Array | str | int | tuple[int, ...]) -> Data:
    if isinstance(value, Data):
        return value
    array = np.asarray(value)
    return Data.of(array.astype(I32) if array.dtype == I64 else array)


def reads(op: Message) -> list[str]:
    """The values that an op needs, those that its blocks need included."""
    names = [x.name for key in sorted(op.inputs) for x in op.inputs[key].arguments if x.name]
    for block in op.blocks:
        names += [*block.outputs, *(name for inner in block.operations for name in reads(inner))]
    return names
