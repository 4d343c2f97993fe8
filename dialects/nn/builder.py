"""Builds `nn` ops, all with one location so that the model's node names survive every rewrite."""

from dataclasses import dataclass
from typing import Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects.nn.data import Constant, constant_of, derive
from npu.dialects.nn.elementwise import cast
from npu.dialects.nn.operator import Operator
from npu.dialects.nn.ops import ComputeOp, ConstantOp, TensorOp, constant_value
from npu.dialects.tensors import Array, DType, Spec, spec_of


@dataclass
class Builder:
    """An `Emitter` of SSA values. Ops go before `anchor`, or at the end of the block if there is none."""

    block: Block
    location: LocationAttr | None = None
    anchor: Operation | None = None

    @classmethod
    def before(cls, op: Operation) -> Self:
        """A builder for the ops that replace `op`."""
        assert op.parent is not None
        return cls(op.parent, op.location, op)

    def insert(self, op: TensorOp) -> SSAValue:
        if self.anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.anchor)
        return op.result

    def __call__(self, operator: Operator, *operands: SSAValue) -> SSAValue:
        return self.insert(ComputeOp.of(operator, *operands, location=self.location))

    def constant(self, value: Array | Constant) -> SSAValue:
        return self.insert(ConstantOp.of(value if isinstance(value, Constant) else constant_of(value), self.location))

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        """The value itself, if it has that type already."""
        return cast(self, value, dtype)

    def folded(self, operator: Operator, value: SSAValue) -> SSAValue:
        """An operator applied to a value, which gives a constant if the value is one."""
        constant = constant_value(value)
        return self(operator, value) if constant is None else self.constant(derive(operator, constant))

    def spec(self, value: SSAValue) -> Spec:
        return spec_of(value.type)
