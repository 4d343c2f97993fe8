"""Masks, heads and spellings of attention: what is computed, what is skipped and what goes to HBM."""

import pytest

from npu.compiler import compile
from npu.compiler.emit.nki import nki_files
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.report.trainium import stage_macs
from npu.dialects.ir import entry
from npu.dialects.nki.kernel import kernel_op
from npu.dialects.nki.program import weighted_issues
from support.kernels import agreement, case, case_shapes

slow = pytest.mark.slow
SOURCE = """import numpy as np


def f(q, k, v):
    i, j = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    s = q @ np.swapaxes(k, -1, -2) / 4
    s = {}
    weights = np.exp(s - s.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v
"""
SKIPPING = [
    "np.where(j <= i, s, -np.inf)",
    pytest.param("np.where(j > i, np.finfo(np.float32).min, s)", marks=slow),
    pytest.param("s + np.triu(np.full(s.shape[-2:], -np.inf, np.float32), 1)", marks=slow),
    pytest.param("s - 1e9 * (1 - np.tri(*s.shape[-2:], 70, dtype=np.float32))", marks=slow),
    "s + np.where(abs(i - j) < 100, 0, -1e9).astype(np.float32)",
    pytest.param("np.where((j <= i) & (i - j < 300), s, -1e30) * 2", marks=slow),
    pytest.param("np.where(j >= i, s, -np.inf)", marks=slow),
    pytest.param("np.where(j < 200, s, -np.inf)", marks=slow),
]
WHOLE = [
    "np.where(j <= i, s, -3)",
    pytest.param("np.where(j < i, s, -1e9)", marks=slow),
    pytest.param("np.where((j <= i) | (j < 40), s, -np.inf)", marks=slow),
    pytest.param("s + np.where((j <= i) & ((i - j < 99) | (j < 4)), 0, -1e4).astype(np.float32)", marks=slow),
    pytest.param("np.tril(s)", marks=slow),
]


def masked(folder, expression, target="trn2", tokens=900, batch=()):
    (path := folder / "f.py").write_text(SOURCE.format(expression))
    kernel = NumpyKernel(str(path), "f")
    program = compile(kernel, target, shapes=dict.fromkeys("qkv", (*batch, tokens, 16)), effort=0)
    assert agreement(program, kernel) >= 80
    assert "weights.npz" not in nki_files(program.module)
    return program


def multiplied_share(program):
    """Of the multiplications that the function spells out."""
    return sum(map(stage_macs, kernel_op(entry(program.module)).kernel.stages)) / program.report["macs"]


@pytest.mark.parametrize("expression", SKIPPING)
def test_what_a_mask_hides_is_skipped(expression, tmp_path):
    assert multiplied_share(masked(tmp_path, expression)) < 0.8


@pytest.mark.parametrize("expression", WHOLE)
def test_a_mask_whose_hidden_part_may_count_is_generated_but_not_skipped(expression, tmp_path):
    assert multiplied_share(masked(tmp_path, expression, tokens=300)) >= 1


@slow
@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize(("tokens", "batch"), [(2500, ()), (1024, (3,)), (1300, (2, 2))])
@pytest.mark.parametrize("width", [260, 700, 9999])
def test_bands_of_any_size(target, tokens, batch, width, tmp_path):
    masked(tmp_path, f"np.where((j <= i) & (i - j < {width}), s, -np.inf)", target, tokens, batch)


@pytest.mark.parametrize("queries", [1, pytest.param(5, marks=slow), pytest.param(256, marks=slow)])
def test_the_spellings_of_grouped_attention_are_alike(queries):
    shapes, times = case_shapes(512, 64, heads=8, groups=2, queries=queries), []
    for name in ("gqa_repeated", "gqa_grouped", "gqa_tokens_first"):
        program = compile(case(name, "bfloat16"), "trn2", shapes=shapes[name])
        assert agreement(program, case(name, "bfloat16")) >= 35
        results = 8 * queries * 64 * 2
        assert program.report["ddr_write_bytes"] <= (3 if queries == 5 else 1) * results
        times.append(program.report["latency_s"]["expected"])
    assert max(times) / min(times) < (1.15 if queries != 5 else 2)


def test_tiles_are_named_after_the_users_variables(tmp_path):
    source = nki_files(masked(tmp_path, "s", tokens=40).module)["kernel.py"]
    assert "dst=weights_tile" in source


