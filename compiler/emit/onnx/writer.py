"""Collects the nodes of an ONNX graph, and holds the table of rules that spell each operator."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import node_name, place_at
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import I64, DType, Shape, Spec


@dataclass(frozen=True)
class Call:
    """One ONNX operator applied to tensors, which is what every rule comes down to."""

    kind: str
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    place: tuple[int, int] = (0, 1)
    """Which result this is, and of how many."""


@dataclass(eq=False)
class Called(Tensor):
    """A tensor that is spelled already."""

    call: Call | None = None


class Speller(TensorBuilder[Tensor]):
    """What a rule builds with: `nn` operators, which are spelled in their turn, and ONNX's own."""

    def __call__(self, operator: nn.Operator, *operands: Tensor) -> Tensor:
        constants = [x.constant for x in operands if x.constant]
        if operator.kind is nn.Kind.VIEW and len(constants) == len(operands):
            return self.constant(nn.derive(operator, *constants))
        return super().__call__(operator, *operands)

    def onnx(self, kind: str, result: Spec, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return Called(result, self.location, call=Call(kind, inputs, attributes))

    def ints(self, values: Iterable[int]) -> Tensor:
        return self.constant(np.array(list(values), I64))

    def number(self, value: float, dtype: DType) -> Tensor:
        return self.constant(np.array(value).astype(dtype))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.spec.dtype == dtype else self(nn.Cast(dtype), x)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.spec.shape == shape else self(nn.Reshape(shape), x)


Rule: TypeAlias = Callable[[Speller, Any, Tensor], Tensor | None]
"""Takes an operator and the tensor that it makes. Gives an equal tensor that is nearer to ONNX, or else None."""
RuleT = TypeVar("RuleT", bound=Rule)

_RULES: dict[type, list[Rule]] = {}


def spells(*operators: type, first: bool = False) -> Callable[[RuleT], RuleT]:
    """Rules are tried from the operator's own class up to its bases, and for each class in the order written.

    An operator that none of them takes is decomposed.
    """

    def register(rule: RuleT) -> RuleT:
        for operator in operators:
            rules = _RULES.setdefault(operator, [])
            rules.insert(0 if first else len(rules), rule)
        return rule

    return register


def _spelled(tensor: Tensor) -> Tensor:
    operator = tensor.operator
    assert operator is not None
    for rule in (rule for base in type(operator).__mro__ for rule in _RULES.get(base, ())):
        if (result := rule(Speller(Tensor, tensor.location), operator, tensor)) is not None:
            assert result.spec == tensor.spec, f"{rule.__name__} turned {tensor.spec} into {result.spec}"
            return result
    try:
        if (result := operator.decompose(Speller(Tensor, tensor.location), *tensor.operands)) is not None:
            return result
    except NpuError as error:
        raise NpuError(error.message, place_at(tensor.location)) from None
    raise NpuError(f"'nn.{operator.name}' of {tensor.spec} has no form in ONNX", place_at(tensor.location))


@dataclass
class EmittedNode:
    kind: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]
    place: tuple[int, int] = (0, 1)
    name: str = ""
    """If it is not that of the output."""


class Writer:
    """Names tensors. Asking for the name of one writes whatever nodes and constants it needs."""

    def __init__(
        self, inputs: dict[str, Tensor], reserved: Iterable[str], weights: Mapping[nn.Constant, str] | None = None
    ) -> None:
        """`inputs` and `weights` have their names already."""
        self.nodes: list[EmittedNode] = []
        self.constants = dict(weights or {})
        self.stems: dict[str, str] = {}
        """What each fresh name was made from."""
        self.named = {tensor: name for name, tensor in inputs.items()}
        self._taken, self._counts = {*inputs, *reserved}, Counter[str]()

    def name(self, tensor: Tensor) -> str:
        if tensor not in self.named:
            self.named[tensor] = self._write(tensor)
        return self.named[tensor]

    def _write(self, tensor: Tensor) -> str:
        if tensor.constant:
            if tensor.constant not in self.constants:
                self.constants[tensor.constant] = self.fresh("constant")
            return self.constants[tensor.constant]
        if not (isinstance(tensor, Called) and tensor.call):
            return self.name(_spelled(tensor))
        call = tensor.call
        inputs = [self.name(x) if x else "" for x in call.inputs]
        output = self.fresh((tensor.location and node_name(tensor.location)) or call.kind)
        self.nodes.append(EmittedNode(call.kind, inputs, output, call.attributes, call.place))
        return output

    def fresh(self, stem: str) -> str:
        """The model's own node name, numbered from its second use on."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}.{self._counts[stem]}"
        self._taken.add(name)
        self.stems[name] = stem
        return name
