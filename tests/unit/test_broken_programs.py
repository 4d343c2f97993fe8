"""A compiled program with one wait deleted or one buffer moved: the verifier and the simulator each notice."""

from dataclasses import asdict

import numpy as np
import pytest

from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.pipelines import HexagonPipeline
from npu.compiler.simulate import run
from npu.dialects import hexagon, vtcm
from npu.dialects.context import NpuContext
from npu.dialects.errors import NpuError
from npu.dialects.tile import CROUTON_BYTES
from npu.passes.analysis.traffic import traffic
from support.onnx_graphs import Net, reference, snr_db
from support.programs import check, ops_of

BUDGET = 64 << 10
GOOD_DB = 40


@pytest.fixture(scope="module")
def compiled():
    """A residual block and a classifier, too large for the budget. Gives the module and a way to judge it."""
    net = Net()
    first = net.op("Relu", net.conv(net.input("x", (1, 3, 20, 20)), 3, 32))
    block = net.op("Add", net.conv(net.op("Sigmoid", net.conv(first, 32, 32)), 32, 32, size=1), first)
    y = net.op("MatMul", net.op("Reshape", block, [32, 400]), net.random(400, 10))
    model = net.model(y)
    module, expected = import_onnx(model), reference(model, net.sample)[y]
    for step in HexagonPipeline(vtcm=BUDGET).passes():
        step.apply(NpuContext(), module)

    def quality():
        result = run(module, net.sample)
        assert result.counters == asdict(traffic(module))
        return snr_db(result.outputs[y], expected)

    return module, quality


def test_the_unbroken_program_is_right_and_uses_every_engine(compiled):
    module, quality = compiled
    assert quality() > GOOD_DB
    assert {op.engine for op in ops_of(module, hexagon.AsyncOp)} == set(hexagon.Engine)


def test_deleting_any_wait(compiled):
    module, quality = compiled
    waits = ops_of(module, hexagon.WaitOp)
    assert len(waits) > 10
    for wait in waits:
        following = wait.next_op
        wait.detach()
        try:
            with pytest.raises(NpuError, match="may still be"):
                check(module)
            with pytest.raises(NpuError, match="in flight"):
                quality()
        finally:
            following.parent.insert_op_before(wait, following)


def test_moving_one_factor_of_a_product_onto_the_other(compiled):
    module, quality = compiled
    pairs = dict.fromkeys(tuple(value.owner for value in op.operands[:2]) for op in ops_of(module, hexagon.HmxOp))
    assert len(pairs) > 3
    for pair in pairs:
        moved, victim = sorted(pair, key=lambda alloc: alloc.tile.footprint)
        home, moved.offset = moved.offset, victim.offset
        try:
            with pytest.raises(NpuError, match="overlaps"):
                check(module)
            assert goes_wrong(quality)
        finally:
            moved.offset = home


def goes_wrong(quality):
    try:
        return not quality() > GOOD_DB
    except NpuError:
        return True


def test_the_verifier_finds_every_overlap_that_brute_force_does(compiled):
    module, _ = compiled
    allocs, rng = ops_of(module, vtcm.AllocOp), np.random.default_rng(0)
    times = {alloc: [] for alloc in allocs}
    for time, op in enumerate(ops_of(module, hexagon.AsyncOp)):
        for position, value in enumerate(op.operands):
            if value.owner in times:
                times[value.owner].append(2 * time + (position if isinstance(op, hexagon.MoveOp) else 0))

    def collide(a, b):
        together = times[a][0] <= times[b][-1] and times[b][0] <= times[a][-1]
        return together and a.offset < b.offset + b.tile.footprint and b.offset < a.offset + a.tile.footprint

    verdicts = set()
    for moved in allocs:
        home = moved.offset
        moved.offset = CROUTON_BYTES * int(rng.integers((BUDGET - moved.tile.footprint) // CROUTON_BYTES + 1))
        try:
            overlaps = any(collide(moved, other) for other in allocs if other is not moved)
            assert ("overlaps" in complaint(module)) == overlaps
            verdicts.add(overlaps)
        finally:
            moved.offset = home
    assert verdicts == {True, False}


def complaint(module):
    try:
        check(module)
    except NpuError as error:
        return error.message
    return ""
