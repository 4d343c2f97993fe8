"""`relaxed` precision on small models, judged by the compiled programs and by NumPy in fp64."""

from importlib.resources import files

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from npu.compiler import compile

RNG = np.random.default_rng(0)
WIDE, NARROW = 256, 32
X = RNG.normal(size=(WIDE, WIDE)).astype(np.float32)
WEIGHTS = {
    name: (RNG.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)
    for name, shape in {"w": (WIDE, WIDE), "down": (WIDE, NARROW), "last": (NARROW, NARROW)}.items()
}
ROOMY, CRAMPED = "2MiB", "512KiB"


def model_of(nodes, weights, inputs):
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, operands, [name], name, **options) for name, op, operands, options in nodes],
        "model",
        ports,
        [helper.make_tensor_value_info(nodes[-1][0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def square(x):
    """`h` and `mixed` are 256 KiB each in fp32, and `again` needs all of both. The tail is small."""
    nodes = [
        ("h", "MatMul", ["x", "w"], {}),
        ("mixed", "MatMul", ["x", "h"], {}),
        ("again", "MatMul", ["h", "mixed"], {}),
        ("small", "MatMul", ["again", "down"], {}),
        ("pooled", "ReduceMax", ["small", "rows"], {}),
        ("unit", "LayerNormalization", ["pooled", "gain"], {}),
        ("bent", "Tanh", ["unit"], {}),
        ("y", "MatMul", ["bent", "last"], {}),
    ]
    return model_of(nodes, WEIGHTS | {"rows": np.array([0]), "gain": np.ones(NARROW, np.float32)}, {"x": x})


def error_of(program, x):
    h = x.astype(np.float64) @ WEIGHTS["w"]
    pooled = (h @ (x @ h) @ WEIGHTS["down"]).max(0, keepdims=True)
    expected = np.tanh((pooled - pooled.mean()) / np.sqrt(pooled.var() + 1e-5)) @ WEIGHTS["last"]
    return np.linalg.norm(program.run({"x": x})["y"] - expected) / np.linalg.norm(expected)


def relaxed(x=X, target="sm8650", **options):
    return compile(square(x), target, **{"precision": "relaxed", "inputs": {"x": x}, "vtcm": CRAMPED} | options)


def traffic(program):
    return program.report["ddr_read_bytes"] + program.report["ddr_write_bytes"]


def changed(program, tensor):
    return {c["node"]: c["to"] for c in program.report["precision_changes"] if c["tensor"] == tensor}


@pytest.fixture
def bf16_chip(tmp_path):
    text = (files("npu.dialects.target") / "chips" / "sm8650.toml").read_text()
    (path := tmp_path / "chip.toml").write_text(text.replace('"f16"', '"f16", "bf16"'))
    return path


def test_a_model_that_fits_has_only_its_weights_narrowed():
    program, wide = relaxed(vtcm=ROOMY), relaxed(vtcm=ROOMY, precision="keep")
    changes = program.report["precision_changes"]
    assert wide.report["fits"] and program.report["fits"]
    assert {change["tensor"] for change in changes} == {"weight"}
    assert {c["node"]: c["saved_bytes"] for c in changes if c["node"] == "h"} == {"h": WEIGHTS["w"].nbytes // 2}
    assert sum(change["saved_bytes"] for change in changes) == traffic(wide) - traffic(program)
    assert error_of(program, X) < 0.01


def test_spills_are_removed_with_fewer_casts_than_native():
    program, wide, native = relaxed(), relaxed(precision="keep"), relaxed(precision="native")
    assert not wide.report["fits"]
    assert program.report["fits"] and native.report["fits"]
    assert len(program.report["precision_changes"]) < len(native.report["precision_changes"])
    assert "h" in changed(program, "activation") and "bent" not in changed(program, "activation")
    assert all(change["saved_bytes"] > 0 for change in program.report["precision_changes"])
    assert error_of(program, X) < 0.01
    assert "saving about" in program.summary()


def test_a_tensor_that_would_overflow_stays_wide():
    program = relaxed(X * 10)
    assert "again" not in changed(program, "activation")
    assert {"node": "again", "reason": "overflows f16 on the sample, or nearly"} in program.report["kept_wide"]
    assert {change["to"] for change in program.report["precision_changes"]} == {"f16"}
    assert error_of(program, X * 10) < 0.01


def test_bf16_takes_what_overflows_where_the_chip_has_it(bf16_chip):
    program = relaxed(X * 100, bf16_chip, max_error=0.05)
    lowered = {(c["node"], c["to"]) for c in program.report["precision_changes"] if c["from"] == "f32"}
    assert {("h", "f16"), ("mixed", "bf16")} <= lowered and ("mixed", "f16") not in lowered
    assert program.report["fits"]
    assert error_of(program, X * 100) < 0.05


def test_a_chip_without_narrow_floats_gets_none():
    report = relaxed(target="sm8350").report
    assert report["precision_changes"] == []
    assert "has no fp16" in report["notes"][0]


def test_lowering_backs_off_to_the_error_allowed():
    free = relaxed()
    limit = free.report["precision_error"] * 0.7
    held, exact = relaxed(max_error=limit), relaxed(max_error=0)
    assert error_of(held, X) <= limit * 1.05
    assert traffic(free) <= traffic(held) < traffic(exact)
    assert exact.report["precision_changes"] == []
    assert any("a larger --max-error would save" in note for note in exact.report["notes"])


def test_without_a_sample_the_report_says_that_nothing_was_checked():
    report = relaxed(inputs=None).report
    assert report["fits"] and report["precision_error"] is None
    assert any("not checked" in note for note in report["notes"])


def test_only_the_gathered_rows_of_a_table_are_widened():
    table, rows = RNG.normal(size=(4096, 64)).astype(np.float32), np.array([7, 4000, 7, 1])
    model = model_of([("y", "Gather", ["table", "rows"], {})], {"table": table}, {"rows": rows})
    program = compile(model, "sm8650", precision="relaxed", inputs={"rows": rows})
    assert [change["saved_bytes"] for change in program.report["precision_changes"]] == [4 * 64 * 2]
    np.testing.assert_array_equal(program.run({"rows": rows})["y"], table[rows].astype(np.float16))
