"""An example of a plug-in for npu-opt."""

from npu.compiler.plugin import Place, Plugin
from npu_example.divide_to_multiply import DivideToMultiply
from npu_example.multiply_powers import MultiplyPowers
from npu_example.squareplus import Squareplus, squareplus

PLUGIN = Plugin(
    ops=[Squareplus],
    converters={"com.example.Squareplus": squareplus},
    passes=[DivideToMultiply],
    places=[Place(DivideToMultiply(), "hexagon-pipeline", before="fold-affine")],
    forms=[MultiplyPowers()],
)
