"""Nodes that the importer left unopened."""

from npu.compiler.emit.onnx.writer import Call, Called, Speller, spells
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import Spec
from npu.dialects.verbatim import Enlarging, Pointwise, Verbatim, Whole


def _node(operator: Verbatim, y: Tensor, result: Spec, place: tuple[int, int] = (0, 1)) -> Tensor:
    given = dict(zip(operator.places, y.operands, strict=True))
    inputs = [given.get(index) for index in range(max(given) + 1)]
    return Called(result, y.location, call=Call(operator.op_type, inputs, dict(operator.attributes), place))


@spells(Pointwise)
def _pointwise(spell: Speller, operator: Pointwise, y: Tensor) -> Tensor:
    return _node(operator, y, y.spec)


@spells(Whole)
def _whole(spell: Speller, operator: Whole, y: Tensor) -> Tensor:
    return _node(operator, y, y.spec, (operator.output, operator.outputs))


@spells(Enlarging)
def _enlarging(spell: Speller, operator: Enlarging, y: Tensor) -> Tensor:
    image = (size * factor for size, factor in zip(y.operands[0].spec.shape[2:], operator.factors, strict=True))
    starts = (crop * factor for (crop, _), factor in zip(operator.crops, operator.factors, strict=True))
    with_halo = _node(operator, y, Spec((*y.spec.shape[:2], *image), y.spec.dtype))
    return spell(nn.Slice((0, 0, *starts), y.spec.shape), with_halo)
