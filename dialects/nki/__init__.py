"""The `nki` dialect: Trainium's instructions on whole tensors, and the loops that finally issue them on tiles."""

from xdsl.ir import Dialect, Operation

from npu.dialects.nki.arithmetic import (
    Activation,
    Filling,
    Memset,
    Reciprocal,
    ScalarTensorTensor,
    TensorCopy,
    TensorScalar,
    TensorTensor,
)
from npu.dialects.nki.indirect import DmaGather, DmaScatter, Indirect
from npu.dialects.nki.instruction import Instruction, instruction_classes
from npu.dialects.nki.kernel import KernelOp
from npu.dialects.nki.loops import AllocOp, CountOp, IfFirstOp, ReturnOp, StageOp, ViewOp
from npu.dialects.nki.movement import DmaCopy, DmaTranspose, NcMatmul, NcTranspose, Transfer, Transposing
from npu.dialects.nki.operands import RampOp, SliceOp
from npu.dialects.nki.ranking import Max8, NcFindIndex8, NcMatchReplace8, Ranking
from npu.dialects.nki.reductions import (
    ActivationReduce,
    RowReduction,
    TensorReduce,
    TensorScalarReduce,
    TensorTensorScan,
)
from npu.dialects.nki.selection import AffineSelect, Iota, Positional, RangeSelect, TensorCopyPredicated
from npu.dialects.nn import op_class


def dialect() -> Dialect:
    structure: list[type[Operation]] = [KernelOp, StageOp, IfFirstOp, CountOp, ReturnOp, AllocOp, ViewOp]
    return Dialect("nki", [*structure, SliceOp, RampOp, *map(op_class, instruction_classes().values())])
