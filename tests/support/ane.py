"""Apple's own output, and compiling small models for the Neural Engine."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from npu.compiler import compile
from npu.dialects.ane import ProgramOp
from support.needs import missing
from support.onnx_graphs import Net, reference, snr_db

GOLDENS = Path(__file__).parents[3] / "shared" / "ane" / "goldens"


def golden(name):
    if not GOLDENS.is_dir():
        missing(f"Apple's compiler output is not in {GOLDENS}")
    return GOLDENS / name


@cache
def records():
    return json.loads(golden("records/records.json").read_text())


def program_op(module):
    return next(op for op in module.walk() if isinstance(op, ProgramOp))


def tasks_of(program):
    return [op.task for op in program_op(program.module).task_ops]


def assert_runs_right(net, *outputs, least_db=50, target="m1", **options):
    """Compile, run the bytes, and hold the outputs to onnxruntime's and the counters to the report."""
    model = net.model(*outputs)
    program = compile(model, target, **options)
    result = program.simulate(net.sample)
    for name, expected in reference(model, net.sample).items():
        assert result.outputs[name].dtype == expected.dtype
        assert snr_db(result.outputs[name], expected) >= least_db, name
    assert result.counters == {key: program.report[key] for key in result.counters}
    assert program.report["peak_bytes"] <= program.report["capacity_bytes"]
    return program


def _marked(*shape, of_bytes):
    """The weights of the records: a file header read as numbers, and then halves."""
    bits = np.full(max(64, np.prod(shape)), 0x3800, np.uint16)
    bits[:64] = 0
    bits[[0, 2, 32, 33, 34, 35, 38]] = 1, 2, 0xBEEF, 0xDEAD, of_bytes & 0xFFFF, of_bytes >> 16, 0x80
    return bits[: np.prod(shape)].view(np.float16).reshape(shape)


def record_model(op):
    """The ONNX model for an entry of `records.json`, as a `Net` and its output."""
    net, kind = Net(), op["kind"]

    def tensor(name, *shape):
        return net.input(name, net.random(*shape).astype(np.float16))

    if kind == "matmul_runtime":
        return net, net.op("MatMul", tensor("a", op["m"], op["k"]), tensor("b", op["k"], op["n"]))
    if kind == "matmul_const_gelu":
        weights = np.full((op["k"], op["n"]), 0.25, np.float16)
        return net, net.op("Gelu", net.op("MatMul", tensor("x", op["m"], op["k"]), weights))
    shape = (1, op.get("c") or op["cin"], op["h"], op["w"])
    x = tensor("x", *shape)
    if kind == "conv":
        filters = (op["cout"], op["cin"] // op["groups"], op["k"], op["k"])
        size = 2 * int(np.prod(filters))
        constants = [_marked(*filters, of_bytes=size), *[_marked(op["cout"], of_bytes=size)] * op["bias"]]
        after = max(op["pad"], (op["hout"] - 1) * op["stride"] + op["k"] - op["h"] - op["pad"])
        pads = [op["pad"], op["pad"], after, after]
        return net, net.op("Conv", x, *constants, strides=[op["stride"]] * 2, pads=pads, group=op["groups"])
    if kind == "add_scalar":
        return net, net.op("Add", x, np.float16(op["scalar"]))
    if kind.startswith("add"):
        total = net.op("Add", x, tensor("z", *(shape if kind == "add" else (*shape[:2], 1, 1))))
        return net, net.op("Relu", total) if op.get("relu") else total
    if kind.startswith("reduce"):
        return net, net.op(kind.title().replace("_", ""), x, [2, 3])
    return net, net.op(kind.title(), x)


def differences(ours, theirs):
    """The offset and both values of each word that differs."""
    a, b = (np.frombuffer(data, "<u4") for data in (ours, theirs))
    common = min(len(a), len(b))
    return [(4 * int(i), int(a[i]), int(b[i])) for i in np.flatnonzero(a[:common] != b[:common])]
