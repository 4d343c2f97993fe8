"""The window that the attributes of a convolution or a pool describe."""

from typing import Literal, TypeAlias

from npu.dialects.nn.operator import require_length
from npu.dialects.nn.windows import Window, flat_pads
from npu.dialects.tensors import Shape

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


def explicit_window(size: Shape, strides: Shape, dilations: Shape, pads: Shape) -> Window:
    """An attribute that is left out is the empty tuple."""
    rank = len(size)
    window = Window(size, strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * (2 * rank))
    require_length("strides", window.strides, rank, least=1)
    require_length("dilations", window.dilations, rank, least=1)
    require_length("pads", window.pads, 2 * rank)
    return window


def halves(totals: list[int], larger_last: bool) -> Shape:
    """Pads that share out a total for each axis."""
    return flat_pads([(n // 2, n - n // 2) if larger_last else (n - n // 2, n // 2) for n in totals])


def auto_padded(window: Window, image: Shape, auto_pad: AutoPad) -> Window:
    require_length("the window", window.size, len(image), least=1)
    if auto_pad == "VALID":
        return window._replace(pads=(0,) * len(window.pads))
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        max(0, (size - 1) // stride * stride + span - size)
        for size, stride, span in zip(image, window.strides, window.spans, strict=True)
    ]
    return window._replace(pads=halves(totals, larger_last=auto_pad == "SAME_UPPER"))
