"""Concatenations and slices around elementwise work and products, which must not send it through HBM."""

from functools import partial
from itertools import count
from math import prod
from random import Random

import numpy as np
import pytest

from npu.compiler import compile
from npu.compiler.frontends.numpy import NumpyKernel
from npu.dialects import nn
from npu.dialects.ir import entry
from npu.dialects.target import load_target
from npu.passes.graph.rewrite import rewrite
from npu.passes.superopt import pieces
from npu.passes.superopt.indexing import expand_indexing
from support.kernels import agreement, case, written

slow = pytest.mark.slow
CHIPS = [("trn2", "bfloat16"), pytest.param("trn1", "float32", marks=slow)]
SOURCE = """import numpy as np


def halves_joined_last(x, c, s):
    (a, b), (c0, c1), (s0, s1) = (np.split(y, 2, -1) for y in (x, c, s))
    return np.concatenate([a * c0 - b * s0, b * c1 + a * s1], -1)


def halves(x, c, s):
    a, b = np.split(x, 2, -1)
    return x * c + np.concatenate([-b, a], -1) * s


def halves_in_fp32(x, c, s):
    return halves(x.astype(np.float32), c, s).astype(x.dtype)


def stacked(x, c, s):
    return x * c + np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape) * s


def stacked_in_fp32(x, c, s):
    return stacked(x.astype(np.float32), c, s).astype(x.dtype)


def assigned(x, c, s):
    y = np.empty_like(x)
    y[..., ::2], y[..., 1::2] = -x[..., 1::2], x[..., ::2]
    return x * c + y * s


def pairs(x, c, s):
    p, c, s = (y.reshape(*y.shape[:-1], -1, 2) for y in (x, c, s))
    return (p * c + np.stack([-p[..., 1], p[..., 0]], -1) * s).reshape(x.shape)


def repeated_tables(x, c, s):
    return stacked(x, np.repeat(c, 2, -1), np.repeat(s, 2, -1))


def joined_tables(x, c, s):
    return halves(x, np.concatenate([c, c], -1), np.concatenate([s, s], -1))


def normalized(x, c, s):
    return halves(x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6), c, s)


def heads_of_a_row(x, c, s):
    return halves(np.tanh(x).reshape(len(x), -1, c.shape[-1]), c, s)


def projected(x, w, c, s):
    return stacked(x @ w, c, s)


def gated(x, w, b):
    gate, up = np.split(x @ w + b, 2, -1)
    return gate / (1 + np.exp(-gate)) * up


def modulated(x, c, w):
    scale, shift = np.split(c @ w, 2, -1)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * (1 + scale) + shift


def with_a_sink(s, v):
    s = np.concatenate([s, np.zeros_like(s[:, :1])], -1)
    e = np.exp(s - s.max(-1, keepdims=True))
    return (e / e.sum(-1, keepdims=True))[:, :-1] @ v


def shifted_sums(x, w):
    y = x * w[:, :1]
    for i in range(1, 4):
        y[:, i:] += x[:, :-i] * w[:, i : i + 1]
    return y


def with_history(x, past, w):
    both = np.concatenate([past, x], 1)
    return sum(both[:, i : i + x.shape[1]] * w[:, i : i + 1] for i in range(4))
"""


@pytest.fixture
def kernel_named(tmp_path):
    (path := tmp_path / "kernels.py").write_text(SOURCE)
    return lambda name, dtype="bfloat16": NumpyKernel(str(path), name, dtype)


def checked(kernel, target, **shapes):
    program = compile(kernel, target, shapes=shapes, effort=0)
    assert agreement(program, kernel) >= (80 if kernel.dtype == "float32" else 35)
    return program.report


def bytes_of(dtype, *shapes):
    return sum(map(prod, shapes)) * (4 if dtype == "float32" else 2)


@pytest.mark.parametrize(("target", "dtype"), CHIPS)
@pytest.mark.parametrize(
    ("x", "table"),
    [((2, 3, 150, 24), (150, 24)), ((2, 150, 3, 24), (150, 1, 24)), pytest.param((1, 9, 1, 24), (1, 24), marks=slow)],
    ids=["heads first", "tokens first", "one token"],
)
@pytest.mark.parametrize(
    "name", ["halves", "halves_in_fp32", "stacked", "stacked_in_fp32", "assigned", "pairs", "normalized"]
)
def test_rope_writes_only_its_result(name, x, table, target, dtype, kernel_named):
    report = checked(kernel_named(name, dtype), target, x=x, c=table, s=table)
    assert (report["stages"], report["ddr_write_bytes"]) == (1, bytes_of(dtype, x))


