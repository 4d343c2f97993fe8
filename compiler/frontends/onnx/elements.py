"""ONNX's numbers for element types."""

import ml_dtypes
import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.tensors import BF16, DType

DTYPES: dict[int, DType] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    4: np.dtype(np.uint16),
    5: np.dtype(np.int16),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    9: np.dtype(np.bool_),
    10: np.dtype(np.float16),
    11: np.dtype(np.float64),
    12: np.dtype(np.uint32),
    13: np.dtype(np.uint64),
    16: BF16,
}
ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
UINT4: DType = np.dtype(ml_dtypes.uint4)
INT4: DType = np.dtype(ml_dtypes.int4)
FOUR_BIT_DTYPES = {21: UINT4, 22: INT4}
"""Only constants may have these."""


def dtype_of(element: int) -> DType:
    if element not in DTYPES:
        from onnx import TensorProto

        name = TensorProto.DataType.Name(element).lower() if element in TensorProto.DataType.values() else element
        raise NpuError(f"element type {name} is not supported")
    return DTYPES[element]
