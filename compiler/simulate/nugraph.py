"""Runs a function of nuGraphs, and of the views between them."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.nugraph import GraphOp, VariantOp
from npu.dialects.tensors import F32, Array, spec_of


def run_graphs(block: Block, arguments: Sequence[Array], variant: int = 0) -> list[Array]:
    """Each graph is computed by the variant at this place in it, counted cyclically."""

    def step(op: Operation, operands: list[Array]) -> Sequence[Array]:
        if isinstance(op, VariantOp):
            return []
        if not isinstance(op, GraphOp):
            return nn.run_op(op, operands)
        widened = [_as(x.astype(F32), argument) for x, argument in zip(operands, op.body.args, strict=True)]
        results = nn.run_block(op.body, widened, step=step, until=op.variants[variant % len(op.variants)])
        return list(map(_as, results, op.results))

    return nn.run_block(block, arguments, step=step)


def _as(array: Array, value: SSAValue) -> Array:
    shape, dtype = spec_of(value.type)
    return np.asarray(array, dtype).reshape(shape)
