"""The choices behind a plan that no estimate settles, since the other compiler's response to them is erratic."""

from typing import Literal, NamedTuple, TypeAlias

ImageCuts: TypeAlias = Literal["any", "columns", "rows"]


class Strategy(NamedTuple):
    """The options of `split-tiles`, which describes them."""

    share: float = 1.0
    images: ImageCuts = "any"
    split_batches: bool = False
    compute_twice: bool = True
