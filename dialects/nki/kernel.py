"""`nki.kernel`: a whole NKI program, applied to tensors in HBM.

Searches, estimates and the emitter work on the plain `Kernel`, which this writes as ops and reads back.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IndexType, StringAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, Pure
from xdsl.utils.exceptions import VerifyException

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import Op, terminator
from npu.dialects.loop import ForOp, print_block
from npu.dialects.loop.indices import from_map
from npu.dialects.nki.issue import InstructionOp
from npu.dialects.nki.loops import (
    KERNEL,
    AllocOp,
    CountOp,
    IfFirstOp,
    ReturnOp,
    StageOp,
    ViewOp,
    buffer_of,
    loop_name,
    memref,
    suggest_name,
    variable_names,
    verify_name,
)
from npu.dialects.nki.operands import RampOp, SliceOp
from npu.dialects.nki.program import (
    Argument,
    Branch,
    BufferSlice,
    Kernel,
    KernelBuffer,
    Loop,
    Ramp,
    Stage,
    Statement,
    count_name,
)
from npu.dialects.nki.tiles import HBM, held_dtype
from npu.dialects.nki.version1 import KernelReader
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tensors import Spec, spec_of, tensor_type


@irdl_op_definition
class KernelOp(Op):
    """Stages of loops and instructions on tiles. The block's arguments are the operands, as they lie in HBM."""

    name = KERNEL

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    names = prop_def(ArrayAttr[StringAttr])
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), Pure())

    @classmethod
    def of(cls, kernel: Kernel, operands: Sequence[SSAValue], types: Sequence[Attribute] = ()) -> Self:
        """`types` are needed only for a result that the kernel holds otherwise: a scalar, or 64-bit integers."""
        types = types or [tensor_type(spec) for spec in _result_specs(kernel)]
        properties = {"names": ArrayAttr(StringAttr(argument.name) for argument in kernel.arguments)}
        return cls.create(operands=operands, result_types=types, properties=properties, regions=[_written(kernel)])

    @property
    def kernel(self) -> Kernel:
        block = self.body.block
        buffers = {value: buffer_of(name.data, value.type) for name, value in zip(self.names, block.args, strict=True)}
        tensors = {op.result: op.buffer for op in block.ops if isinstance(op, AllocOp)}
        names = {value: buffer.name for value, buffer in (*buffers.items(), *tensors.items())}
        _require_distinct(names.values())
        stages = tuple(_read_stage(op, names) for op in block.ops if isinstance(op, StageOp))
        results = tuple(names[value] for value in terminator(block).operands)
        return Kernel(tuple(buffers.values()), tuple(tensors.values()), results, stages)

    def verify_(self) -> None:
        *ops, last = self.body.block.ops
        require(
            len(self.names) == len(self.body.block.args) == len(self.inputs),
            "needs a name and an argument for each operand",
        )
        require(isinstance(last, ReturnOp), "must end in nki.return")
        require(all(isinstance(op, AllocOp | StageOp) for op in ops), "may hold only allocations and stages")
        kernel = self.kernel
        held = [Spec(shape or (1,), held_dtype(dtype)) for shape, dtype in map(spec_of, self.result_types)]
        require(held == _result_specs(kernel), "has results of the wrong types")
        for operand, argument in zip(self.operands, kernel.arguments, strict=True):
            given = spec_of(operand.type)
            fits = given.size == Spec(argument.shape, argument.dtype).size and argument.memory == HBM
            require(fits, f"cannot pass {given} as {argument.name}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def types() -> list[Attribute]:
            has_any = parser.parse_optional_punctuation(":")
            return list(parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)) if has_any else []

        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_operand(parser))
        if parser.parse_optional_punctuation("{"):
            kernel = KernelReader(parser).kernel()
            parser.parse_punctuation("}")
            return cls.of(kernel, operands, types())
        parser.parse_keyword("as")
        named = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: (StringAttr(parser.parse_str_literal()), parser.parse_argument())
        )
        properties, results = {"names": ArrayAttr(name for name, _ in named)}, types()
        body = parser.parse_region([argument for _, argument in named])
        return cls.create(operands=operands, result_types=results, properties=properties, regions=[body])

    def print(self, printer: Printer) -> None:
        def argument(at: int) -> None:
            printer.print_string(f"{self.names.data[at]} ")
            printer.print_ssa_value(value := self.body.block.args[at])
            printer.print_string(f": {value.type}")

        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(" as ")
        with printer.in_parens():
            printer.print_list(range(len(self.names)), argument)
        printer.print_string(f" : {', '.join(map(str, self.result_types))}" * bool(self.results))
        print_block(printer, self.body)


