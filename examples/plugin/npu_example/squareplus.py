"""An op, and the converter of the ONNX node that stands for it."""

from dataclasses import dataclass

import numpy as np

from npu.compiler.plugin import OnnxValue, apply
from npu.dialects import nn


@dataclass(frozen=True)
class Squareplus(nn.Elementwise):
    """A smooth ReLU. The smaller `b` is, the sharper its corner."""

    name = "squareplus"
    accepts = "floats"

    b: float = 4.0

    def body(self, x):
        return (x + np.sqrt(x * x + self.b)) / 2


def squareplus(x: OnnxValue, *, b: float = 4.0) -> OnnxValue:
    return apply(Squareplus(b), x)
