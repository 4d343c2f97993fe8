"""Runs a function of nuGraphs, and of the views between them."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.ir import OpError
from npu.dialects.nugraph import GraphOp, VariantOp
from npu.dialects.tensors import F32, Array, spec_of


def run_graphs(block: Block, arguments: Sequence[Array], variant: int = 0) -> list[Array]:
    """Each graph is computed by the variant at this place in it, counted cyclically."""
    assert block.last_op is not None
    arrays = _run(block, arguments, variant)
    return [arrays[value] for value in block.last_op.operands]


def _run(block: Block, arguments: Sequence[Array], variant: int) -> dict[SSAValue, Array]:
    arrays: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))
    for op in block.ops:
        operands = [arrays[operand] for operand in op.operands]
        if isinstance(op, nn.ConstantOp):
            arrays[op.result] = op.value.array()
        elif isinstance(op, nn.ComputeOp):
            arrays[op.result] = nn.evaluate(op.operator, *operands)
        elif isinstance(op, GraphOp):
            widened = [_as(x.astype(F32), argument) for x, argument in zip(operands, op.body.args, strict=True)]
            inside, chosen = _run(op.body, widened, variant), op.variants[variant % len(op.variants)]
            arrays |= {y: _as(inside[x], y) for x, y in zip(chosen.operands, op.results, strict=True)}
        elif not isinstance(op, VariantOp) and op is not block.last_op:
            raise OpError(op, f"'{op.name}' cannot run among nuGraphs")
    return arrays


def _as(array: Array, value: SSAValue) -> Array:
    shape, dtype = spec_of(value.type)
    return np.asarray(array, dtype).reshape(shape)
