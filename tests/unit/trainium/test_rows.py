"""Gathers and updates move only their own rows, and a kernel changes an argument only where it says so."""

import runpy

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from npu.compiler import NpuError, Program, compile, load
from npu.compiler.emit.nki import nki_files
from npu.compiler.frontends.numpy import NumpyKernel
from npu.dialects.target import load_target
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.case_graphs import scattered_cache
from support.onnx_graphs import Net, reference

CHIPS_AND_TYPES = [("trn2", "bfloat16"), ("trn1", "float32")]
CHIPS_AND_TYPES += [pytest.param(*x, marks=pytest.mark.slow) for x in [("trn2", "float32"), ("trn1", "bfloat16")]]
CACHE = 3, 150, 70


def floats(*shape, dtype="float32"):
    """Small integers, whose sums no type rounds."""
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype)


def indices(length, *shape):
    return np.random.default_rng(shape).integers(-length, length, shape, np.int32)


@pytest.fixture
def build(tmp_path):
    def built(body, inputs, target="trn2", **options):
        (path := tmp_path / "f.py").write_text(f"import numpy as np\ndef f({', '.join(inputs)}):\n    {body}\n")
        kernel = NumpyKernel(str(path), "f", dtypes={name: x.dtype.name for name, x in inputs.items()})
        return kernel, compile(kernel, target, shapes={name: x.shape for name, x in inputs.items()}, **options)

    return built


@pytest.fixture
def check(build):
    """Gives the program, once it has agreed with float64 and has left the caller's arrays alone."""

    def checked(body, inputs, target="trn2", **options):
        kernel, program = build(body, inputs, target, effort=0, **options)
        given = {name: x.copy() for name, x in inputs.items()}
        for actual, expected in zip(program.run(given).values(), kernel.reference(inputs), strict=True):
            np.testing.assert_array_equal(actual.astype(np.float64), expected)
        for name, x in inputs.items():
            np.testing.assert_array_equal(given[name], x)
        return program

    return checked


def source(program):
    return nki_files(program.module)["kernel.py"]


def traffic(counts):
    return counts["ddr_read_bytes"], counts["ddr_write_bytes"]


@pytest.mark.parametrize(("target", "dtype"), CHIPS_AND_TYPES)
def test_an_embedding_reads_only_the_rows_that_it_picks(check, target, dtype):
    inputs = {"table": floats(5000, 300, dtype=dtype), "ids": indices(5000, 3, 111)}
    program, rows = check("return table[ids]", inputs, target), 333 * 300 * np.dtype(dtype).itemsize
    assert traffic(program.report) == traffic(program.simulate(inputs).counters) == (rows + 333 * 4, rows)
    assert program.report["compulsory_bytes"] == 2 * rows + 333 * 4
    assert program.report["lower_bound_s"] < program.report["candidates"][0]["modelled_s"]


@pytest.mark.parametrize(("target", "dtype"), CHIPS_AND_TYPES)
@pytest.mark.parametrize(
    "expression",
    [
        "x[:, i]",
        "x[2][i] * 2",
        "x[1, i, 3:67]",
        "x[np.arange(3), i[:3]]",
        "x.transpose(1, 0, 2)[i]",
        "x[:, i[0]]",
        "x[:, [5, 90, 7, 7, -1, 30, 2, 64, 11, 140]]",
    ],
)
def test_other_gathers_read_a_small_part(check, expression, target, dtype):
    inputs = {"x": floats(*CACHE, dtype=dtype), "i": indices(150, 5)}
    assert check(f"return {expression}", inputs, target).report["ddr_read_bytes"] < inputs["x"].nbytes / 10


@pytest.mark.parametrize(("table", "index"), [("bool", "int8"), ("int64", "int64"), ("int32", "uint8")])
def test_a_gather_keeps_every_bit_of_any_type(check, table, index):
    inputs = {"x": (floats(100, 40, dtype="int32") * 123456789).astype(table), "i": np.array([99, 0, 7], index)}
    check("return x[i]", inputs)


