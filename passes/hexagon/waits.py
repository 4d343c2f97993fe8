"""Finds the waits that a sequence of asynchronous ops needs, each as late as it can stand."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from npu.dialects.hexagon import Queue
from npu.dialects.tensors import intersect
from npu.dialects.tile import View


class Access(NamedTuple):
    """What one op touches. On the chip that is a set of croutons, as the bits of an integer."""

    token: SSAValue
    reads: int
    writes: int
    dram_reads: Sequence[View]
    dram_writes: Sequence[View]

    def conflicts(self, other: "Access") -> bool:
        return bool(
            self.writes & (other.reads | other.writes)
            or self.reads & other.writes
            or _meet(self.dram_writes, [*other.dram_reads, *other.dram_writes])
            or _meet(self.dram_reads, other.dram_writes)
        )


def _meet(some: Sequence[View], others: Sequence[View]) -> bool:
    return any(a.value is b.value and intersect(a.box, b.box) is not None for a in some for b in others)


@dataclass
class _InFlight:
    """The ops of one queue that no wait has completed, with a summary that spares most searches."""

    accesses: list[Access] = field(default_factory=list)
    reads: int = 0
    writes: int = 0
    in_dram: bool = False

    def add(self, access: Access) -> None:
        self.accesses.append(access)
        self.reads |= access.reads
        self.writes |= access.writes
        self.in_dram |= bool(access.dram_reads or access.dram_writes)

    def make_way(self, access: Access) -> SSAValue | None:
        """Complete the latest op that conflicts with `access`, and give its token."""
        on_chip = access.writes & self.reads or (access.reads | access.writes) & self.writes
        if not on_chip and not (self.in_dram and (access.dram_reads or access.dram_writes)):
            return None
        earlier = self.accesses
        for index in reversed(range(len(earlier))):
            if access.conflicts(earlier[index]):
                self.accesses, self.reads, self.writes, self.in_dram = [], 0, 0, False
                for later in earlier[index + 1 :]:
                    self.add(later)
                return earlier[index].token
        return None


class Scoreboard:
    def __init__(self) -> None:
        self._queues: defaultdict[Queue, _InFlight] = defaultdict(_InFlight)

    def issue(self, queue: Queue, access: Access) -> list[SSAValue]:
        """Record an op, and give the tokens to wait for before it: at most one from each other queue."""
        own = self._queues[queue]
        tokens = [other.make_way(access) for other in self._queues.values() if other.accesses and other is not own]
        own.add(access)
        return [token for token in tokens if token is not None]

    def outstanding(self) -> Iterator[SSAValue]:
        """The tokens that complete everything."""
        return (queue.accesses[-1].token for queue in self._queues.values() if queue.accesses)
