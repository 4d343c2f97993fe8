"""A group of instructions in index notation: what one loop nest computes, before any sizes are chosen.

Transposes vanish here, since they only rename axes. One axis lies on partitions, each value has at most one other
axis that runs along the free dimension, and any remaining axes are plain loops: around everything, or for a short
axis that is reduced, around the *layers* that it adds up.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from npu.dialects import nki, nn
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import Running, Spill
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.superopt.expressions import Expr, apply
from npu.passes.superopt.patterns import UnionFind

_MOST_LAYERS = 128


@dataclass(frozen=True, eq=False)
class Axis:
    extent: int


Axes = tuple[Axis | None, ...]
"""An axis for each position of a shape. One of size 1 is `None`."""


@dataclass(eq=False)
class Value:
    operator: nn.Operator
    """For a tensor in HBM, the instruction that loads it."""
    operands: tuple["Value | float", ...]
    axes: Axes
    column: Axis | None = None
    over: Axis | None = None
    """The axis that it reduces."""
    tensor: Expr | None = None
    """The input or spilled node that it is read from."""

    @cached_property
    def inputs(self) -> list["Value"]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    @property
    def is_layered(self) -> bool:
        """Whether it reduces whole tiles, element by element."""
        return isinstance(self.operator, nki.TensorReduce) and self.column is not None

    @cached_property
    def cone(self) -> dict["Value", None]:
        """Everything that it is made from, each after its own inputs, and itself."""
        return dict.fromkeys([*(value for each in self.inputs for value in each.cone), self])


class Output(NamedTuple):
    root: Expr
    value: Value
    axes: Axes


class Turned(NamedTuple):
    """Products that are made already transposed, by exchanging their operands, and the transposes that this saves."""

    transposes: frozenset[Value]
    products: frozenset[Value]


@dataclass(eq=False)
class Nest:
    outputs: list[Output]
    values: list[Value]
    batch: list[Axis]
    rows: Axis | None
    columns: list[Axis]
    layers: list[Axis]
    nodes: dict[Expr, Value] = field(default_factory=dict)
    users: dict[Value, list[Value]] = field(default_factory=dict)
    head_rows: Axis | None = None
    """Where heads are packed, `rows` is their axis, and this has the rows of each."""

    def __post_init__(self) -> None:
        self.users = {value: [x for x in self.values if value in x.inputs] for value in self.values}

    @cached_property
    def turned(self) -> Turned:
        found = {x: products for x in self.values if (products := self._turnable(x))}
        return Turned(frozenset(found), frozenset().union(*found.values()))

    def _turnable(self, transpose: Value) -> list[Value]:
        """The products that it comes from, if nothing on the way depends on layout, or is needed elsewhere."""
        is_whole = all(x and x.extent % TrainiumChip.partitions == 0 for x in (self.rows, transpose.column))
        if self.head_rows or not (is_whole and isinstance(transpose.operator, nki.NcTranspose)):
            return []
        between = list(transpose.inputs)
        for value in between:
            if not isinstance(value.operator, nki.NcMatmul):
                if value.tensor or value.column is not transpose.column or value.operator.kind is not nn.Kind.MAP:
                    return []
                between += [x for x in value.inputs if x not in between]
        readers = {x for value in between for x in self.users[value]}
        is_private = readers <= {transpose, *between} and all(x.value not in between for x in self.outputs)
        return [x for x in between if isinstance(x.operator, nki.NcMatmul)] if is_private else []


def _is_stored(node: Expr) -> bool:
    return node.operator is None or isinstance(node.operator, Spill)


def _is_view(node: Expr) -> bool:
    return isinstance(node.operator, nki.Transfer) or (node.operator is not None and node.operator.kind is nn.Kind.VIEW)


class _Use(NamedTuple):
    """A node seen through views: `keys` names the axis at each of its own positions."""

    node: Expr
    keys: tuple[Hashable, ...]
    by_dma: bool = False


def _through(node: Expr, keys: Sequence[Hashable]) -> _Use:
    by_dma = False
    while _is_view(node):
        by_dma |= isinstance(node.operator, nki.DmaTranspose)
        keys, node = [None if a.axis is None else keys[a.axis] for a in node.space.maps[0]], node.operands[0]
    return _Use(node, tuple(key if size > 1 else None for key, size in zip(keys, node.shape, strict=True)), by_dma)


def _own_keys(node: Expr) -> list[Hashable]:
    return [(node, axis) if size > 1 else None for axis, size in enumerate(node.space.extents)]


@lru_cache(maxsize=1 << 12)
def bind(roots: tuple[Expr, ...]) -> Nest | None:
    """The nest that computes and stores these nodes from what is in HBM, if one nest can."""
    stored = [root.operands[0] if isinstance(root.operator, Spill) else root for root in roots]
    ends = [_through(x, [("root", i, axis) for axis in range(len(x.shape))]) for i, x in enumerate(stored)]
    stops = [node for node in walk(stored) if _is_stored(node)]
    computed = [node for node in walk(stored, stops) if not (_is_stored(node) or _is_view(node))]
    uses = {
        node: [
            _through(x, [None if a.axis is None else _own_keys(node)[a.axis] for a in accesses])
            for x, accesses in zip(node.operands, node.space.maps, strict=True)
        ]
        for node in computed
    }
    every = [use for group in (*uses.values(), ends) for use in group if not use.node.is_scalar]
    unified = UnionFind()
    for use in every:
        if not _is_stored(use.node):
            _unify(unified, _own_keys(use.node), use.keys)
    # Two reads of one tensor share their axes if they can, so that it is loaded once.
    first: dict[Expr, _Use] = {}
    pairs = [(first.setdefault(use.node, use), use) for use in every if _is_stored(use.node)]
    hopeful = unified.copy()
    for a, b in pairs:
        _unify(hopeful, a.keys, b.keys)
    if nest := _Binder(hopeful).nest(roots, uses, ends):
        return nest
    nest = _Binder(unified).nest(roots, uses, ends)
    for a, b in pairs:
        _unify(trial := unified.copy(), a.keys, b.keys)
        if a is not b and (better := _Binder(trial).nest(roots, uses, ends)):
            nest, unified = better, trial
    return nest


def _unify(unified: UnionFind, first: Iterable[Hashable], second: Iterable[Hashable]) -> None:
    for a, b in zip(first, second, strict=False):
        if a is not None and b is not None:
            unified.union(a, b)


class _Binder:
    def __init__(self, unified: UnionFind) -> None:
        self.unified = unified
        self.axes: dict[Hashable, Axis] = {}
        self.values: dict[Hashable, Value] = {}

    def _axes(self, keys: Sequence[Hashable], extents: Sequence[int]) -> Axes:
        pairs = zip(keys, extents, strict=True)
        return tuple(None if key is None else self.axes.setdefault(self.unified.find(key), Axis(n)) for key, n in pairs)

    def _value(self, use: _Use) -> Value:
        if not _is_stored(use.node):
            return self.values[use.node]
        axes = self._axes(use.keys, use.node.shape)
        load = nki.DmaTranspose() if use.by_dma else nki.DmaCopy()
        return self.values.setdefault((use.node, axes, load), Value(load, (), axes, tensor=use.node))

    def _shared(self, value: Value) -> Value:
        """Operands name their axes in no order, so they alone do not tell a sum of rows from a sum of columns."""
        return self.values.setdefault((value.operator, value.operands, value.axes, value.column, value.over), value)

    def _add(self, node: Expr, uses: list[_Use]) -> None:
        operator, rank = node.operator, len(node.shape)
        assert operator is not None
        space = self._axes(_own_keys(node), node.space.extents)
        operands = tuple(self._value(use) if use.node.value is None else use.node.value for use in uses)
        column, data = space[rank - 1], operands[0]
        if isinstance(operator, nki.RowReduction) and isinstance(data, Value) and data.tensor is None:
            column = None if data.column is space[-1] else data.column
        if isinstance(operator, nki.ActivationReduce):
            activation, axes = nki.Activation(operator.op), (*space[: rank - 1], space[-1])
            if not (column and (operator.op, *operands[1:]) == ("copy", 1, 0)):
                data = self._shared(Value(activation, operands, axes, column or axes[-1]))
            operator, operands = nki.TensorReduce("add") if column else operator, (data,)
        elif isinstance(operator, nki.NcMatmul):
            stationary = self._value(uses[0])
            transposed = Value(nki.NcTranspose(), (stationary,), stationary.axes, space[-1])
            operands = (self._shared(transposed), operands[1])
        value = Value(operator, operands, space[:rank], column, space[-1] if len(space) > rank else None)
        self.values[node] = self._shared(value)

    def nest(self, roots: Sequence[Expr], uses: dict[Expr, list[_Use]], ends: Sequence[_Use]) -> Nest | None:
        for node, operands in uses.items():
            self._add(node, operands)
        outputs = []
        for i, (root, end) in enumerate(zip(roots, ends, strict=True)):
            keys = [("root", i, axis) if size > 1 else None for axis, size in enumerate(root.shape)]
            outputs.append(Output(root, self._value(end), self._axes(keys, root.shape)))
        nest = _arrange(outputs, list(dict.fromkeys(value for output in outputs for value in output.value.cone)))
        return nest and replace(nest, nodes={node: self.values[node] for node in uses})


def _present(axes: Iterable[Axis | None]) -> list[Axis]:
    return [axis for axis in axes if axis is not None]


def _arrange(outputs: list[Output], values: list[Value]) -> Nest | None:
    """Give each axis its role, or find that the values disagree."""
    spaces = [_present((*value.axes, value.over)) for value in values]
    if any(len(set(space)) < len(space) for space in spaces):
        return None
    copied = [output.axes[-1] for output in outputs if output.value.tensor]
    layers = list(dict.fromkeys(_present(value.over for value in values if value.is_layered)))
    along = (x for v in values for x in (v.column, None if v.is_layered else v.over))
    columns = list(dict.fromkeys(_present([*copied, *along])))
    outer = list(dict.fromkeys(x for output in outputs for x in _present(output.axes) if x not in columns))
    products = [value for value in values if isinstance(value.operator, nki.NcMatmul)]
    moving = [value.inputs[1] for value in products]
    usable = [x for x in outer if all(x in v.inputs[0].axes and x not in v.inputs[1].axes for v in products)]
    rows = max(reversed(usable), key=lambda axis: min(axis.extent, TrainiumChip.partitions), default=None)
    if any(value.tensor is None for value in moving) or any(x not in o.axes for o in outputs for x in outer):
        return None
    if any(x in (*columns, *outer) or rows is None or x.extent > min(_MOST_LAYERS, 4 * rows.extent) for x in layers):
        return None
    for value in values:
        own = [axis for axis in _present(value.axes) if axis in columns]
        if value.tensor and len(own) == 1:
            value.column = own[0]
        only_moves = all(value not in user.inputs or (user in products and value is user.inputs[1]) for user in values)
        is_moving = value in moving and only_moves and all(output.value is not value for output in outputs)
        if own != _present([value.column]) and not is_moving:
            return None
        if value.over is None and any(x.column not in (None, value.column) for x in value.inputs):
            return None
    # The more tensors an axis picks from, the further out it goes, so that those that lack it stay on the chip.
    loads = [value for value in values if value.tensor]
    batch = sorted((x for x in outer if x is not rows), key=lambda x: -sum(x in value.axes for value in loads))
    return Nest(outputs, values, batch, rows, columns, layers)


def spilled(node: Expr) -> Expr:
    return apply(Spill(), node)


def is_computed(node: Expr) -> bool:
    """Whether it is more than a view of something in HBM, or a number."""
    return not _is_stored(_through(node, [None] * len(node.shape)).node)


def nests_of(results: Sequence[Expr], apart: bool = False) -> list[tuple[Expr, ...]] | None:
    """The nodes that go to HBM, grouped by nest, in an order that can run.

    Unless kept `apart`, independent nodes share a nest when they read something in common and can be arranged together.
    """
    roots = list(dict.fromkeys(x for x in walk(results) if x in results or isinstance(x.operator, Spill)))
    groups: list[tuple[Expr, ...]] = []
    for root in roots:
        if (alone := bind((root,))) is None:
            return None
        reads = {value.tensor for value in alone.values if value.tensor}
        for index in reversed(range(len(groups))):
            if apart or reads.intersection(groups[index]):
                groups.append((root,))
                break
            theirs = bind(groups[index])
            if theirs and any(value.tensor in reads for value in theirs.values) and bind((*groups[index], root)):
                groups[index] += (root,)
                break
        else:
            groups.append((root,))
    return groups


def plain_reduction(value: Value) -> nki.TensorReduce:
    """What an activation and a product gather are sums."""
    return value.operator if isinstance(value.operator, nki.TensorReduce) else nki.TensorReduce("add")


def running_sums(nest: Nest, marker: Value) -> list[Value] | None:
    """The reductions that depend on a running maximum, if nothing else of the nest's does."""
    assert isinstance(marker.operator, Running)
    pending, sums = [marker], list[Value]()
    for value in pending:
        if any(output.value is value for output in nest.outputs):
            return None
        for user in nest.users[value]:
            if user not in (*pending, *sums):
                (pending if user.over is None else sums).append(user)
    over = marker.inputs[0].over
    return sums if over not in (None, *nest.layers) and all(total.over is over for total in sums) else None