def test_rows_that_are_longer_than_the_budget(check):
    check("return x[i]", {"x": floats(300, 1001), "i": indices(300, 270)}, vtcm="128KiB")


def test_one_long_row_is_spread_over_the_dma_engines(check):
    program = check("return w[expert]", {"w": floats(4, 512, 512), "expert": np.int32([-2])})
    assert program.report["busy_s"]["dma"] < 2 * program.report["lower_bound_s"]


@pytest.mark.parametrize("expression", ["x[0][None, i]", "x[:, i]"])
def test_an_index_out_of_range_gives_zeros(build, expression):
    inputs = {"x": floats(*CACHE)[: 3 if ":" in expression else 1] + 20, "i": np.int32([150, 4, -151, 2**31 - 1, -150])}
    (picked,) = build(f"return {expression}", inputs)[1].run(inputs).values()
    np.testing.assert_array_equal(picked[:, [1, 4]], inputs["x"][:, [4, 0]])
    assert not picked[:, [0, 2, 3]].any()


def test_many_short_rows_of_a_small_table_stay_a_product(check):
    inputs = {"x": floats(16, 8, dtype="int32"), "i": indices(16, 4096)}
    assert "vector_offset" not in source(check("return x[i]", inputs))


def test_but_not_if_the_table_may_hold_an_infinity(check):
    check("return x[i]", {"x": np.triu(np.full((16, 8), -np.inf, np.float32), 1), "i": indices(16, 4096)})


@pytest.mark.parametrize(
    "count", ["(i > 0).sum(-1) - 1", "np.cumsum(i > 0, 1)[:, 5]", "np.maximum((i > 0).sum(1) * 2, 3)"]
)
def test_a_count_of_booleans_is_an_index(check, count):
    check(f"return x[np.arange(3), {count}]", {"x": floats(*CACHE), "i": indices(9, 3, 40)})


def test_a_quotient_is_no_index_and_no_flag_makes_it_one(build):
    with pytest.raises(NpuError, match="not float32; work them out from integers"):
        build("return x[(i > 0).mean(-1)]", {"x": floats(*CACHE), "i": indices(9, 3, 40)})


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_positions_may_have_fewer_bits_than_the_length(check, dtype):
    check("c[at] = n; return c", {"c": floats(300, 8), "n": floats(3, 8), "at": np.array([-100, 5, 127]).astype(dtype)})


def test_keys_and_values_may_share_one_array(check):
    inputs = {"c": floats(4, 2, *CACHE), "k": floats(3, 70), "v": -floats(3, 70), "at": np.int32([9])}
    report = check("c[1, 0, :, at[0]] = k; c[1, 1, :, at[0]] = v; return c", inputs).report
    assert report["updated_in_place"] == ["c"]
    assert report["ddr_write_bytes"] < 3 * inputs["k"].nbytes


@pytest.mark.parametrize(("subscript", "heads"), [("block, at", (20, 16, 3)), ("block, :, at", (20, 3, 16))])
def test_a_paged_cache(check, subscript, heads):
    inputs = {"c": floats(*heads, 70), "n": floats(7, 3, 70), "block": indices(20, 7), "at": indices(16, 7)}
    report = check(f"c[{subscript}] = n; return c", inputs).report
    assert ("updated_in_place" in report) == (":" not in subscript)


@pytest.mark.parametrize("expression", ["x[:, ::-1]", "np.flip(x.T, 0) * 2"])
def test_reversal_takes_linear_time(check, expression):
    short, long = (check(f"return {expression}", {"x": floats(130, n, dtype="bfloat16")}) for n in (1100, 4400))
    assert long.report["macs"] == 0
    assert long.report["candidates"][0]["modelled_s"] < 4 * short.report["candidates"][0]["modelled_s"]


