"""Nodes in the order they run, and which whole tensors are live when."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from npu.passes.solvers.min_cut import cheapest_cut
from npu.passes.solvers.orders import depth_first, post_order
from npu.passes.tiling.graph import Tensor
from npu.passes.tiling.nodes import Node
from npu.passes.tiling.pricing import Surroundings, largest_tile


def _crossing(sizes: list[int], deaths: list[int]) -> list[int]:
    changes = [0] * (len(sizes) + 1)
    for at, (size, death) in enumerate(zip(sizes, deaths, strict=True)):
        changes[at + 1] += size
        changes[death + 1] -= size
    return list(accumulate(changes))


class Timeline:
    def __init__(self, nodes: list[Node], outputs: Iterable[Tensor]) -> None:
        self.nodes, self.outputs = nodes, frozenset(outputs)
        self.birth = {node.output: at for at, node in enumerate(nodes)}
        self.sizes = [node.output.tile.footprint for node in nodes]
        self.operands = [[self.birth[x] for x in node.inputs if not x.in_dram] for node in nodes]
        self.readers: list[list[int]] = [[] for _ in nodes]
        for reader, operands in enumerate(self.operands):
            for operand in operands:
                self.readers[operand].append(reader)
        self.death = [max(readers, default=at) for at, readers in enumerate(self.readers)]
        self.crossing = _crossing(self.sizes, self.death)
        """For each position, the bytes made before it and read at or after it."""
        self._loads = [[x for x in node.resident if x.in_dram and not x.constant] for node in nodes]
        self._first_load = {x: at for at in reversed(range(len(nodes))) for x in self._loads[at]}
        self._per_step = [self.sizes[at] // max(1, death - at - 1) for at, death in enumerate(self.death)]
        self._crossing_per_step = _crossing(self._per_step, self.death)

    def surroundings(self, start: int, stop: int) -> Surroundings:
        entering = sorted({operand for at in range(start, stop) for operand in self.operands[at] if operand < start})
        later = frozenset(self.nodes[at].output for at in (*entering, *range(start, stop)) if self.death[at] >= stop)
        bystanders = self.crossing[start] - sum(self.sizes[at] for at in entering)
        per_step = self._crossing_per_step[start] - sum(self._per_step[at] for at in entering)
        # A bystander is spilled once however many groups it outlasts, and about half of them would force it out.
        blame = min(1.0, 2 * (stop - start) * per_step / bystanders) if bystanders else 0.0
        results = self.outputs.intersection(node.output for node in self.nodes[start:stop])
        again = frozenset(x for loads in self._loads[start:stop] for x in loads if self._first_load[x] < start)
        return Surroundings(later, results, bystanders, round(blame, 2), again)

    def reordered(self, order: list[int]) -> "Timeline":
        return Timeline([self.nodes[at] for at in order], self.outputs)


def order_for_cuts(given: Timeline, capacity: int) -> Timeline:
    """Depth first, then cut in two where the fewest bytes cross, and so on while a part overfills the chip."""
    line = given.reordered(depth_first(given.operands, given.sizes))
    return line.reordered(list(_bisect(line, list(range(len(line.nodes))), capacity)))


def bulk_last(line: Timeline, capacity: int) -> Timeline | None:
    """The order with each bulky tensor made just before its only reader, or None if it is so already.

    Attention's values are then ready before its scores, so a group can span the scores without making the values.
    """

    def is_bulky(at: int) -> bool:
        if len(line.readers[at]) != 1 or line.sizes[at] <= largest_tile(capacity):
            return False
        return line.sizes[at] > sum(line.sizes[other] for other in line.operands[line.death[at]] if other != at)

    order = list(post_order([at for at in range(len(line.nodes)) if not is_bulky(at)], line.operands.__getitem__))
    return None if order == sorted(order) else line.reordered(order)


def _bisect(line: Timeline, part: list[int], capacity: int) -> Iterator[int]:
    if len(part) < 4 or max(line.crossing[at] + line.sizes[at] for at in part) <= capacity:
        yield from part
        return
    first = _cheapest_half(line, part)
    yield from _bisect(line, [at for at in part if at in first], capacity)
    yield from _bisect(line, [at for at in part if at not in first], capacity)


def _cheapest_half(line: Timeline, part: list[int]) -> set[int]:
    """The first third of `part`, and whichever nodes of its middle third leave the fewest bytes to cross."""
    members = set(part)
    entering = sorted({operand for at in part for operand in line.operands[at]} - members)
    # One extra vertex stands for every reader after the part.
    vertices = [*entering, *part]
    local, beyond = {at: index for index, at in enumerate(vertices)}, len(vertices)
    sizes = [*(line.sizes[at] for at in vertices), 0]
    readers = [
        [local[reader] if reader in members else beyond for reader in line.readers[at] if reader >= part[0]]
        for at in vertices
    ]
    readers.append([])
    early, late = len(entering) + len(part) // 3, beyond - len(part) // 3
    least, first = cheapest_cut(sizes, readers, range(early), range(late, beyond + 1))
    # Where the order as it stands has as good a cut, it is left alone.
    crossing = _crossing(sizes, [max(its_readers, default=index) for index, its_readers in enumerate(readers)])
    position = min(range(early, late + 1), key=crossing.__getitem__)
    chosen = range(position) if crossing[position] <= least else first
    return {vertices[index] for index in chosen}
