"""Ways to move an operator past its neighbour. They name no operator, and most are wrong: the prover decides."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.utils.exceptions import VerifyException

from npu.dialects import nn
from npu.dialects.nugraph import Marker
from npu.passes.superopt.expressions import Expr, apply


class Move(NamedTuple):
    name: str
    result: Expr
    inputs: tuple[Expr, ...]
    """The values that the claim treats as arbitrary."""


def moves_at(outer: Expr, is_movable: Callable[[Expr], bool]) -> Iterator[Move]:
    """Every well-shaped way to exchange a node with the nodes that make its operands."""
    if not _takes_part(outer, is_movable):
        return
    for position, inner in enumerate(outer.operands):
        if _takes_part(inner, is_movable):
            inputs = (*inner.operands, *(x for x in outer.operands if x is not inner))
            yield from _well_shaped(outer, inputs, _exchanges(outer, position, inner))
    inner = outer.operands[0]
    are_alike = len(outer.operands) > 1 and all(x.operator == inner.operator for x in outer.operands)
    if are_alike and _takes_part(inner, is_movable):
        inputs = tuple(x for each in outer.operands for x in each.operands)
        yield from _well_shaped(outer, inputs, _mergers(outer, inner))


def _takes_part(node: Expr, is_movable: Callable[[Expr], bool]) -> bool:
    return node.operator is not None and not isinstance(node.operator, Marker) and is_movable(node)


def _well_shaped(
    old: Expr, inputs: tuple[Expr, ...], plans: Iterator[tuple[str, Callable[[], Expr]]]
) -> Iterator[Move]:
    for name, build in plans:
        try:
            new = build()
        except VerifyException:
            continue
        if new is not old and new.shape == old.shape:
            yield Move(name, new, inputs)


def _name(node: Expr) -> str:
    assert node.operator is not None
    return node.operator.name


def _put(operands: Sequence[Expr], position: int, node: Expr) -> list[Expr]:
    return [*operands[:position], node, *operands[position + 1 :]]


def _exchanges(outer: Expr, position: int, inner: Expr) -> Iterator[tuple[str, Callable[[], Expr]]]:
    def on(operand: Expr) -> Expr:
        return outer.with_operands(_put(outer.operands, position, operand))

    def past(through: int) -> Expr:
        return inner.with_operands(_put(inner.operands, through, on(inner.operands[through])))

    def onto_each(order: int) -> Expr:
        return inner.with_operands([on(x) if not x.is_scalar else x for x in inner.operands][::order])

    def around() -> Expr:
        others = [x if x.is_scalar else inner.with_operands([x]) for x in outer.operands]
        return inner.with_operands([outer.with_operands(_put(others, position, inner.operands[0]))])

    for through in range(len(inner.operands)):
        yield f"{_name(inner)} past {_name(outer)}", partial(past, through)
    if len(inner.operands) > 1:
        for order in (1, -1):
            yield f"{_name(outer)} onto the operands of {_name(inner)}", partial(onto_each, order)
    elif len(outer.operands) > 1 and inner.operator is not None and inner.operator.kind is nn.Kind.VIEW:
        yield f"{_name(inner)} past {_name(outer)}", around


def _mergers(outer: Expr, inner: Expr) -> Iterator[tuple[str, Callable[[], Expr]]]:
    """The inverse of cloning: one operator after `outer`, in place of a copy on each of its operands."""

    def merged(through: int, order: int) -> Expr:
        assert outer.operator is not None
        combined = apply(outer.operator, *[x.operands[through] for x in outer.operands][::order])
        return inner.with_operands(_put(inner.operands, through, combined))

    for through in range(len(inner.operands)):
        for order in (1, -1) if len(inner.operands) == 1 else (1,):
            yield f"{_name(inner)} out of {_name(outer)}", partial(merged, through, order)