@pytest.mark.parametrize(("target", "dtype"), CHIPS_AND_TYPES)
def test_a_cache_gets_only_its_new_entries(check, target, dtype):
    inputs = {"cache": floats(*CACHE, dtype=dtype), "new": floats(3, 1, 70, dtype=dtype), "at": np.int32([-5])}
    program, new = check("cache[:, at] = new; return cache", inputs, target), inputs["new"].nbytes
    numbers = 3 * 4
    assert traffic(program.report) == traffic(program.simulate(inputs).counters) == (new + numbers + 4, new + numbers)
    assert program.report["compulsory_bytes"] == 2 * new + 4
    assert program.report["updated_in_place"] == ["cache"]
    assert all("cache is updated in place, and returned" in text for text in (source(program), program.summary()))


def updating(dtype="float32"):
    arrays = {"c": floats(*CACHE, dtype=dtype), "n": floats(3, 4, 70, dtype=dtype)}
    return arrays | {"at": np.int32([7, -1, -143, 9]), "own": indices(2, 3, 4), "start": np.array(20, np.int32)}


@pytest.mark.parametrize(("target", "dtype"), CHIPS_AND_TYPES)
@pytest.mark.parametrize(
    "statement",
    [
        "c[:, at] = n",
        "c[:, at] += n",
        "c[:, start : start + 4] = n",
        "c[np.arange(3)[:, None], own] = n",
        "c[:, [3, 90, -147, 5]] = n",
        "c[1, at] = n[0]",
        "c[:, 5] = n[:, 0]",
        "c[2, 5:9] = 2 * n[1]",
        "c[:, 0], c[:, 9] = c[:, 9].copy(), c[:, 0].copy()",
        "for b in range(3): c[b, own[b, 0]] = n[b, 0]",
    ],
)
def test_assignments_write_a_small_part(check, statement, target, dtype):
    """Some positions repeat, and the later entry stays."""
    report = check(f"{statement}\n    return c", inputs := updating(dtype), target).report
    assert report["updated_in_place"] == ["c"]
    assert report["ddr_write_bytes"] < inputs["c"].nbytes / 10


def test_a_loop_over_sequences_is_one_write(check):
    inputs = {"c": floats(6, 2, 40, 8), "n": floats(6, 2, 8), "at": indices(40, 6)}
    program = check("for b in range(6): c[b, :, at[b]] = n[b]\n    return c", inputs)
    assert (program.report["stages"], program.report["updated_in_place"]) == (2, ["c"])


def test_more_positions_than_a_tile_has_partitions(check):
    check("c[at] = n; return c", {"c": floats(400, 20), "n": floats(300, 20), "at": indices(400, 300)})


def test_a_position_out_of_range_is_dropped(build):
    inputs = updating() | {"at": np.int32([150, 3, -151, 2**31 - 1])}
    (cache,) = build("c[:, at] = n; return c", inputs, effort=0)[1].run(inputs).values()
    inputs["c"][:, 3] = inputs["n"][:, 1]
    np.testing.assert_array_equal(cache, inputs["c"])


@pytest.mark.parametrize(
    ("body", "is_in_place"),
    [
        ("old = c.max(1); c[:, at] = n; return old, c, c.min(1)", True),
        ("c[:, at] = c.max(1, keepdims=True) + n; return c", True),
        ("c[:, at] = n; c[:, own[0]] = -n; return c, c", True),
        ("old = c.copy(); c[:, at] = n; return c, c - old", False),
        ("old = c.copy(); c[:, at] = n; return old, c", False),
        ("c[:, at] = n; return c.max(1)", False),
        ("c = c.copy(); c[:, at] = n; return c", False),
        ("c = c.copy(); c[:, 5] = n[:, 0]; return c", False),
    ],
)
def test_an_argument_changes_only_if_the_function_changes_and_returns_it(check, body, is_in_place):
    program = check(body, updating())
    assert ("updated_in_place" in program.report) == ("in place" in source(program)) == is_in_place