@pytest.mark.parametrize("name", ["repeated_tables", "joined_tables"])
def test_tables_of_half_the_depth_are_read_as_they_are(name, kernel_named):
    report = checked(kernel_named(name), "trn2", x=(330, 48), c=(330, 24), s=(330, 24))
    assert (report["ddr_read_bytes"], report["ddr_write_bytes"]) == (2 * 330 * 96, 2 * 330 * 48)


@pytest.mark.parametrize("name", ["halves", "stacked", "assigned", "pairs"])
@pytest.mark.parametrize("tokens", [1024, 1000])
def test_rope_is_as_fast_however_it_is_spelt(name, tokens, kernel_named):
    shapes = dict.fromkeys("xcs", (tokens, 128))
    ours, best = (compile(kernel_named(x), "trn2", shapes=shapes).report for x in (name, "halves_joined_last"))
    assert ours["latency_s"]["expected"] <= 1.05 * best["latency_s"]["expected"]


def test_slices_reach_past_a_reshape_that_vanishes(kernel_named):
    report = checked(kernel_named("heads_of_a_row"), "trn2", x=(150, 72), c=(150, 1, 24), s=(150, 1, 24))
    assert (report["stages"], report["ddr_write_bytes"]) == (1, 2 * 150 * 72)


@pytest.mark.parametrize(("target", "dtype"), CHIPS)
def test_the_halves_of_a_product_are_two_products(target, dtype, kernel_named):
    report = checked(kernel_named("gated", dtype), target, x=(200, 330), w=(330, 300), b=(300,))
    assert (report["stages"], report["ddr_write_bytes"]) == (1, bytes_of(dtype, (200, 150)))


def test_a_product_stays_whole_where_its_weights_would_be_read_one_by_one(kernel_named):
    report = checked(kernel_named("projected"), "trn2", x=(200, 330), w=(330, 96), c=(200, 96), s=(200, 96))
    assert (report["stages"], report["ddr_write_bytes"]) == (2, 2 * 2 * 200 * 96)


@pytest.mark.parametrize(("target", "dtype"), CHIPS)
@pytest.mark.parametrize("name", ["short_convolution", "shifted_sums", "with_history"])
def test_a_short_convolution_moves_each_tensor_once(name, target, dtype, kernel_named):
    shapes = {"x": (200, 330), **({"past": (200, 3)} if name == "with_history" else {}), "w": (200, 4)}
    kernel = case(name, dtype) if name == "short_convolution" else kernel_named(name, dtype)
    report = checked(kernel, target, **shapes)
    assert (report["stages"], report["ddr_write_bytes"]) == (1, bytes_of(dtype, shapes["x"]))
    assert report["ddr_read_bytes"] == bytes_of(dtype, *shapes.values())


@pytest.mark.parametrize(("target", "dtype"), CHIPS)
@pytest.mark.parametrize(
    "expression",
    [
        "x + 2 * np.roll(y, 3, 1)",
        "np.roll(x, 1, 1) + np.roll(x, -1, 1) - 2 * x",
        "x - np.pad(y, ((1, 0), (0, 0)))[:-1]",
        "np.concatenate([np.concatenate([x[:50, :9] + 1, y[:50, 9:]], 1), x[50:] * y[50:]])",
    ],
)
def test_shifts_write_only_their_result(expression, target, dtype, tmp_path):
    report = checked(written(tmp_path, "xy", expression, dtype), target, x=(200, 330), y=(200, 330))
    assert report["ddr_write_bytes"] == bytes_of(dtype, (200, 330))


def test_a_concatenation_is_not_sunk_into_something_larger(tmp_path):
    kernel = written(tmp_path, "aby", "(np.concatenate([a, b], -1)[:, None] * y).sum(-1)")
    report = checked(kernel, "trn1", a=(200, 90), b=(200, 60), y=(30, 150))
    assert report["ddr_write_bytes"] == 4 * 200 * (150 + 30)


