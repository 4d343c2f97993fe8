"""An operator that is one class with a body compiles for every family, and is right. NumPy in fp64 is the judge."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError
from npu.compiler.emit.onnx import export_onnx
from npu.dialects import nn
from npu.dialects.ir import node_location
from npu.dialects.nn.operator import Evaluator
from npu.dialects.nn.space import Access, Space
from npu.dialects.tensors import F16, F32, F64, I32
from support.onnx_graphs import reference, snr_db
from support.qemu import compiled, module_of, need_qemu, source_of


class Softsign(nn.Elementwise):
    name = "softsign"

    def body(self, x):
        return x / (1 + abs(x))


class Lerp(nn.Elementwise):
    name = "lerp"

    def body(self, a, b, t):
        return a + (b - a) * np.square(np.clip(t, 0, np.sqrt(0.5)))


@dataclass(frozen=True)
class Elu(nn.Elementwise):
    name = "elu"
    alpha: float = 1.0

    def body(self, x):
        return np.where(x > 0, x, self.alpha * np.expm1(x))


class SafeLog(nn.Elementwise):
    name = "safe_log"

    def body(self, x, y):
        return np.where((x > 0.25) & ~(y <= 0), np.log(x) / y, (x == 0) * 2)


class LogSoftmax(nn.Normalization):
    name = "log_softmax"

    def body(self, x):
        shifted = x - x.max(self.axes, keepdims=True)
        return shifted - np.log(np.sum(np.exp(shifted), axis=self.axes, keepdims=True))


class SquaredError(nn.AxisReduction):
    name = "squared_error"

    def body(self, a, b):
        return (a - b) ** 2


class Distances(nn.Reduction):
    name = "distances"

    def terms(self, a, b):
        shape = a.shape[0], b.shape[1]
        return shape, Space.parallel((*shape, a.shape[1]), [(Access(0), Access(2)), (Access(2), Access(1))])

    def body(self, a, b):
        return abs(a - b)


class Arctan(nn.Elementwise):
    name = "arctan"

    def body(self, x):
        return np.arctan(x)


@pytest.fixture(autouse=True)
def _registered():
    with patch.dict(nn.OPERATORS):
        for cls in Softsign, Lerp, Elu, SafeLog, LogSoftmax, SquaredError, Distances, Arctan:
            nn.register(cls)
        yield


def normal(*shape, scale=2.0, dtype=F32):
    """Multiples of 1/8, which every type holds, so that no comparison depends on a rounding."""
    return (np.round(np.random.default_rng(sum(shape)).normal(size=shape) * scale * 8) / 8).astype(dtype)


CASES = {
    "softsign": (Softsign(), [normal(24, 40)], None),
    "softsign-f16": (Softsign(), [normal(24, 40, dtype=F16)], None),
    "broadcast": (Lerp(), [normal(40), normal(24, 1), normal(24, 40, scale=0.5)], None),
    "overflow-not-chosen": (Elu(0.5), [normal(24, 40) + 100 * np.eye(24, 40, dtype=F32)], None),
    "nan-not-chosen": (SafeLog(), [normal(24, 40), normal(1, 40)], None),
    "normalization": (LogSoftmax((1,)), [normal(24, 40)], None),
    "reduction": (SquaredError((0,)), [normal(24, 40), normal(40)], lambda a, b: ((a - b) ** 2).sum(0, keepdims=True)),
    "own-space": (Distances(), [normal(6, 40), normal(40, 8)], lambda a, b: abs(a[:, :, None] - b).sum(1)),
}


def model_of(operator, arrays, constants=0):
    """The last `constants` operands are weights."""
    inputs = {f"x{n}": array for n, array in enumerate(arrays[: len(arrays) - constants])}

    def function(emit, *arguments):
        emit.location = node_location("mine")
        return [emit(operator, *arguments, *map(emit.constant, arrays[len(inputs) :]))]

    return module_of(function, inputs), inputs


def run(module, inputs, on, folder):
    if on == "onnx":
        onnx.checker.check_model(model := export_onnx(module), full_check=True)
        return reference(model, inputs)["y0"]
    if on == "c":
        need_qemu()
        return compiled(module, folder).run(inputs, on="qemu")["y0"]
    return compiled(module, folder, on, precision=None).run(inputs)["y0"]


def assert_right(case, on, folder, constants=0):
    operator, arrays, judge = CASES[case]
    actual = run(*model_of(operator, arrays, constants), on, folder)
    with np.errstate(all="ignore"):
        expected = (judge or operator.body)(*(array.astype(F64) for array in arrays))
    assert (actual.shape, actual.dtype) == (expected.shape, arrays[0].dtype)
    assert snr_db(actual, expected) >= (50 if on in ("sm8650", "m1") or actual.dtype == F16 else 100)


@pytest.mark.parametrize("on", ["sm8650", "c", "m1", "trn1", "onnx"])
@pytest.mark.parametrize("case", CASES)
def test_one_class_is_right_everywhere(case, on, tmp_path):
    assert_right(case, on, tmp_path)


@pytest.mark.parametrize("on", ["m1", "trn1"])
@pytest.mark.parametrize("case", ["broadcast", "nan-not-chosen"])
def test_an_operand_may_be_a_weight(case, on, tmp_path):
    assert_right(case, on, tmp_path, constants=1)


def test_a_sum_of_unknown_terms_is_not_rounded_to_fp16(tmp_path):
    a, b = normal(4, 40, scale=100), normal(40)
    actual = run(*model_of(SquaredError((1,)), [a, b]), "sm8650", tmp_path)
    assert snr_db(actual, ((a - b) ** 2).sum(1, keepdims=True)) >= 50


def test_trainium_decomposes_a_composite_of_several_operands(tmp_path):
    x, cos, sin = normal(24, 8), normal(1, 8), normal(8)
    expected = x * cos + np.concatenate([-x[:, 4:], x[:, :4]], 1) * sin
    assert snr_db(run(*model_of(nn.Rope(), [x, cos, sin]), "trn1", tmp_path), expected) >= 100


@pytest.mark.parametrize("operator", [SquaredError((1,)), LogSoftmax((1,))])
def test_a_row_too_long_for_the_chip_runs_in_pieces(operator, tmp_path):
    a, b = normal(2, 30000), normal(30000)
    is_sum = isinstance(operator, SquaredError)
    module, inputs = model_of(operator, [a, b] if is_sum else [a])
    expected = ((a - b) ** 2).sum(1, keepdims=True) if is_sum else operator.body(a.astype(F64))
    assert snr_db(compiled(module, tmp_path, vtcm="64KiB").run(inputs)["y0"], expected) >= 100


@pytest.mark.parametrize("on", ["c", "m1", "trn1", "onnx"])
def test_a_body_that_no_primitives_give_is_refused_at_its_node(on, tmp_path):
    module, inputs = model_of(Arctan(), [normal(4, 8)])
    with pytest.raises(NpuError, match=r"node 'mine'.*'nn.arctan' cannot be decomposed: .* numpy.arctan"):
        source_of(compiled(module, tmp_path)) if on == "c" else run(module, inputs, on, tmp_path)


def test_trainium_tests_for_nan(tmp_path):
    x = np.where(np.eye(4, 8), np.nan, normal(4, 8))
    module, inputs = model_of(nn.register(type(with_body(lambda x: np.where(np.isnan(x), 0, x))))(), [x])
    np.testing.assert_array_equal(run(module, inputs, "trn1", tmp_path), np.nan_to_num(x))


def with_body(body):
    return type("Trial", (nn.Elementwise,), {"name": "trial", "body": staticmethod(body)})()


BODIES = [
    *(lambda a, b, f=f: f(a) for f in (np.exp2, np.expm1, np.sinh, np.cosh, np.tan, np.trunc, np.round, nn.Erf.body)),
    *(lambda a, b, f=f: f(abs(a) + 1) for f in (np.log2, np.log10, np.log1p, np.reciprocal, np.isnan)),
    *(lambda a, b, f=f: f(a, b + 1 / 16) for f in (np.logaddexp, np.hypot, np.copysign, np.heaviside, np.logical_xor)),
    lambda a, b: 2**a + np.where(b > 0, 1, -1) * np.ones_like(a),
    lambda a, b: (a > 0) * (b > 0) + (a < -1) ^ (b < 1),
    lambda a, b: a.astype(I32) * 3 + b.clip(max=1),
    lambda a, b: (a * 8).astype(I32) // 3 + (b * 8).astype(I32) % -5,
    lambda a, b: b,
    lambda a, b: 1.5,
]


@pytest.mark.parametrize("body", BODIES)
def test_a_decomposition_equals_its_body(body):
    a, b = normal(9, 12), normal(12)
    actual = with_body(lambda a, b: body(a, b)).decompose(Evaluator(), a, b)
    assert (actual.shape, actual.dtype) == (a.shape, F32)
    np.testing.assert_allclose(actual, np.broadcast_to(body(a, b), a.shape), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda x: x if x > 0 else -x, "use numpy.where"),
        (lambda x: x * np.arange(4), "make that an operand"),
        (lambda x: x - x.max(0, keepdims=True), "only a Normalization can reduce"),
        (lambda x: np.sort(x), "no primitive gives numpy.sort"),
    ],
)
def test_a_body_that_is_not_elementwise_is_refused(body, cause):
    with pytest.raises(NpuError, match=cause):
        with_body(body).decompose(Evaluator(), normal(4))


def test_an_operator_cannot_pass_for_another():
    with pytest.raises(TypeError, match="cannot derive from Relu"):
        nn.register(type("Leaky", (nn.Relu,), {"name": "leaky"}))
