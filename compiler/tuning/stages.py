"""Which forms are tried, and in what order. Each stage works on the model that the one before it left."""

from dataclasses import replace
from typing import NamedTuple

from npu.dialects.target import Chip
from npu.passes.forms.block_stems import BlockStems
from npu.passes.forms.canonical import Canonical
from npu.passes.forms.flatten_products import FlattenProducts
from npu.passes.forms.fold_pixels import FoldPixels
from npu.passes.forms.fold_tables import FoldTables
from npu.passes.forms.form import Form
from npu.passes.forms.fuse_composites import FuseComposites
from npu.passes.forms.lower_ranks import LowerRanks
from npu.passes.forms.pad_rows import PadRows
from npu.passes.forms.scale_by_conv import ScaleByConv
from npu.passes.forms.sink_shuffles import SinkShuffles
from npu.passes.forms.split_heads import SplitHeads
from npu.passes.forms.split_pools import SplitPools
from npu.passes.forms.stage_means import StageMeans
from npu.passes.forms.strips import Strips
from npu.passes.forms.upsample_in_phases import UpsampleInPhases
from npu.passes.plugins import added_forms
from npu.passes.retile.split_tiles import SplitTiles


class Stage(NamedTuple):
    forms: tuple[Form, ...]
    """Rivals for the same sites."""
    by_site: bool = True
    """If false, each form is judged only as a whole: its effect is on what spills, which a site alone does not show."""

    @property
    def name(self) -> str:
        return self.forms[0].name


_TIDYING = (Stage((FuseComposites(), FuseComposites(mirror=True))), Stage((FoldTables(),)), Stage((Canonical(),)))
_RESHAPING = (
    Stage((LowerRanks(),)),
    Stage((BlockStems(),)),
    Stage((ScaleByConv(),)),
    Stage((UpsampleInPhases(), UpsampleInPhases(apart=True))),
    Stage((SinkShuffles(),)),
    Stage((FoldPixels(), FoldPixels(widest=16))),
    Stage((StageMeans(), StageMeans(window=2))),
    Stage((SplitPools(),)),
    Stage((PadRows(), PadRows(multiple=32)), by_site=False),
    Stage((SplitHeads(), SplitHeads(projections=True))),
    Stage((FlattenProducts(),), by_site=False),
)
_TILINGS: tuple[dict[str, object], ...] = (
    {},
    {"compute_twice": False},
    {"share": 2.0},
    {"split_batches": True},
    {"images": "columns"},
    {"images": "rows"},
    {"share": 0.6},
)
"""Changes to the options of `split-tiles`. One that leaves the plan as it was costs no run of the compiler."""


def for_latency(chip: Chip, effort: int) -> list[Stage]:
    """Strips seldom save time, and take the compiler long."""
    split = SplitTiles()
    strips = _strips(chip, split, cautious=True, count={0: 0, 1: 1}.get(effort, len(_TILINGS)))
    return [*_TIDYING, *_reshaping(), *([strips] if strips.forms else [])]


def for_bytes(chip: Chip, effort: int, split: SplitTiles, reshape: bool = True) -> list[Stage]:
    stages = [stage._replace(by_site=False) for stage in (*_TIDYING, *(_reshaping() if reshape else _RESHAPING[:1]))]
    return [*stages, _strips(chip, split, cautious=not effort, count=len(_TILINGS) if effort else 1)]


def _reshaping() -> list[Stage]:
    return [*_RESHAPING, *map(Stage, added_forms())]


def _strips(chip: Chip, split: SplitTiles, cautious: bool, count: int) -> Stage:
    options = (replace(split, **change) for change in _TILINGS[:count])  # type: ignore[arg-type]
    return Stage(tuple(Strips(chip, each, cautious) for each in options), by_site=False)