def test_pieces_are_not_joined_for_one_reader_while_others_go_on(kernel_named):
    report = checked(kernel_named("with_a_sink", "float32"), "trn2", s=(1000, 1000), v=(1000, 24))
    assert report["ddr_write_bytes"] == 4 * 1000 * (2 * 1001 + 24)


def test_only_the_rows_that_modulate_a_norm_go_through_hbm(kernel_named):
    report = checked(kernel_named("modulated"), "trn2", x=(1000, 330), c=(1, 90), w=(90, 660))
    assert (report["stages"], report["ddr_write_bytes"]) == (2, 2 * 1000 * 330 + 4 * 660)


def random_expression(random, shape, depth):
    """Of slices of `x`, which is 40 along each axis."""

    def inner(*sizes):
        return random_expression(random, sizes or shape, depth - 1)

    def resized(size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    axis = random.randrange(3)
    size, before = shape[axis], ":, " * axis
    kinds = ["unary", "binary", "binary", "broadcast", "transpose", "product"] + ["slice", "shared"] * (size < 14)
    kinds += ["concat", "concat", "pad", "roll"] * (size > 1) + ["stack", "stack", "repeat"] * (size % 2 == 0)
    cut, step = random.randrange(1, max(size, 2)), random.choice([1, 1, 2])
    match random.choice(kinds) if depth else "leaf":
        case "unary":
            return f"np.tanh({inner()})"
        case "binary":
            return f"({inner()} {random.choice('+-*')} {inner()})"
        case "broadcast":
            return f"({inner()} * {inner(*resized(1))})"
        case "transpose":
            return f"{inner(shape[1], shape[2], shape[0])}.transpose(2, 0, 1)"
        case "product":
            return f"({inner(*shape[:2], 3)} @ {inner(shape[0], 3, shape[2])})"
        case "slice":
            return f"{inner(*resized(cut + size * step))}[{before}{cut}::{step}]"
        case "shared":
            a, b, more = random.choice([("::2", "1::2", size), (f":{size}", f"{size}:", size), (":-1", "1:", 1)])
            return f"(lambda y: y[{before}{a}] * y[{before}{b}])({inner(*resized(size + more))})"
        case "concat":
            return f"np.concatenate([{inner(*resized(cut))}, {inner(*resized(size - cut))}], {axis})"
        case "pad":
            return f"np.pad({inner(*resized(size - 1))}, {[(int(i == axis), 0) for i in range(3)]}, constant_values=2)"
        case "roll":
            return f"np.roll({inner()}, {cut}, {axis})"
        case "stack":
            return f"np.stack([{inner(*resized(size // 2))}, {inner(*resized(size // 2))}], {axis + 1}).reshape{shape}"
        case "repeat":
            return f"np.repeat({inner(*resized(size // 2))}, 2, {axis})"
    starts = [random.randrange(41 - n) for n in shape]
    return f"x[{', '.join(f'{start}:{start + n}' for start, n in zip(starts, shape, strict=True))}]"


def work(block):
    ops = [op for op in block.ops if isinstance(nn.operator_of(op), nn.Elementwise | nn.MatMul)]
    return sum(op.spec.size for op in ops)


def test_any_split_keeps_the_values_and_computes_nothing_twice(tmp_path, monkeypatch):
    """Each option looks faster than the last, so that every region is split as far as it can be."""
    chip, times = load_target("trn2"), count(0, -1e6)
    monkeypatch.setattr(pieces, "rough_ns", lambda *_: next(times))
    x, changed = np.random.default_rng(0).standard_normal((40, 40, 40), np.float32), 0
    for seed in range(300):
        (folder := tmp_path / str(seed)).mkdir()
        kernel = written(folder, "x", expression := random_expression(Random(seed), (2, 6, 8), 4))
        block = entry(module := kernel.trace({"x": x.shape})).body.block
        rewrite(block, partial(expand_indexing, chip))
        before, ops = work(block), list(block.ops)
        pieces.split_into_pieces(chip, block)
        module.verify()
        np.testing.assert_allclose(*nn.run_block(block, [x]), *kernel.reference({"x": x}), 1e-4, 1e-4, True, expression)
        assert work(block) <= before, expression
        changed += list(block.ops) != ops
    assert changed > 250
