"""Einsum, as transposes around matrix products."""

from math import prod
from typing import NamedTuple

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.reductions import positions, total
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, select
from npu.dialects import nn
from npu.dialects.errors import NpuError

_ELLIPSIS = "..."


class _Term(NamedTuple):
    """A tensor with a label on each axis. An ellipsis stands for numerals, which count back from its last axis."""

    tensor: Tensor
    labels: list[str]

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def arranged(self, labels: list[str]) -> Tensor:
        """The axes in the order of `labels`, with size 1 for those that the term lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return views.reshape(views.transpose(self.tensor, order), self.sizes(labels))


def _labels(text: str, unnamed: int) -> list[str]:
    before, ellipsis, after = text.partition(_ELLIPSIS)
    return [*before, *(str(i) for i in reversed(range(unnamed)) if ellipsis), *after]


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [
        _Term(x, _labels(text, x.rank - len(text.replace(_ELLIPSIS, ""))))
        for x, text in zip(operands, left.split(","), strict=True)
    ]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        right = _ELLIPSIS + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    wanted = _labels(right, len({label for label in every if label.isdigit()}))
    if any(len(term.labels) != term.tensor.rank for term in terms) or not set(wanted) <= set(every):
        raise NpuError(f"{equation!r} does not fit inputs of ranks {[x.rank for x in operands]}")
    result, *rest = map(_diagonal, terms)
    while rest:
        term = rest.pop(0)
        result = _contract(result, term, wanted + [label for later in rest for label in later.labels])
    return _sum_others(result, wanted).arranged(wanted)


def _diagonal(term: _Term) -> _Term:
    """The term with each repeated label reduced to one axis."""
    x, labels = term.tensor, list(term.labels)
    for axis in reversed(range(x.rank)):
        if (first := labels.index(labels[axis])) < axis:
            masked = select(compare(positions(x, first), "eq", positions(x, axis)), x, 0)
            x = _sum(masked, [axis])
            del labels[axis]
    return _Term(x, labels)


def _sum(x: Tensor, axes: list[int]) -> Tensor:
    return views.drop_axes(cast(total(x, tuple(axis for axis in axes if x.shape[axis] > 1)), x.dtype), axes)


def _sum_others(term: _Term, kept: list[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(_sum(term.tensor, axes), [label for label in term.labels if label in kept])


def _contract(a: _Term, b: _Term, needed: list[str]) -> _Term:
    """The product of two terms, summed over the labels that are not `needed` later."""
    summed = [x for x in a.labels if x in b.labels and x not in needed and a.sizes([x]) == b.sizes([x])]
    a, b = _sum_others(a, needed + summed), _sum_others(b, needed + summed)
    if not summed:
        labels = list(dict.fromkeys(a.labels + b.labels))
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    # Only the last free axis of each side is a matrix axis. The others broadcast, so that none has to be flattened.
    row = [x for x in a.labels if x not in b.labels][-1:]
    column = [x for x in b.labels if x not in a.labels][-1:]
    batch = [x for x in dict.fromkeys(a.labels + b.labels) if x not in summed + row + column]

    def matrices(term: _Term, rows: list[str], columns: list[str]) -> Tensor:
        shape = (*term.sizes(batch), prod(term.sizes(rows)), prod(term.sizes(columns)))
        return views.reshape(term.arranged(batch + rows + columns), shape)

    y = cast(apply(nn.MatMul(), matrices(a, row, summed), matrices(b, summed, column)), a.tensor.dtype)
    return _Term(views.reshape(y, (*y.shape[:-2], *a.sizes(row), *b.sizes(column))), batch + row + column)
