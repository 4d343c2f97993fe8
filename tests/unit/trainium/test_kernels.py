"""Emitted source, run in the simulator, against the NumPy function in float64."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.emit.nki import nki_files
from npu.compiler.frontends.models import import_model
from npu.compiler.program import Program
from npu.compiler.simulate.nugraph import run_graphs
from npu.compiler.workflows.kernel_check import LEAST_DECIBELS, decibels, random_inputs
from npu.dialects.ir import entry
from npu.passes.nki.codegen.schedules import Keep, Schedule
from npu.passes.nki.search.tiling import Tiler
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.kernels import EXAMPLES, RAGGED, agreement, example, shapes_of, written

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param("trn1", "float32", marks=slow),
        ("trn2", "bfloat16"),
        pytest.param("trn1", "bfloat16", marks=slow),
        pytest.param("trn2", "float32", marks=slow),
    ],
)
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_on_ragged_shapes(name, target, dtype):
    kernel = example(name, dtype)
    program = compile(kernel, target, shapes=shapes_of(name, RAGGED), effort=0)
    assert agreement(program, kernel) >= LEAST_DECIBELS[dtype]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 8))])
@pytest.mark.parametrize("name", EXAMPLES)
def test_any_schedule_of_any_variant_is_right(name, seed, monkeypatch):
    """The search favours a few kinds of loop nest, so here it is replaced by dice."""
    random = np.random.default_rng([seed, *name.encode()])

    def thrown(tiler):
        while True:
            blocks = tuple(int(random.choice(sizes[:3])) for sizes in tiler.sizes)
            flags, depths = random.integers(2, size=3).astype(bool).tolist(), random.integers(1, 3, size=4).tolist()
            candidate = tiler.candidate(
                Schedule(blocks, Keep(random.integers(len(Keep))), flags[0], *depths, *flags[1:])
            )
            if not candidate.overflow and candidate.time_ns:
                return candidate

    monkeypatch.setattr(Tiler, "rough", property(lambda tiler: random.normal()))
    monkeypatch.setattr(Tiler, "settled", property(thrown))
    kernel = example(name)
    program = compile(kernel, ("trn1", "trn2")[seed % 2], shapes=shapes_of(name, RAGGED | {"M": 300}), effort=0)
    assert agreement(program, kernel) >= 80


OTHERS = [
    ("x - x.mean(0)", {"x": (200, 300)}),
    ("np.exp(x) / np.exp(x).sum(0, keepdims=True)", {"x": (200, 300)}),
    ("x / (1 + x.sum(1, keepdims=True) ** 2) + x.min()", {"x": (3, 5)}),
    ("x.mean((0, 2))", {"x": (3, 15, 70)}),
    ("x @ x.T", {"x": (150, 150)}),
    ("x @ x + x", {"x": (150, 150)}),
    ("v @ x, x @ u", {"x": (150, 200), "v": (150,), "u": (200,)}),
    ("(x @ w).T * (1 + g)", {"x": (140, 70), "w": (70, 200), "g": (140,)}),
    ("np.repeat(x, 2, axis=0) @ w", {"x": (2, 15, 70), "w": (70, 9)}),
    ("np.cumsum(x, 0) * 2", {"x": (150, 20)}),
    ("x.std(1), (0 * x).std(1) + 1", {"x": (150, 20)}),
    ("np.tanh(x) * v + 1", {"x": (300,), "v": (300,)}),
    ("np.outer(a, b)", {"a": (150,), "b": (70,)}),
    ("x[::2, 1::3] ** 2", {"x": (150, 70)}),
    ("x, x.T.reshape(-1)", {"x": (15, 70)}),
    ("np.clip(x, -1, 0.5).mean(1)[:, None] - x", {"x": (15, 70)}),
    ("x.transpose(2, 0, 1) + 1", {"x": (3, 15, 70)}),
    ("np.log(1 + np.exp(x)) / np.maximum(x * x, 1)", {"x": (15, 70)}),
    ("np.stack([x, x * x], -1)", {"x": (15, 70)}),
]


@pytest.mark.parametrize(("expression", "shapes"), OTHERS)
def test_kernels_outside_the_examples(expression, shapes, tmp_path):
    kernel = written(tmp_path, shapes, expression)
    assert agreement(compile(kernel, "trn1", shapes=shapes, effort=0), kernel) >= 80


@pytest.mark.parametrize("name", ["attention", "add_rmsnorm_matmul", "lora"])
def test_every_variant_runs_and_agrees_after_each_pass(name):
    kernel, sizes = example(name), {letter: size // 10 + 2 for letter, size in RAGGED.items()} | {"H": 4, "G": 2}
    module = import_model(kernel, shapes_of(name, sizes)).module
    inputs = random_inputs(Program(module))
    (expected,) = kernel.reference(inputs)
    run_pipeline(module, parse_pipeline("set-target{name=trn2},build-nugraph"))
    for step in ("propagate-operators", "synthesize-isa", "propagate-instructions", "fuse-instructions", "fuse-nodes"):
        run_pipeline(module, parse_pipeline(step))
        block = entry(module).body.block
        count = sum(op.name == "nugraph.variant" for op in module.walk())
        assert count > 1
        assert min(decibels(run_graphs(block, list(inputs.values()), i)[0], expected) for i in range(count)) >= 80


def test_attention_streams_its_scores_and_survives_large_and_masked_ones(tmp_path):
    shapes = {"x": (130, 1100), "v": (1100, 40)}
    kernel = written(tmp_path, shapes, "(e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True) @ v")
    module = import_model(kernel, shapes).module
    steps = "build-nugraph,propagate-operators,synthesize-isa,fuse-instructions,stream-reductions,fuse-nodes"
    run_pipeline(module, parse_pipeline(f"set-target{{name=trn1}},{steps},select-variant{{columns=256}}"))
    assert "running_max" in nki_files(module)["kernel.py"]
    inputs = random_inputs(Program(module))
    inputs["x"] += np.linspace(0, 300, 1100, dtype=np.float32)
    inputs["x"][:, :300] = -np.inf
    assert agreement(Program(module), kernel, inputs) >= 80


def test_attention_at_length_4096_writes_no_scores():
    shapes = shapes_of("attention", {"H": 2, "G": 1, "D": 128})
    report = compile(example("attention"), "trn1", shapes=shapes).report
    result, scaled_keys = 2 * 4096 * 128 * 4, 4096 * 128 * 4
    assert report["ddr_write_bytes"] <= result + scaled_keys


def test_the_report_counts_what_the_simulator_moves():
    program = compile(example("relu_mlp"), "trn1", shapes=shapes_of("relu_mlp", RAGGED), vtcm="1MiB", effort=0)
    counters = program.simulate(random_inputs(program)).counters
    assert counters == {key: program.report[key] for key in ("ddr_read_bytes", "ddr_write_bytes")}
    assert program.report["peak_bytes"] <= 1 << 20


@pytest.mark.parametrize("target", ["sm8650", "trn1"])
@pytest.mark.parametrize("name", ["layernorm", "cumsum"])
def test_a_function_is_a_model_for_other_commands(name, target):
    kernel, shapes = example(name), shapes_of(name, {"M": 40, "N": 70})
    assert agreement(compile(f"{kernel.path}:{name}", target, shapes=shapes, precision="keep"), kernel) >= 80


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("np.median(x)", "f.py:5:1: error: np.median cannot be traced"),
        ("x if x.sum() > 0 else -x", "needs an array's values"),
        ("x @ x", r"f.py:5:1: error: cannot multiply 4x6xf32 by 4x6xf32"),
        ("x[x > 0]", "use np.where"),
        ("undefined(x)", "NameError"),
        ("3", "must return arrays"),
        ("np.sin(x)", "f.py:5:1: error: no sequence of up to 3 instructions of trn1 was proved equal to 'nn.sin'"),
        ("x.astype(np.int32)", "f.py:5:1: error: rounding float32 to int32 is not supported"),
    ],
)
def test_refusals(expression, message, tmp_path):
    with pytest.raises(NpuError) as raised:
        compile(written(tmp_path, ["x"], expression), "trn1", shapes={"x": (4, 6)})
    assert message in str(raised.value)


def test_a_constant_array_becomes_an_argument_that_the_folder_holds(tmp_path):
    kernel = written(tmp_path, ["x"], "x * np.arange(6.0)")
    program = compile(kernel, "trn1", shapes={"x": (4, 6)})
    program.save(tmp_path / "out")
    assert "def kernel(x, weight):" in (tmp_path / "out/kernel.py").read_text()
    assert np.load(tmp_path / "out/weights.npz")["weight"].tolist() == list(range(6))
    assert agreement(program, kernel) >= 80


def test_a_product_rounded_to_bf16_is_named_by_its_line():
    program = compile(example("matmul", "float32"), "trn2", shapes=shapes_of("matmul", RAGGED), precision="native")
    assert [change["node"] for change in program.report["precision_changes"]] == ["matmul.py:5"]
