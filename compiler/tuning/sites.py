"""Prices what the forms offer, each site cut out with a little context. Equal sites are priced once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf, log
from typing import NamedTuple

from npu.compiler.editing.analysis import Analysis
from npu.compiler.editing.cutting import cut_of, with_context
from npu.compiler.editing.document import Document
from npu.compiler.editing.patching import patched
from npu.dialects.errors import NpuError
from npu.dialects.nn.graph import Tensor
from npu.passes.forms.form import Form, Patch, Uses


@dataclass(eq=False)
class Site:
    form: Form
    patch: Patch
    uses: Uses

    @cached_property
    def replaced(self) -> list[Tensor]:
        return sorted(self.uses.replaced_by(self.patch), key=self.uses.order.__getitem__)

    @cached_property
    def with_context(self) -> list[Tensor]:
        return sorted(with_context(self.uses, self.replaced), key=self.uses.order.__getitem__)

    @cached_property
    def is_harmless(self) -> bool:
        return self.form.is_harmless(self.patch, self.uses)

    @property
    def size(self) -> int:
        return sum(tensor.spec.size for tensor in self.replaced)

    @property
    def kind(self) -> Hashable:
        """Equal for sites that do the same on tensors of any size."""
        return self.form, tuple(tensor.operator.name for tensor in self.replaced if tensor.operator)

    @property
    def signature(self) -> Hashable:
        return self.kind, tuple((tensor.operator, *tensor.operand_specs) for tensor in self.with_context)


class Offer(NamedTuple):
    """Equal sites, and the cycles that each is expected to save."""

    sites: list[Site]
    gain: float

    @property
    def total(self) -> float:
        return self.gain * len(self.sites)


def offers(
    analysis: Analysis,
    sites: Iterable[Site],
    most_priced: int,
    gains: Callable[[list[tuple[Document, Document]]], list[float]],
) -> list[Offer]:
    """Those that gain, best first. Past `most_priced` for a form, a site goes by the nearest in size of its kind."""
    classes = _grouped(sites, lambda site: site.signature)
    pairs: dict[Site, tuple[Document, Document]] = {}
    for of_form in _grouped((equal[0] for equal in classes), lambda site: site.form):
        for site in _spread(of_form, most_priced):
            with suppress(NpuError):
                cut = cut_of(analysis, site.uses, site.with_context)
                pairs[site] = patched(analysis, [], *cut), patched(analysis, [site.patch], *cut)
    priced = dict(zip(pairs, gains(list(pairs.values())), strict=True))

    def gain(site: Site) -> float:
        peers = [site] if site in priced else [peer for peer in priced if peer.kind == site.kind]
        nearest = min(peers, key=lambda peer: abs(log(peer.size / site.size)), default=None)
        return priced[nearest] * site.size / nearest.size if nearest else -inf

    found = (Offer(equal, gain(equal[0])) for equal in classes)
    return sorted((offer for offer in found if offer.gain > 0), key=lambda offer: -offer.gain)


def disjoint(sites: Iterable[Site]) -> list[Site]:
    """Of sites that would replace the same tensor, the first."""
    taken: set[Tensor] = set()
    chosen = []
    for site in sites:
        if taken.isdisjoint(site.replaced):
            taken.update(site.replaced)
            chosen.append(site)
    return chosen


def _grouped(sites: Iterable[Site], key: Callable[[Site], Hashable]) -> list[list[Site]]:
    groups: dict[Hashable, list[Site]] = {}
    for site in sites:
        groups.setdefault(key(site), []).append(site)
    return list(groups.values())


def _spread(sites: Sequence[Site], count: int) -> list[Site]:
    """The largest of each kind, and then others from across the range of sizes."""
    ordered = sorted(sites, key=lambda site: -site.size)
    largest = [of_kind[0] for of_kind in _grouped(ordered, lambda site: site.kind)][:count]
    others = [site for site in ordered if site not in largest]
    room = min(count - len(largest), len(others))
    return largest + [others[(at + 1) * len(others) // room - 1] for at in range(room)]