def kernel_op(function: FuncOp) -> KernelOp:
    calls = [op for op in function.body.block.ops if isinstance(op, KernelOp)]
    if len(calls) != 1:
        raise NpuError(f"@{function.sym_name.data} must hold one nki.kernel, not {len(calls)}; use nki-pipeline")
    return calls[0]


def _result_specs(kernel: Kernel) -> list[Spec]:
    specs = {buffer.name: Spec(buffer.shape, buffer.dtype) for buffer in (*kernel.arguments, *kernel.tensors)}
    return [specs[name] for name in kernel.results]


def _require_distinct(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        require(name not in seen, f"declares '{name}' twice")
        seen.add(name)


def _read_stage(stage: StageOp, names: Mapping[SSAValue, str]) -> Stage:
    views = [op for op in stage.body.ops if isinstance(op, ViewOp)]
    tensors = tuple(op.buffer for op in views)
    tiles = tuple(op.buffer for op in stage.body.ops if isinstance(op, AllocOp))
    _require_distinct(buffer.name for buffer in (*tensors, *tiles))
    return Stage(
        tensors,
        tuple(names[op.source] for op in views),
        tiles,
        tuple(_read(stage.body)),
        stage.shard.data if stage.shard else None,
    )


def _read(region: Region) -> Iterator[Statement]:
    for op in region.ops:
        if isinstance(op, ForOp):
            (extent,) = from_map(op.extent, variable_names(op.variables))
            verify_name(name := loop_name(op.turn))
            yield Loop(name, extent, op.step.value.data, tuple(_read(op.body)))
        elif isinstance(op, IfFirstOp):
            yield Branch(loop_name(op.round), tuple(_read(op.first)), tuple(_read(op.later)))
        elif isinstance(op, InstructionOp) and not op.results:
            yield op.issue
        elif not isinstance(op, AllocOp | ViewOp | CountOp | SliceOp | RampOp | nn.ConstantOp):
            raise VerifyException(f"cannot hold {op.name} on whole tensors")


def _written(kernel: Kernel) -> Region:
    block = Block(arg_types=[memref(*argument[1:]) for argument in kernel.arguments])
    tensors: dict[str, SSAValue] = {}
    for argument, value in zip(kernel.arguments, block.args, strict=True):
        suggest_name(tensors.setdefault(argument.name, value), argument.name)
    for tensor in kernel.tensors:
        block.add_op(alloc := AllocOp.of(tensor))
        tensors[tensor.name] = alloc.result
    for stage in kernel.stages:
        views = [ViewOp.of(x, tensors[source]) for x, source in zip(stage.tensors, stage.sources, strict=True)]
        declarations = [*views, *map(AllocOp.of, stage.tiles)]
        buffers = dict(zip((*stage.tensors, *stage.tiles), (op.result for op in declarations), strict=True))
        block.add_op(StageOp.of(_write(Block(declarations), stage.body, buffers, {}), stage.shard))
    block.add_op(ReturnOp.create(operands=[tensors[name] for name in kernel.results]))
    return Region(block)


def _write(
    block: Block, body: Iterable[Statement], buffers: Mapping[KernelBuffer, SSAValue], values: Mapping[str, SSAValue]
) -> Region:
    def operand(x: Argument) -> SSAValue:
        op: Operation
        if isinstance(x, BufferSlice):
            op = SliceOp.of(buffers[x.buffer], x.indices, values)
        elif isinstance(x, Ramp):
            op = RampOp.of(x.offset, x[1:], values)
        else:
            op = nn.ConstantOp.of(nn.constant_of(np.array(x, np.float64)))
        block.add_op(op)
        return op.results[0]

    for statement in body:
        if isinstance(statement, Loop):
            inner = Block(arg_types=[IndexType()] * 2)
            variables = dict[str, SSAValue](zip((statement.name, statement.size_name), inner.args, strict=True))
            if statement.is_counted:
                inner.add_op(count := CountOp.create(operands=inner.args[:1], result_types=[IndexType()]))
                variables[count_name(statement.name)] = count.result
            for name, value in variables.items():
                suggest_name(value, name)
            region = _write(inner, statement.body, buffers, {**values, **variables})
            block.add_op(ForOp.of(statement.name, statement.extent, statement.step, values, region))
        elif isinstance(statement, Branch):
            regions = [_write(Block(), arm, buffers, values) for arm in (statement.first, statement.later)]
            block.add_op(IfFirstOp.create(operands=[values[statement.loop]], regions=regions))
        else:
            sources, targets = list(map(operand, statement.operands)), list(map(operand, statement.writes))
            rounds = [values[statement.accumulate]] if statement.accumulate else []
            block.add_op(InstructionOp.issuing(statement.instruction, sources, targets, rounds))
    return Region(block)
