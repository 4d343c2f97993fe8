"""`detect-patterns` on graphs spelt as exporters spell them, compiled, run, and held to onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

from npu.compiler import compile
from npu.compiler.report.figures import total_traffic
from support.onnx_graphs import Net, reference, snr_db

NONE = {"attention": 0, "kv_cache": 0, "moe": 0, "rope": 0}
HEADS, GROUPS, DEPTH = 6, 2, 32
EXPERTS, WIDTH, HIDDEN = 8, 128, 256
EXPERT_BYTES = 2 * WIDTH * HIDDEN * 2


def checked(net, *outputs, vtcm="1MiB", **found):
    model = net.model(*outputs)
    program = compile(model, "sm8650", vtcm=vtcm)
    actual = program.run(net.sample)
    for name, expected in reference(model, net.sample).items():
        assert snr_db(actual[name], expected) > 50, name
    assert program.report["patterns"] == NONE | found
    return program


def op_names(program):
    return {op.name for op in program.module.walk()}


def factor_sizes(program):
    return {op.operand_specs[1].size for op in program.module.walk() if op.name == "nn.matmul"}


def repeated(net, x, length, groups=GROUPS):
    expanded = net.op("Expand", net.op("Unsqueeze", x, [2]), [1, groups, HEADS // groups, length, DEPTH])
    return net.op("Reshape", expanded, [1, HEADS, length, DEPTH])


def scored(net, queries, keys, mask=None):
    scores = net.op("MatMul", queries, net.op("Transpose", net.op("Mul", keys, 0.2), perm=[0, 1, 3, 2]))
    return scores if mask is None else net.op("Add", scores, mask)


def attend(net, queries, keys, values, mask=None, axis=-1):
    return net.op("MatMul", net.op("Softmax", scored(net, queries, keys, mask), axis=axis), values)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("mask", [None, (48,), (1, 1, 1, 48), (HEADS, 1, 48), (None, 48), (1, HEADS, None, 48)])
def test_grouped_queries_share_their_keys(queries, mask):
    net, mask = Net(), mask and tuple(size or queries for size in mask)
    keys, values = (repeated(net, net.input(name, (1, GROUPS, 48, DEPTH)), 48) for name in "kv")
    y = attend(net, net.input("q", (1, HEADS, queries, DEPTH)), keys, values, mask and net.input("mask", mask))
    assert factor_sizes(checked(net, y, attention=1)) == {GROUPS * 48 * DEPTH}


@pytest.mark.parametrize("queries", [1, 3, 40])
def test_a_single_head_of_keys_is_not_copied(queries):
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, 1, 48, DEPTH)), 48, groups=1) for name in "kv")
    y = attend(net, net.input("q", (1, HEADS, queries, DEPTH)), keys, values, net.input("mask", (queries, 48)))
    assert factor_sizes(checked(net, y, attention=1)) == {48 * DEPTH}


def test_a_long_cache_with_a_single_head_is_read_once():
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, 1, 4096, DEPTH)), 4096, groups=1) for name in "kv")
    report = checked(net, attend(net, net.input("q", (1, HEADS, 1, DEPTH)), keys, values), attention=1).report
    assert total_traffic(report) == report["compulsory_bytes"]


@pytest.mark.parametrize("queries", [1, 5])
def test_one_head_of_queries_may_meet_repeated_keys(queries):
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, GROUPS, 48, DEPTH)), 48) for name in "kv")
    checked(net, attend(net, net.input("q", (1, 1, queries, DEPTH)), keys, values), attention=1)


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("dropped", [0, 48])
def test_attention_may_have_sinks(queries, dropped):
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, GROUPS, 48, DEPTH)), 48) for name in "kv")
    parts = [scored(net, net.input("q", (1, HEADS, queries, DEPTH)), keys)]
    parts.insert(dropped, net.random(1, HEADS, queries, 1))
    scores = net.op("Concat", *parts, axis=-1)
    weights = net.op("Softmax", net.op("Sub", scores, net.op("ReduceMax", scores, [-1])))
    y = net.op("MatMul", columns(net, weights, int(not dropped), 48 + int(not dropped)), values)
    program = checked(net, y, attention=1)
    assert factor_sizes(program) == {GROUPS * 48 * DEPTH}
    assert "nn.sub" not in op_names(program)


def test_a_shift_along_another_axis_stays():
    net = Net()
    x = net.input("x", (8, 16))
    assert "nn.sub" in op_names(checked(net, net.op("Softmax", net.op("Sub", x, net.op("ReduceMax", x, [0])))))


def guarded_attention(net, length, hidden, by_mask=False, replacement=0.0):
    """As `scaled_dot_product_attention` is exported. A mask of -inf hides every key from the first query."""
    seen = net.random(8, length) > 0
    seen[0] &= hidden != -np.inf
    mask = net.op("Where", net.input("seen", seen), 0.0, float(hidden))
    keys, values = (repeated(net, net.input(name, (1, GROUPS, length, DEPTH)), length) for name in "kv")
    weights = net.op("Softmax", scored(net, net.input("q", (1, HEADS, 8, DEPTH)), keys, mask))
    empty = net.op("Equal", net.op("ReduceMax", mask, [-1]), -np.inf) if by_mask else net.op("IsNaN", weights)
    return net.op("MatMul", net.op("Where", empty, replacement, weights), values)


@pytest.mark.parametrize(("hidden", "by_mask"), [(-np.inf, False), (-np.inf, True), (np.finfo(np.float32).min, False)])
def test_a_guard_for_empty_rows_does_not_keep_attention_from_going_online(hidden, by_mask):
    net = Net()
    program = checked(net, guarded_attention(net, 2048, hidden, by_mask), vtcm="256KiB", attention=1)
    assert "nn.online_softmax" in op_names(program)


def test_a_guard_that_gives_other_weights_than_zero_stays():
    net = Net()
    checked(net, guarded_attention(net, 48, -np.inf, replacement=0.5), attention=1)


def test_the_neural_engine_too_gives_zeros_for_an_empty_row():
    net = Net()
    model = net.model(y := guarded_attention(net, 48, -np.inf))
    actual = compile(model, "m1").run(net.sample)[y]
    assert not actual[:, :, 0].any()
    assert snr_db(actual, reference(model, net.sample)[y]) > 40


def test_the_scores_of_a_long_prompt_never_leave_the_chip():
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, GROUPS, 4096, DEPTH)), 4096) for name in "kv")
    y = attend(net, net.input("q", (1, HEADS, 4096, DEPTH)), keys, values)
    assert compile(net.model(y), "sm8650", vtcm="2MiB").report["fits"]


def test_grouped_attention_over_long_keys_goes_online():
    net = Net()
    keys, values = (repeated(net, net.input(name, (1, GROUPS, 2048, DEPTH)), 2048) for name in "kv")
    y = attend(net, net.input("q", (1, HEADS, 8, DEPTH)), keys, values)
    assert "nn.online_softmax" in op_names(checked(net, y, vtcm="256KiB", attention=1))


def test_keys_tiled_in_another_order_are_not_grouped():
    net = Net()
    keys, values = (net.op("Tile", net.input(name, (1, GROUPS, 48, DEPTH)), [1, 3, 1, 1]) for name in "kv")
    checked(net, attend(net, net.input("q", (1, HEADS, 4, DEPTH)), keys, values), attention=1)


def test_a_softmax_over_queries_is_not_attention():
    net = Net()
    checked(net, attend(net, *(net.input(name, (1, 2, 8, DEPTH)) for name in "qkv"), axis=-2))


def test_a_softmax_between_linear_layers_is_not_attention():
    net = Net()
    weights = net.op("Softmax", net.op("MatMul", net.input("x", (8, 16)), net.random(16, 16)))
    checked(net, net.op("MatMul", weights, net.random(16, 16)))


def decoder(net, length, order=1):
    def cache(name):
        past, new = net.input(f"past_{name}", (1, GROUPS, length, DEPTH)), net.input(name, (1, GROUPS, 1, DEPTH))
        return net.op("Concat", *[past, net.op("Neg", new)][::order], axis=2)

    caches = cache("k"), cache("v")
    return attend(net, net.input("q", (1, HEADS, 1, DEPTH)), *(repeated(net, x, length + 1) for x in caches)), *caches


@pytest.mark.parametrize("vtcm", ["128KiB", "2MiB"])
def test_a_cache_writes_only_what_is_appended(vtcm):
    net = Net()
    report = checked(net, *decoder(net, 700), vtcm=vtcm, attention=1, kv_cache=2).report
    written = (HEADS + 2 * GROUPS) * DEPTH * 4
    assert report["ddr_write_bytes"] - report["spill_bytes"] == written
    assert report["compulsory_bytes"] == written + sum(x.nbytes for x in net.sample.values())


def test_prepending_is_not_a_cache():
    net = Net()
    checked(net, *decoder(net, 7, order=-1), attention=1)


def test_a_concatenation_that_is_not_attended_is_not_a_cache():
    net = Net()
    checked(net, net.op("Concat", net.input("past", (2, 7, 4)), net.input("new", (2, 1, 4)), axis=1))


def columns(net, x, start, stop, step=1):
    return net.op("Slice", x, [start], [stop], [-1], [step])


def turn_halves(net, x):
    return net.op("Concat", net.op("Neg", columns(net, x, 16, 32)), columns(net, x, 0, 16), axis=-1)


def turn_neighbours(net, x):
    pair = net.op("Neg", columns(net, x, 1, 32, 2)), columns(net, x, 0, 32, 2)
    return net.op("Reshape", net.op("Concat", *(net.op("Unsqueeze", y, [-1]) for y in pair), axis=-1), [3, 5, 32])


def swap_halves(net, x):
    return net.op("Concat", columns(net, x, 16, 32), columns(net, x, 0, 16), axis=-1)


def turn_unevenly(net, x):
    return net.op("Concat", net.op("Neg", columns(net, x, 8, 32)), columns(net, x, 0, 8), axis=-1)


def turn_another(net, x):
    return turn_halves(net, net.op("Relu", x))


@pytest.mark.parametrize("width", [32, 48])
@pytest.mark.parametrize(
    ("turn", "count"), [(turn_halves, 1), (turn_neighbours, 1), (swap_halves, 0), (turn_unevenly, 0), (turn_another, 0)]
)
def test_only_a_rotation_becomes_rope(turn, count, width):
    net = Net()
    x = columns(net, net.input("x", (3, 5, width)), 0, 32)
    y = net.op("Add", net.op("Mul", turn(net, x), net.input("sin", (5, 32))), net.op("Mul", x, net.random(5, 32)))
    assert ("nn.rope" in op_names(checked(net, y, rope=count))) == bool(count)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotated", [16, 32])
def test_the_standard_operator_becomes_rope(interleaved, rotated):
    net = Net(opset=23)
    operands = net.input("x", (1, 3, 5, 32)), net.input("cos", (1, 5, rotated // 2)), net.random(1, 5, rotated // 2)
    checked(net, net.op("RotaryEmbedding", *operands, interleaved=interleaved, rotary_embedding_dim=rotated), rope=1)


class Mixture(Net):
    def __init__(self, tokens):
        super().__init__()
        self.tokens, self.x = tokens, self.input("x", (tokens, WIDTH))
        self.logits = self.op("MatMul", self.x, self.random(WIDTH, EXPERTS, scale=0.1))
        self.top, self.chosen = self.op("TopK", self.logits, [2], outputs=2)
        self.up, self.down = (
            self.random(EXPERTS, WIDTH, HIDDEN, scale=0.1),
            self.random(EXPERTS, HIDDEN, WIDTH, scale=0.1),
        )

    def expert(self, e, activation="Relu"):
        hidden = self.op("Gemm", self.x, self.up[e], self.random(HIDDEN))
        return self.op("MatMul", self.op(activation, hidden), self.down[e])

    def scattered(self, updates, rest):
        return self.op(
            "ScatterElements", np.full((self.tokens, EXPERTS), rest, np.float32), self.chosen, updates, axis=1
        )

    def summed(self, gates, results):
        return self.op("Sum", *(self.op("Mul", columns(self, gates, e, e + 1), y) for e, y in enumerate(results)))

    def stacked(self):
        return self.op("Concat", *(self.op("Unsqueeze", self.expert(e), [1]) for e in range(EXPERTS)), axis=1)

    def by_scatter(self):
        return self.summed(self.scattered(self.op("Softmax", self.top), 0), map(self.expert, range(EXPERTS)))

    def by_comparison(self):
        masks = [self.op("Cast", self.op("Equal", self.chosen, e), to=TensorProto.FLOAT) for e in range(EXPERTS)]
        gates = [self.op("ReduceSum", self.op("Mul", mask, self.top), [1]) for mask in masks]
        return self.op("Sum", self.x, *(self.op("Mul", gate, self.expert(e)) for e, gate in enumerate(gates)))

    def by_any(self):
        hits = (self.op("Cast", self.op("Equal", self.chosen, e), to=TensorProto.INT64) for e in range(EXPERTS))
        masks = [self.op("Greater", self.op("ReduceSum", each, [1]), 0) for each in hits]
        return self.op("Sum", *(self.op("Where", mask, self.expert(e), 0.0) for e, mask in enumerate(masks)))

    def by_weighting_first(self):
        ranks = [(columns(self, self.chosen, j, j + 1), columns(self, self.top, j, j + 1)) for j in range(2)]
        terms = [
            self.op("Where", self.op("Equal", chosen, e), self.op("Mul", y, weight), 0.0)
            for e, y in enumerate(map(self.expert, range(EXPERTS)))
            for chosen, weight in ranks
        ]
        return self.op("Sum", *terms)

    def by_one_hot(self):
        hot = self.op("OneHot", self.chosen, EXPERTS, [0.0, 1.0])
        gates = self.op("ReduceSum", self.op("Mul", hot, self.op("Unsqueeze", self.top, [2])), [1])
        return self.op("MatMul", gates, self.stacked())

    def by_einsum(self):
        gates = self.op("Softmax", self.scattered(self.top, -np.inf))
        hidden = self.op("Relu", self.op("Einsum", self.x, self.up, equation="td,edh->teh"))
        return self.op(
            "Einsum", gates, self.op("Einsum", hidden, self.down, equation="teh,ehd->ted"), equation="te,ted->td"
        )

    def by_gathered_weights(self):
        hidden = self.op("MatMul", self.op("Unsqueeze", self.x, [1, 2]), self.op("Gather", self.up, self.chosen))
        return self.op("MatMul", self.op("Relu", hidden), self.op("Gather", self.down, self.chosen))

    def by_gathered_results(self):
        indices = self.op("Expand", self.op("Unsqueeze", self.chosen, [2]), [self.tokens, 2, WIDTH])
        return self.op("GatherElements", self.stacked(), indices, axis=1)

    def with_leaky_gates(self):
        return self.summed(self.scattered(self.top, 0.01), map(self.expert, range(EXPERTS)))

    def with_gates_that_zero_passes(self):
        gates = self.op("Greater", self.scattered(self.top, 0), -0.5)
        return self.summed(self.op("Cast", gates, to=TensorProto.FLOAT), map(self.expert, range(EXPERTS)))

    def with_soft_gates(self):
        return self.summed(self.op("Softmax", self.scattered(self.top, 0)), map(self.expert, range(EXPERTS)))

    def with_a_softmax_over_tokens(self):
        gates = self.op("Softmax", self.scattered(self.top, -1e9), axis=0)
        return self.summed(gates, map(self.expert, range(EXPERTS)))

    def with_a_softmax_for_each_pair(self):
        pairs = self.op("Reshape", self.scattered(self.top, -1e9), [self.tokens, -1, 2])
        gates = self.op("Reshape", self.op("Softmax", pairs), [self.tokens, EXPERTS])
        return self.summed(gates, map(self.expert, range(EXPERTS)))

    def with_unlike_experts(self):
        results = [self.expert(e, "Relu" if e else "Tanh") for e in range(EXPERTS)]
        return self.summed(self.scattered(self.top, 0), results)

    def with_a_result_used_twice(self):
        results = list(map(self.expert, range(EXPERTS)))
        return self.op("Add", self.summed(self.scattered(self.top, 0), results), results[3])


def experts_loaded(program):
    return program.report["ddr_read_bytes"] // EXPERT_BYTES


FORMS = [Mixture.by_scatter, Mixture.by_comparison, Mixture.by_one_hot, Mixture.by_einsum, Mixture.by_gathered_weights]
FORMS += [Mixture.by_any, Mixture.by_weighting_first]


@pytest.mark.parametrize(("tokens", "loaded"), [(1, 2), (3, 6), (5, EXPERTS)])
@pytest.mark.parametrize("form", FORMS)
def test_only_chosen_experts_are_loaded(form, tokens, loaded):
    net = Mixture(tokens)
    program = checked(net, form(net), vtcm="4MiB", moe=1)
    assert experts_loaded(program) == program.report["compulsory_bytes"] // EXPERT_BYTES == loaded


def test_experts_larger_than_the_chip_are_gathered_in_tiles():
    net = Mixture(1)
    assert experts_loaded(checked(net, net.by_scatter(), vtcm="64KiB", moe=1)) == 2


def test_results_may_be_gathered_in_place_of_gated():
    net = Mixture(1)
    assert experts_loaded(checked(net, net.by_gathered_results(), moe=1)) == 2


@pytest.mark.parametrize(
    "form",
    [
        Mixture.with_leaky_gates,
        Mixture.with_gates_that_zero_passes,
        Mixture.with_soft_gates,
        Mixture.with_a_softmax_over_tokens,
        Mixture.with_a_softmax_for_each_pair,
        Mixture.with_unlike_experts,
        Mixture.with_a_result_used_twice,
    ],
)
def test_experts_that_cannot_be_skipped_all_run(form):
    net = Mixture(1)
    assert experts_loaded(checked(net, form(net))) == EXPERTS
