"""Cuts ops out of a function and keeps the values of the rest: what a removed op gave becomes an argument."""

from collections.abc import Collection
from functools import cached_property
from itertools import count

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from npu.compiler.frontends.inputs import bind_inputs
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import PORT_NAME, entry, functions, input_names, output_names, terminator
from npu.dialects.nn.sample import SAMPLE, attach_sample, sample_of
from npu.dialects.tensors import Array, Spec, is_float, spec_of


class Case:
    """A module of one function, and inputs for it, or None for random ones."""

    def __init__(self, module: ModuleOp, inputs: dict[str, Array] | None) -> None:
        self.module, self.inputs = module, inputs

    @cached_property
    def ops(self) -> list[Operation]:
        return list(entry(self.module).body.ops)[:-1]

    @cached_property
    def values(self) -> dict[SSAValue, Array]:
        """Of the arguments, and of as many `nn` ops as run."""
        function = entry(self.module)
        if self.inputs is None:
            return {}
        arguments = bind_inputs(function, self.inputs)[0]
        values = dict[SSAValue, Array](zip(function.args, arguments, strict=True))
        try:
            values |= {op.result: op.value.array() for op in self.ops if isinstance(op, nn.ConstantOp)}
            nn.run_block(function.body.block, arguments, lambda op, array: values.update({op.result: array}))
        except NpuError:
            pass
        return values

    def without(self, removed: Collection[Operation], bypassed: bool = False) -> "Case | None":
        """None if what is left reads something that cannot be an argument.

        A `bypassed` op gives way to an operand of its type, if it has one, which keeps a long path connected.
        """
        function, block = entry(self.module), Block()
        ports = dict[SSAValue, str](zip(function.args, input_names(function), strict=True))
        fresh = (name for number in count() if (name := f"cut{number}") not in ports.values())
        copies: dict[SSAValue, SSAValue] = {}
        arguments: dict[SSAValue, str] = {}

        def copy_of(value: SSAValue) -> SSAValue:
            while bypassed and value.owner in removed and isinstance(value.owner, Operation):
                if not (alike := [each for each in value.owner.operands if each.type == value.type]):
                    break
                value = alike[0]
            if value not in copies:
                arguments[value] = ports.get(value) or next(fresh)
                copies[value] = block.insert_arg(value.type, len(block.args))
            return copies[value]

        kept = [op for op in self.ops if op not in removed and not _is_orphan(op, removed)]
        for op in kept:
            copy = op.clone({operand: copy_of(operand) for operand in op.operands})
            copies.update(zip(op.results, copy.results, strict=True))
            block.add_op(copy)
        if not all(isinstance(value.type, TensorType) for value in arguments):
            return None
        named = dict(zip(terminator(function.body.block).operands, output_names(function), strict=True))
        results = [
            value
            for op in kept
            for value in op.results
            if value in named
            or (isinstance(value.type, TensorType) and copies[value].first_use is None and value.first_use is not None)
        ]
        block.add_op(ReturnOp(*(copies[value] for value in results)))
        return self._around(block, arguments)

    def _around(self, block: Block, arguments: dict[SSAValue, str]) -> "Case":
        old = entry(self.module)
        known = dict[SSAValue, DictionaryAttr](zip(old.args, old.arg_attrs or (), strict=False))
        ports = [
            {**(known[value].data if value in known else {}), PORT_NAME: StringAttr(name)}
            for value, name in arguments.items()
        ]
        attributes = ArrayAttr(DictionaryAttr({key: x for key, x in port.items() if key != SAMPLE}) for port in ports)
        signature = block.arg_types, terminator(block).operand_types
        function = FuncOp(old.sym_name.data, signature, Region(block), arg_attrs=attributes if ports else None)
        inputs = None
        if self.inputs is not None:
            inputs = {
                name: self.values[value] if value in self.values else random_array(spec_of(value.type), position)
                for position, (value, name) in enumerate(arguments.items())
            }
            if sample_of(old) is not None:
                attach_sample(function, inputs)
        ops = [function if op is old else op.clone() for op in self.module.ops]
        return Case(ModuleOp(ops, dict(self.module.attributes)), inputs)


def _is_orphan(op: Operation, removed: Collection[Operation]) -> bool:
    return isinstance(op, nn.ConstantOp) and all(use.operation in removed for use in op.result.uses)


def alone(module: ModuleOp, name: str) -> ModuleOp:
    """The module, or a copy of it, with no function but this one."""
    if len(functions(module)) == 1:
        return module
    ops = [op.clone() for op in module.ops if not isinstance(op, FuncOp) or op.sym_name.data == name]
    return ModuleOp(ops, dict(module.attributes))


def random_array(spec: Spec, seed: int, positive: bool = False) -> Array:
    """Floats are normal, bytes take any value, and wider integers, which are mostly indices, are 0 or 1."""
    random = np.random.default_rng(seed)
    if is_float(spec.dtype):
        drawn = random.standard_normal(spec.shape, np.float32)
        return np.asarray(np.abs(drawn) + 0.5 if positive else drawn, spec.dtype)
    values = 256 if spec.dtype in (np.int8, np.uint8) else 2
    return np.asarray(random.integers(values, size=spec.shape)).astype(spec.dtype)