def test_both_cores_have_read_the_old_cache_before_either_writes(check):
    inputs = {"c": floats(512, 600), "n": floats(2, 600), "at": np.int32([500, 3])}
    program = check("old = c.max(1); c[at] = n; return old, c, c.min(1)", inputs)
    assert source(program).count("core_barrier(data=c,") >= 2


def test_the_readers_of_one_layer_wait_for_its_write(check):
    report = check("c[1][at] = n[0]; return c[1].max(0), c", inputs := updating()).report
    assert report["ddr_write_bytes"] < inputs["c"][1].nbytes / 10


@pytest.mark.parametrize("target", ["trn2", pytest.param("trn1", marks=pytest.mark.slow)])
@pytest.mark.parametrize("caches", ["in-place", "copied"])
def test_attention_over_the_updated_caches(target, caches):
    model, inputs = scattered_cache(300)
    program = compile(model, target, effort=0, caches=caches)
    actual = program.run(inputs)
    for name, expected in reference(model, inputs).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5)
    is_copied = caches == "copied"
    assert program.report.get("updated_in_place") == (None if is_copied else ["k_cache", "v_cache"])
    assert 0 < program.report["ddr_write_bytes"] - 2 * is_copied * inputs["k_cache"].nbytes < 4000


@pytest.mark.parametrize("starts", [[5], [2, 37]])
def test_tensor_scatter(starts):
    net, batch = Net(opset=24), len(starts)
    operands = net.input("c", (batch, 3, 40, 8)), net.input("n", (batch, 3, 3, 8)), net.input("at", np.array(starts))
    model = net.model(net.op("TensorScatter", *operands))
    program = compile(model, "trn2", effort=0)
    np.testing.assert_array_equal(*program.run(net.sample).values(), *ReferenceEvaluator(model).run(None, net.sample))
    assert (program.report["stages"], program.report["updated_in_place"]) == (2, ["c"])


def test_a_chip_without_the_instructions_compares_positions(check, tmp_path):
    names = (name for name in load_target("trn2").instructions if name not in ("dma_gather", "dma_scatter"))
    (chip := tmp_path / "chip.toml").write_text(f'base = "trn2"\ninstructions = {list(names)}\n')
    program = check("c[:, at] = n; return c, c[:, own]", updating(), chip)
    assert "vector_offset" not in source(program)
    assert "updated_in_place" not in program.report


@pytest.mark.parametrize("target", ["m1", "sm8650"])
def test_other_chips_take_the_same_assignments(check, target):
    inputs = {"c": floats(3, 20, 8), "n": floats(3, 4, 8), "own": indices(2, 3, 4)}
    check("c[np.arange(3)[:, None], own] = n * 2; return c", inputs, target)


def test_the_ir_runs_and_reads_back_at_each_level(build, tmp_path):
    kernel, program = build("c[:, at] = n; return c, c[:, own]", inputs := updating(), effort=0)
    program.save(tmp_path / "out")
    early = Program(kernel.trace({name: x.shape for name, x in inputs.items()}))
    run_pipeline(early.module, parse_pipeline("build-nugraph"))
    for each in (early, load(tmp_path / "out")):
        for actual, expected in zip(each.run(inputs).values(), kernel.reference(inputs), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_the_timing_script_picks_different_rows_of_the_table(build, tmp_path):
    inputs = {"x": floats(50, 300), "i": indices(50, 200)}
    build("return x[i], x[[9, 1, 7, 3, 30, 5, 44, 20, 0]]", inputs)[1].save(tmp_path / "out")
    _, drawn, known = runpy.run_path(str(tmp_path / "out" / "time_on_device.py"))["arguments"]().values()
    assert set(drawn) == set(range(50))
    assert known.tolist() == [9, 1, 7, 3, 30, 5, 44, 20, 0]


def test_caches_cannot_grow():
    with pytest.raises(NpuError, match="in-place"):
        compile(scattered_cache(16)[0], "trn2", caches="growing")
