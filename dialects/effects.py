"""Memory effects, by which xDSL's `cse` and `dce` know what may be merged or removed."""

from collections.abc import Iterable, Set

from xdsl.ir import Operation, SSAValue
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind


def effects(
    reads: Iterable[SSAValue] = (), writes: Iterable[SSAValue] = (), allocates: Iterable[SSAValue] = ()
) -> set[EffectInstance]:
    kinds = (MemoryEffectKind.READ, reads), (MemoryEffectKind.WRITE, writes), (MemoryEffectKind.ALLOC, allocates)
    return {EffectInstance(kind, value) for kind, values in kinds for value in values}


class Allocates(MemoryEffect):
    """Each result is memory of its own. So an unused op can go, but two equal ones are not merged."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return effects(allocates=op.results)
