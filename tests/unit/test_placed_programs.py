"""Random programs, placed in every way, verified, and run from their addresses against NumPy."""

import random

import numpy as np
import pytest

from npu.compiler.simulate import run
from npu.compiler.text.modules import print_module
from npu.dialects import facts, vtcm
from npu.dialects.context import NpuContext
from npu.dialects.errors import NpuError
from npu.passes.memory.milp_place import MilpPlace
from npu.passes.memory.pack_vtcm import PackVtcm
from npu.passes.memory.prefetch import Prefetch
from support.programs import check, lower, on_chip, ops_of

ROW = 500  # elements: a little less than a crouton
X = np.random.default_rng(0).standard_normal(8 * ROW).astype(np.float32)
KERNEL = f"""
tile.kernel @sub(%p: tensor<{ROW}xf32>, %q: tensor<{ROW}xf32>) on vector {{
  %difference = nn.sub %p, %q : tensor<{ROW}xf32>
  tile.yield %difference
}}
"""


def row(index):
    return f"[{index * ROW}:{(index + 1) * ROW}]"


def random_program(seed, buffers):
    """Text and expected output. Buffers are loaded or written row by row, and some are later updated in place."""
    rng, lines, values = random.Random(seed), [], []

    def subtract(target, at):
        sources = [rng.choice([each for each in range(len(values) - 1)[-8:] if each != target]) for _ in range(2)]
        (p, i), (q, j) = ((source, rng.randrange(len(values[source]))) for source in sources)
        if not np.isnan(values[target][at, 0]):
            p, i = target, at
        values[target][at] = values[p][i] - values[q][j]
        lines.append(f"vtcm.apply @sub %b{p}{row(i)}, %b{q}{row(j)} -> %b{target}{row(at)}")

    for buffer in range(buffers):
        rows, start = rng.randint(1, 3), rng.randrange(5)
        lines.append(f"%b{buffer} = vtcm.alloc : !vtcm.buffer<{rows * ROW}xf32>")
        if buffer < 2 or rng.random() < 0.25:
            values.append(X.reshape(-1, ROW)[start : start + rows].copy())
            lines.append(f"vtcm.load %x[{start * ROW}:{(start + rows) * ROW}] -> %b{buffer}")
            continue
        values.append(np.full((rows, ROW), np.nan, np.float32))
        for at in range(rows):
            subtract(buffer, at)
            if rng.random() < 0.2:
                subtract(rng.randrange(max(buffer - 4, 0), buffer), 0)
    kept = range(buffers)[::-2]
    lines += [f"vtcm.store %b{buffer}{row(0)} -> %y{row(at)}" for at, buffer in enumerate(kept)]
    result = f"tensor<{len(kept) * ROW}xf32>"
    body = "\n".join([f"%y = tile.output : {result}", *lines, f"func.return %y : {result}"])
    text = f"{KERNEL}func.func @main(%x: tensor<{X.size}xf32>) -> {result} {{\n{body}\n}}"
    return text, np.concatenate([values[buffer][0] for buffer in kept])


def placed(text, croutons, cores=1, **options):
    module = on_chip(text, cores=cores, capacity_bytes=croutons * 2048)
    MilpPlace(**options).apply(NpuContext(), module)
    return module


def assert_runs(module, expected):
    """Before and after lowering, with the traffic that the plan promised."""
    plan = facts.recall(module, "placement")
    for level in (check, lambda module: check(lower(module))):
        outputs, counters, _ = run(level(module), {"input0": X})
        np.testing.assert_array_equal(outputs["output0"], expected)
        assert counters["spill_bytes"] == plan["spilled_bytes"]
        assert counters["fill_bytes"] == plan["filled_bytes"]
        assert counters["intercore_bytes"] == plan["sent_bytes"]
        assert counters["copied_bytes"] == plan["moved_bytes"]
    return plan


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cores", [1, 2, 3])
def test_programs_run_on_their_cores(seed, cores):
    text, expected = random_program(seed, 40)
    module = placed(text, 10, cores)
    assert {alloc.core or 0 for alloc in ops_of(module, vtcm.AllocOp)} == set(range(cores))
    plan = assert_runs(module, expected)
    assert plan["spilled_bytes"] > 0
    assert (plan["sent_bytes"] > 0) == (cores > 1)


def test_moves_keep_the_data():
    text, expected = random_program(0, 60)
    assert assert_runs(placed(text, 10, effort=0), expected)["moves"] > 0


@pytest.mark.parametrize("cores", [1, 2])
def test_exact_plans_run(cores):
    text, expected = random_program(1, 6)
    plan = assert_runs(placed(text, 8, cores, exact=True), expected)
    assert plan["objective"] == plan["bound"] > 0


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("space", [(), (3, 3, 2), (2, 3, 4)])
def test_programs_run_where_pack_vtcm_puts_them(space, cores):
    text, expected = random_program(2, 30)
    module = on_chip(print_module(placed(text, 10, cores, addresses=False)), cores=cores, capacity_bytes=24 * 2048)
    PackVtcm(space).apply(NpuContext(), module)
    assert all(alloc.runs() and (alloc.space or ()) == space for alloc in ops_of(module, vtcm.AllocOp))
    assert_runs(module, expected)


@pytest.mark.parametrize(("first", "second"), [((), (20, 2, 2)), ((6, 2, 2), ())])
def test_boxes_and_offsets_share_a_memory(first, second):
    text, expected = random_program(2, 30)
    module = on_chip(print_module(placed(text, 10, addresses=False)))
    PackVtcm(first).apply(NpuContext(), module)
    allocs = ops_of(module, vtcm.AllocOp)
    for alloc in allocs[::2]:
        alloc.offset = alloc.corner = alloc.extent = alloc.space = None
    kept = [alloc.runs() for alloc in allocs[1::2]]
    PackVtcm(second).apply(NpuContext(), module)
    assert [alloc.runs() for alloc in allocs[1::2]] == kept
    assert_runs(module, expected)


@pytest.mark.parametrize(("seed", "croutons", "cores"), [(0, 10, 1), (1, 12, 1), (2, 20, 1), (3, 12, 2), (4, 10, 3)])
def test_prefetching_changes_neither_values_nor_traffic(seed, croutons, cores):
    text, expected = random_program(seed, 60)
    module = placed(text, croutons, cores, effort=0)
    order = ops_of(module, vtcm.LoadOp | vtcm.FillOp | vtcm.ApplyOp)
    Prefetch().apply(NpuContext(), module)
    assert ops_of(module, vtcm.LoadOp | vtcm.FillOp | vtcm.ApplyOp) != order
    assert_runs(module, expected)


def test_prefetching_keeps_clear_of_boxes():
    text, expected = random_program(2, 30)
    module = on_chip(print_module(placed(text, 10, addresses=False)), capacity_bytes=24 * 2048)
    PackVtcm((3, 3, 2)).apply(NpuContext(), module)
    for load in ops_of(module, vtcm.LoadOp):
        alloc = load.operands[1].owner
        if len(alloc.runs()) == 1:
            alloc.offset, alloc.corner, alloc.extent, alloc.space = alloc.runs()[0][0], None, None, None
    Prefetch().apply(NpuContext(), module)
    assert_runs(module, expected)


def test_the_exact_model_refuses_a_long_program():
    with pytest.raises(NpuError, match=r"at most 600 pairs .* leave out exact=true"):
        placed(random_program(0, 60)[0], 10, exact=True)
