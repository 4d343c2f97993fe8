"""The graph passes keep values, and give one answer however the IR reached them."""

import numpy as np
import pytest
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.compiler.text.modules import print_module, read_module, write_module
from npu.dialects import nn
from npu.dialects.context import NpuContext
from npu.dialects.ir import entry, new_module, node_name
from npu.dialects.tensors import BF16, F16, F32, F64, Spec, tensor_type
from npu.dialects.verify import verify
from npu.passes.graph.canonicalize import Canonicalize
from npu.passes.graph.cse_checksum import CseChecksum
from npu.passes.graph.fold_affine import FoldAffine
from npu.passes.graph.raise_composites import RaiseComposites
from support.onnx_graphs import snr_db
from support.random_graphs import random_graph

PIPELINE = (Canonicalize, RaiseComposites, Canonicalize, FoldAffine, CseChecksum)
LEAST_DB = {F64: 140, F32: 100, F16: 40, np.dtype(np.uint8): np.inf}


def apply(module, *passes):
    for cls in passes:
        cls().apply(NpuContext(), module)
        verify(module)
    return module


def run(module, inputs):
    return nn.run_block(entry(module).body.block, list(inputs))


def module_of(body, *specs):
    block = Block(arg_types=[tensor_type(spec) for spec in specs])
    block.add_op(ReturnOp(*body(nn.Builder(block), *block.args)))
    return new_module(block, [], [])


def operators(module):
    return [op.operator for op in module.walk() if isinstance(op, nn.ComputeOp)]


def constants(module):
    return [op.value for op in module.walk() if isinstance(op, nn.ConstantOp)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(F32)


@pytest.mark.parametrize("dtype", LEAST_DB, ids=str)
@pytest.mark.parametrize("seed", range(15))
def test_each_pass_keeps_the_values(seed, dtype):
    module, inputs = random_graph(seed, dtype, size=0.25)
    expected = run(module, inputs.values())
    for passes in [*([cls] for cls in dict.fromkeys(PIPELINE)), PIPELINE]:
        actual = run(apply(module.clone(), *passes), inputs.values())
        assert min(map(snr_db, actual, expected)) >= LEAST_DB[dtype], passes


@pytest.mark.parametrize("seed", range(9))
def test_reading_the_ir_back_between_passes_changes_nothing(seed, tmp_path):
    direct = apply(random_graph(seed, size=0.25)[0], *PIPELINE)
    module, _ = random_graph(seed, size=0.25)
    for index, cls in enumerate(PIPELINE):
        write_module(module, tmp_path / f"{index}.mlir", debuginfo=True)
        module = apply(read_module(tmp_path / f"{index}.mlir"), cls)
    assert print_module(module, debuginfo=True) == print_module(direct, debuginfo=True)


@pytest.mark.parametrize("seed", range(9))
def test_no_op_loses_its_node_name(seed):
    module, _ = random_graph(seed, size=0.25)
    ops = [op for op in apply(module, *PIPELINE).walk() if isinstance(op, nn.ComputeOp)]
    assert ops and all(node_name(op.location) for op in ops)


@pytest.mark.parametrize("seed", range(4))
def test_any_chain_of_reshapes_and_transposes_keeps_its_order(seed):
    rng = np.random.default_rng(seed)

    def random_shape():
        sizes = np.ones(rng.integers(1, 6), int)
        for prime in (2, 2, 2, 3, 3):
            sizes[rng.integers(len(sizes))] *= prime
        return tuple(sizes.tolist())

    def chain(build, x):
        for _ in range(rng.integers(1, 8)):
            order = tuple(rng.permutation(build.spec(x).rank).tolist())
            x = build(nn.Transpose(order) if rng.integers(2) else nn.Reshape(random_shape()), x)
        return [x]

    for _ in range(150):
        x = np.arange(72, dtype=F32).reshape(random_shape())
        module = module_of(chain, Spec(x.shape, F32))
        expected, length = run(module, [x]), len(operators(module))
        np.testing.assert_array_equal(run(apply(module, Canonicalize), [x]), expected)
        assert len(operators(module)) <= length


def test_every_slice_of_a_concat_keeps_its_elements():
    parts = [np.arange(start, stop, dtype=F32) for start, stop in ((0, 3), (3, 4), (4, 9))]
    ranges = [range(lo, hi, step) for lo in range(9) for hi in range(lo + 1, 10) for step in (1, 2, 4)]
    for taken in ranges:
        cut = nn.Slice((taken.start,), (len(taken),), (taken.step,))
        module = module_of(
            lambda build, *xs, cut=cut: [build(cut, build(nn.Concat(0), *xs))], *[Spec(x.shape, F32) for x in parts]
        )
        assert run(apply(module, Canonicalize), parts)[0].tolist() == list(taken)


@pytest.mark.parametrize("dtype", [F32, F16, BF16, F64], ids=str)
@pytest.mark.parametrize("before", [(), (Canonicalize,), (CseChecksum, Canonicalize)], ids=len)
@pytest.mark.parametrize(
    "composite",
    [nn.Softmax((1,)), nn.LayerNorm((1, 2), 1e-12), nn.RmsNorm((2,), 1e-6), nn.Gelu(), nn.Gelu(approximate=True)],
    ids=repr,
)
def test_a_decomposition_is_raised_again(composite, before, dtype):
    module = module_of(lambda build, x: [composite.decompose(build, x)], Spec((3, 5, 7), dtype))
    assert operators(apply(module, *before, RaiseComposites)) == [composite]


def test_a_duplicated_branch_is_computed_and_stored_once():
    def branch(build, x):
        y = build(nn.Conv(), x, build.constant(normal(16, 8, 3, 3)))
        return build(nn.Relu(), build(nn.Mul(), y, build.constant(normal(16, 1, 1, seed=1))))

    module = module_of(lambda build, x: [build(nn.Add(), branch(build, x), branch(build, x))], Spec((1, 8, 9, 9), F32))
    assert operators(apply(module, *PIPELINE)) == [nn.Conv(), nn.Relu(), nn.Add()]
    assert len(constants(module)) == 1


def test_equal_weights_under_different_scales_are_stored_once():
    def body(build, *xs):
        products = [build(nn.MatMul(), x, build.constant(normal(32, 32))) for x in xs]
        return [build(nn.Mul(), y, build.constant(normal(32, seed=seed))) for seed, y in enumerate(products)]

    module = apply(module_of(body, Spec((4, 32), F32), Spec((4, 32), F32)), *PIPELINE)
    assert [constant.spec.shape for constant in constants(module)] == [(32, 32), (32,), (32,)]


@pytest.mark.parametrize(("other_seed", "kept"), [(0, 1), (1, 2)])
def test_a_matching_digest_is_confirmed_on_the_bytes(other_seed, kept):
    def body(build):
        arrays = normal(32, 32), normal(32, 32, seed=other_seed)
        return [build.constant(nn.Stored(Spec(x.shape, F32), "c0111de", lambda *_, x=x: x)) for x in arrays]

    assert len(constants(apply(module_of(body), CseChecksum))) == kept


def test_folding_reads_no_weights():
    def unreadable(key, spec):
        pytest.fail("a weight was read")

    def body(build, x):
        weights = build(nn.Transpose((1, 0)), build.constant(nn.Stored(Spec((48, 32), F32), "abc", unreadable)))
        return [build(nn.Mul(), build(nn.MatMul(), x, weights), build.constant(normal(48)))]

    assert operators(apply(module_of(body, Spec((4, 32), F32)), *PIPELINE)) == [nn.MatMul()]
