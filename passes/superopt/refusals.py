"""What a nuGraph cannot hold, and why."""

import numpy as np

from npu.dialects import nn
from npu.dialects.tensors import BOOL, F32, F64, I32, DType, is_float, is_integer
from npu.passes.superopt.ramps import EXACT_IN_F32

_CAN_WRAP = (nn.Add, nn.Sub, nn.Mul, nn.Neg, nn.Abs, nn.Pow, nn.Cumsum)


def is_exact(source: DType, target: DType) -> bool:
    """Whether a cast between these types changes no value, given that integers are held in fp32."""
    is_wide = target == F32 or (is_integer(source) and is_integer(target) and target.itemsize >= I32.itemsize)
    is_tiny = source.itemsize == 1 and target.itemsize == 2 and is_float(target)
    return is_wide or is_tiny or source == BOOL or bool(np.can_cast(source, target))


def refusal(op: nn.ComputeOp) -> str | None:
    """The cause and a way out, if the op's types rule it out."""
    operator, given, dtype = op.operator, op.operand_specs[0].dtype, op.spec.dtype
    if dtype == F64:
        return "Trainium has no float64; use float32"
    if isinstance(operator, nn.Conv | nn.Pool | nn.Im2col):
        return "convolution and pooling are not supported on Trainium; write a sum of shifted slices"
    if isinstance(operator, nn.Quantize | nn.Requantize) or (is_float(given) and _is_cast_to_integer(op)):
        return (
            f"rounding {given} to {dtype} is not supported on Trainium, whose proofs are over the reals; return floats"
        )
    if is_integer(dtype) and isinstance(operator, nn.Div):
        return "Trainium has no integer division or remainder; pass the quotient as an input"
    wraps = isinstance(operator, _CAN_WRAP) or (_is_cast_to_integer(op) and not is_exact(given, dtype))
    if wraps and is_integer(dtype) and (dtype.itemsize < I32.itemsize or dtype.kind == "u"):
        return f"{dtype} wraps around, but Trainium computes in fp32, which does not; use int32"
    if isinstance(operator, nn.Contraction) and any(operator.zero_points):
        return "products with zero points are not supported on Trainium; use the model before quantization"
    for constant in filter(None, map(nn.constant_value, op.operands)):
        if (
            is_integer(constant.spec.dtype)
            and (splat := constant.splat()) is not None
            and float(splat.astype(F32)) != int(splat)
        ):
            return f"Trainium computes in fp32, which cannot hold {int(splat)}; keep integers within {EXACT_IN_F32}"
    return None


def _is_cast_to_integer(op: nn.ComputeOp) -> bool:
    return isinstance(op.operator, nn.Cast) and is_integer(op.spec.dtype)
