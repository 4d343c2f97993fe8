"""Small programs for the tests of the emitted C."""

import numpy as np
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.compiler import NpuError, compile
from npu.compiler.simulate.runners import qemu
from npu.compiler.text.modules import write_module
from npu.dialects import nn
from npu.dialects.ir import new_module
from npu.dialects.tensors import Spec, tensor_type
from support.needs import missing


def need_qemu():
    try:
        return qemu.find_tools()
    except NpuError as error:
        missing(error.message)


def module_of(function, inputs, names=None):
    """The module in which `function(builder, *arguments)` gives the list of outputs."""
    block = Block(arg_types=[tensor_type(Spec(array.shape, array.dtype)) for array in inputs.values()])
    outputs = function(nn.Builder(block), *block.args)
    block.add_op(ReturnOp(*outputs))
    return new_module(block, list(inputs), names or [f"y{n}" for n in range(len(outputs))])


def compiled(module, folder, target="sm8650", precision="keep", **options):
    write_module(module, folder / "model.mlir")
    return compile(folder / "model.mlir", target, precision=precision, effort=0, **options)


def both_ways(program, inputs):
    """For each output: its name, the simulator's array and QEMU's."""
    need_qemu()
    expected, actual = program.run(inputs), program.run(inputs, on="qemu")
    assert [(name, x.shape, x.dtype) for name, x in expected.items()] == [
        (name, x.shape, x.dtype) for name, x in actual.items()
    ]
    return [(name, expected[name], actual[name]) for name in expected]


def assert_equal_on_qemu(program, inputs):
    for name, expected, actual in both_ways(program, inputs):
        np.testing.assert_array_equal(actual, expected, err_msg=name)


def source_of(program):
    return qemu.c_files(program.module)[qemu.SOURCE]