@slow
def test_attention_at_4096_tokens_is_near_its_bound_and_masks_shorten_it():
    shapes = case_shapes(4096, 128)
    reports = [compile(case(x, "bfloat16"), "trn2", shapes=shapes[x]).report for x in ("attention", "causal", "window")]
    whole, causal, window = (report["latency_s"]["expected"] for report in reports)
    assert whole <= 1.4 * reports[0]["lower_bound_s"]
    assert causal <= 0.6 * whole
    assert window <= 0.25 * whole


DOCUMENTS = [
    "np.where(i // {0} == j // {0}, s, -np.inf)",
    pytest.param("s + np.where((i // {0} == j // {0}) & (j <= i), 0, -1e9).astype(np.float32)", marks=slow),
]


@pytest.mark.parametrize(
    ("target", "length", "tokens", "batch"),
    [
        ("trn2", 256, 768, ()),
        pytest.param("trn1", 128, 512, (3,), marks=slow),
        pytest.param("trn2", 128, 640, (2, 2), marks=slow),
        pytest.param("trn2", 640, 1920, (), marks=slow),
        pytest.param("trn1", 384, 1536, (2,), marks=slow),
    ],
)
@pytest.mark.parametrize("expression", DOCUMENTS)
def test_only_the_diagonal_of_a_block_diagonal_mask_is_computed(expression, target, length, tokens, batch, tmp_path):
    program = masked(tmp_path, expression.format(length), target, tokens, batch)
    assert multiplied_share(program) < 1.6 * length / tokens


@slow
@pytest.mark.parametrize("visible", ["abs(i // 128 - j // 128) <= 1", "j // 128 <= i // 128", "i // 256 != j // 256"])
def test_other_masks_of_whole_blocks_are_generated(visible, tmp_path):
    masked(tmp_path, f"np.where({visible}, s, -np.inf)", tokens=768)


@pytest.mark.parametrize("rows", [1, *(pytest.param(x, marks=slow) for x in (2, 3, 7, 40, 64))])
@pytest.mark.parametrize(("target", "keys"), [("trn2", 1100), pytest.param("trn1", 2048, marks=slow)])
def test_the_weights_of_a_few_queries_are_transposed_together(rows, target, keys):
    kernel = case("attention", "bfloat16")
    program = compile(kernel, target, shapes={"q": (rows, 64), **dict.fromkeys("kv", (keys, 64))})
    assert agreement(program, kernel) >= 35


@slow
@pytest.mark.parametrize("sizes", [{"heads": 8, "groups": 2}, {"heads": 32, "groups": 8, "queries": 1}])
def test_the_spellings_of_grouped_attention_are_alike_at_4096_tokens(sizes):
    shapes = {name: each for name, each in case_shapes(4096, 128, **sizes).items() if name.startswith("gqa")}
    reports = [compile(case(name, "bfloat16"), "trn2", shapes=each).report for name, each in shapes.items()]
    times = [report["latency_s"]["expected"] for report in reports]
    assert max(times) <= 1.15 * min(times)
    assert max(times) <= 1.45 * reports[0]["lower_bound_s"]


def test_heads_with_keys_of_their_own_share_each_elementwise_instruction():
    kernel = case("attention", "bfloat16")
    few, many = (
        compile(kernel, "trn1", shapes={"q": (heads, 1, 64), **dict.fromkeys("kv", (heads, 512, 64))}, effort=0)
        for heads in (4, 16)
    )
    assert agreement(many, kernel) >= 35
    assert issued(few, "exp") == issued(many, "exp") == 1


def issued(program, op):
    (stage,) = kernel_op(entry(program.module)).kernel.stages
    return sum(times for issue, _, times in weighted_issues(stage) if getattr(issue.instruction, "op", None) == op)


@pytest.mark.parametrize("name", ["gqa_repeated", "gqa_tokens_first"])
def test_a_tokens_values_are_loaded_in_runs_of_several_rows(name):
    kernel = case(name, "bfloat16")
    program = compile(kernel, "trn2", shapes=case_shapes(2048, 64, heads=16, groups=8, queries=1)[name])
    assert agreement(program, kernel) >= 35
    (stage,) = kernel_op(entry(program.module)).kernel.stages
    loads = (
        view.extent(values) for x, values, _ in weighted_issues(stage) for view in x.reads if view.buffer.name == "v"
    )
    assert {tile.run for tile in loads} == {4 * 64}
