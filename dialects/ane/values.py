"""What the values of a task's fields mean. `registers.py` says where the fields are."""

CORES_TASK, ONE_SOURCE, TWO_SOURCES, OFFSET_AND_GAIN, REDUCTION, REDUCTION_OF_TWO = 0, 2, 3, 4, 5, 6
"""Of `TaskType`. All but the first run on the planar engine."""
WITH_SECOND_SOURCE = (TWO_SOURCES, OFFSET_AND_GAIN, REDUCTION_OF_TWO)
REDUCTIONS = (REDUCTION, REDUCTION_OF_TWO)

RECIPROCAL, INVERSE_ROOT = 0x20, 0x40
"""Of `Finish`."""

FIRST_TRANSPOSED, SECOND_TRANSPOSED, RESULT_TRANSPOSED = 1, 2, 4
"""The bits of `Transposed`."""

INTERLEAVES = (8, 4)
"""Of `DstInterleave`, besides 1."""

CONVOLUTION, BYPASS = 0, 4
"""Of `OpMode`."""

NO_ACTIVATION, RELU, TABLE = range(3)
"""Of `NonlinearMode`."""

SECOND_PLAIN, SECOND_NEGATED = 2, 3
"""Of `SecSrc`."""

REPEATS_W, REPEATS_H, REPEATS_C = 0x10, 0x20, 0x80
FIRST_REPEATS_W = 0x01
"""The bits of `Broadcast`."""

DENSE, SPARSE = 0x40, 0x60
"""Of `CoeffMode`."""

FP16 = 2
"""Of `KernelFmt` and `In2Fmt`."""

BY_DMA = 2
"""Of `SourceType` and `ResultType`."""

ONE_F16, ONE_F32 = 0x3C00, 0x3F800000
"""The bits of 1.0, in the fields that hold a factor."""

MAX_EXTENT, MAX_CHANNELS = 16384, 65536
"""The most rows or columns, and the most channels, of one task."""
