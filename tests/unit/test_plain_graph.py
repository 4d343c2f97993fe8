"""The plain graph that searches work on."""

from functools import reduce

import numpy as np

from npu.compiler.text.modules import print_module
from npu.dialects import nn
from npu.dialects.ir import entry
from npu.dialects.nn.graph import Tensor, TensorBuilder, read_graph, substitute, users_among, walk, write_graph
from npu.dialects.tensors import F32, Spec
from npu.passes.tiling.tensors import TiledTensor
from support.qemu import module_of

SPEC = Spec((4,), F32)
build = TensorBuilder(Tensor)


def scaled_twice(with_dead_op=False):
    def body(emit, x):
        if with_dead_op:
            emit(nn.Exp(), x)
        two = emit.constant(np.array(2, F32))
        return [emit(nn.Add(), emit(nn.Mul(), x, two), two), x]

    return module_of(body, {"x": np.zeros(4, F32)})


def test_a_walk_gives_operands_first_and_each_tensor_once():
    x, y = Tensor(SPEC), Tensor(SPEC)
    square = build(nn.Mul(), x, x)
    total = build(nn.Add(), square, y)
    assert walk([total, square]) == [x, square, y, total]
    assert walk([total], stop=[square]) == [square, y, total]
    assert users_among(walk([total])) == {x: [square, square], square: [total], y: [total], total: []}


def test_substitution_down_a_long_chain_leaves_the_original_alone():
    x, y = Tensor(SPEC), Tensor(SPEC)
    last = reduce(lambda tensor, _: build(nn.Neg(), tensor), range(5000), x)
    changed = walk(substitute([last], {x: y}))
    assert (changed[0], len(changed), walk([last])[0]) == (y, 5001, x)


def test_only_the_tiler_has_a_tensor_for_each_use_of_a_constant():
    def constants(tensor_class):
        graph = read_graph(entry(scaled_twice()), tensor_class).rewritten(lambda tensor, operands: None)
        return [type(x) for x in walk(graph.outputs) if x.constant]

    assert constants(Tensor) == [Tensor]
    assert constants(TiledTensor) == [TiledTensor, TiledTensor]


def test_writing_back_drops_dead_ops_and_shares_equal_constants():
    module = scaled_twice(with_dead_op=True)
    write_graph(read_graph(entry(module), TiledTensor), entry(module))
    assert print_module(module) == print_module(scaled_twice())
