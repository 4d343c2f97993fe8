"""Maximum flow, and with it the cheapest place to cut a graph of tensors in two."""

from collections.abc import Iterable, Sequence


class FlowNetwork:
    """Dinic's algorithm on exact integers, without recursion, so a path may be as long as the graph."""

    def __init__(self, nodes: int) -> None:
        self._edges_from: list[list[int]] = [[] for _ in range(nodes)]
        # Edges come in pairs: `edge ^ 1` runs the other way, and its room is the flow that can be taken back.
        self._head: list[int] = []
        self._residual: list[int] = []

    def add_edge(self, tail: int, head: int, capacity: int) -> None:
        self._edges_from[tail].append(len(self._head))
        self._edges_from[head].append(len(self._head) + 1)
        self._head += (head, tail)
        self._residual += (capacity, 0)

    def min_cut(self, source: int, sink: int) -> tuple[int, set[int]]:
        """Saturate the network. Returns the flow, and the smallest source side among the minimum cuts."""
        flow = 0
        while sink in (distance := self._distances(source)):
            flow += self._fill_shortest_paths(source, sink, distance)
        return flow, set(distance)

    def _distances(self, source: int) -> dict[int, int]:
        """How many edges away each node is that more flow can reach."""
        distance = {source: 0}
        queue = [source]
        for node in queue:
            for edge in self._edges_from[node]:
                if self._residual[edge] and self._head[edge] not in distance:
                    distance[self._head[edge]] = distance[node] + 1
                    queue.append(self._head[edge])
        return distance

    def _fill_shortest_paths(self, source: int, sink: int, distance: dict[int, int]) -> int:
        head, room = self._head, self._residual
        untried = {node: self._edges_from[node].copy() for node in distance}
        path: list[int] = []
        flow = 0
        while untried[source]:
            node = head[path[-1]] if path else source
            if node == sink:
                flow += self._push(path)
            elif not untried[node]:
                untried[head[path.pop() ^ 1]].pop()
            elif room[edge := untried[node][-1]] and distance.get(head[edge]) == distance[node] + 1:
                path.append(edge)
            else:
                untried[node].pop()
        return flow

    def _push(self, path: list[int]) -> int:
        """Send all that `path` can carry, and shorten it to the part before its first full edge."""
        residuals = [self._residual[edge] for edge in path]
        amount = min(residuals)
        for edge in path:
            self._residual[edge] -= amount
            self._residual[edge ^ 1] += amount
        del path[residuals.index(amount) :]
        return amount


def cheapest_cut(
    sizes: Sequence[int], readers: Sequence[Sequence[int]], before: Iterable[int], after: Iterable[int]
) -> tuple[int, set[int]]:
    """Split a DAG into a part that runs first and a part that runs later, so that the fewest bytes cross.

    Node `i` produces `sizes[i]` bytes, which the nodes `readers[i]` read. The first part holds all of `before`, none
    of `after`, and the producers of everything it reads. A tensor counts once, however many later nodes read it.

    Returns the bytes and the first part; of equally cheap parts, the smallest. Raises `ValueError` if there is no
    such part, because a node of `before` is in `after` or depends on one that is.
    """
    count = len(sizes)
    source, sink = 2 * count, 2 * count + 1
    uncuttable = sum(sizes) + 1
    network = FlowNetwork(2 * count + 2)
    for node, (size, its_readers) in enumerate(zip(sizes, readers, strict=True)):
        # Readers hang off a node that stands for the tensor, so that one edge pays for them all.
        tensor = count + node
        network.add_edge(node, tensor, size)
        for reader in its_readers:
            network.add_edge(tensor, reader, uncuttable)
            network.add_edge(reader, node, uncuttable)
    for node in before:
        network.add_edge(source, node, uncuttable)
    for node in after:
        network.add_edge(node, sink, uncuttable)
    crossing, first = network.min_cut(source, sink)
    if crossing >= uncuttable:
        raise ValueError("no cut exists: a node that must run before it depends on one that must run after it")
    return crossing, {node for node in first if node < count}
