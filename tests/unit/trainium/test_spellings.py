"""Other ways to write loops and assignments, which must be as short and as right as the usual ones."""

import numpy as np
import pytest

from npu.compiler import compile
from npu.compiler.frontends.numpy import NumpyKernel
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry
from support.kernels import agreement, written

SOURCE = """import numpy as np


def returns(r, keep, n):
    total, state = np.zeros_like(r), 0
    for t in reversed(range(n)):
        state = r[:, t] + 0.5 * keep[:, t] * state
        total[:, t] = state
    return total[:, :n]


def advantages(r, v, n):
    found = [r[:, n - 1]]
    for t in range(n - 2, -1, -1):
        found.insert(0, r[:, t] + v[:, t + 1] - v[:, t] + 0.9 * found[0])
    return np.stack(found, 1)


def first_return(r, v, n):
    state = v[:, 0]
    for t in reversed(range(n)):
        state = 0.9 * state + r[:, t]
    return state


def checkpoints(x, h, n):
    state, kept = h[:, 0], []
    for t in range(n):
        state = 0.9 * state + x[:, t]
        kept.append(state)
    return np.stack(kept[n // 4 - 1 :: n // 4], 1)


def shared_slices(x, y, n):
    return np.stack([x[:, t] * y[:, t // 4] for t in range(n)])


def shuffled(x, y):
    return np.stack([x[:, t] * y[:, t * t % 7] for t in range(8)])


def settled(x):
    states = [x[:, 0]]
    for t in range(600):
        states.append(np.tanh(states[-1] + x[:, 1]))
    return np.stack(states[-8:])


def lanes(x, y):
    z = x.copy()
    z[1::3] = 0
    z[:, ::2] *= y[:, 1::2]
    z[:, 1::2] += z[:, ::2]
    z[:, 3::4] = y[:, :1]
    z[:, ::5] = 1
    return z


def rope(x, c, s):
    out = np.empty_like(x)
    out[..., 0::2] = x[..., 0::2] * c - x[..., 1::2] * s
    out[..., 1::2] = x[..., 0::2] * s + x[..., 1::2] * c
    return out


def heads(q, k):
    return np.stack([np.exp(q[h] @ k[h // 4].T / 8) for h in range(len(q))])


def write(cache, new, at):
    cache[:, at[0] : at[0] + 1] = new
    return cache


def write_at_an_array(cache, new, at):
    cache[:, at : at + 1] = new
    return cache


def rotate(cache, new, at):
    return (cache * np.exp(1j * np.arange(8))).real
"""
CACHE = {"cache": (3, 40, 8), "new": (3, 1, 8), "at": (1,)}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "f.py").write_text(SOURCE)
    return str(tmp_path / "f.py")


def checked_ops(kernel, shape):
    """How many ops the traced function has, given that they compute what NumPy does."""
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, np.float32) for name in kernel.parameters}
    block = entry(kernel.trace(dict.fromkeys(inputs, shape))).body.block
    (got,), (expected,) = nn.run_block(block, list(inputs.values())), kernel.reference(inputs)
    np.testing.assert_allclose(got, expected, atol=1e-4)
    return len(list(block.ops))


@pytest.mark.parametrize("name", ["returns", "advantages", "first_return", "checkpoints", "shared_slices"])
def test_a_loop_is_as_short_whatever_its_length(name, path):
    short, long = (checked_ops(NumpyKernel(path, name).binding({"n": np.array(n)}), (3, n)) for n in (80, 1200))
    assert short == long < 50


@pytest.mark.parametrize("name", ["shuffled", "settled", "lanes"])
def test_irregular_steps_keep_their_meaning(name, path):
    checked_ops(NumpyKernel(path, name), (6, 12))


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_a_backward_recurrence_is_a_scan(target, path):
    kernel = NumpyKernel(path, "returns").binding({"n": np.array(150)})
    program = compile(kernel, target, shapes=dict.fromkeys(("r", "keep"), (9, 150)), effort=0)
    assert program.report["stages"] < 10
    assert agreement(program, kernel) >= 80


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("rope", {"x": (3, 70, 24), "c": (70, 12), "s": (70, 12)}), ("heads", {"q": (8, 5, 24), "k": (2, 150, 24)})],
)
def test_interleaved_assignments_and_loops_over_heads_stay_on_the_chip(name, shapes, path):
    kernel = NumpyKernel(path, name)
    program = compile(kernel, "trn2", shapes=shapes, effort=0)
    assert program.report["stages"] == 1
    assert agreement(program, kernel) >= 80


def test_a_slice_may_start_at_a_given_position(path):
    kernel = NumpyKernel(path, "write", dtypes={"at": "int32"})
    assert agreement(compile(kernel, "trn1", shapes=CACHE, effort=0), kernel) >= 80


@pytest.mark.parametrize(
    ("name", "types", "message"),
    [
        ("write", {}, "add --dtype at=int32"),
        ("write_at_an_array", {"at": "int32"}, "only single numbers as the ends of a slice"),
        ("rotate", {}, "complex numbers cannot be traced"),
    ],
)
def test_refusals_name_the_line_and_the_cause(name, types, message, path):
    line = SOURCE.splitlines().index(f"def {name}(cache, new, at):") + 2
    with pytest.raises(NpuError, match=rf"f\.py:{line}:1: .*{message}"):
        NumpyKernel(path, name, dtypes=types).trace(CACHE)


def test_a_power_in_a_rolled_loop_keeps_its_exponent(tmp_path):
    kernel = written(tmp_path, "x", "np.stack([x[head] ** 2 + 1 for head in range(8)])")
    assert agreement(compile(kernel, "trn2", shapes={"x": (8, 10, 64)}, effort=0), kernel) >= 80
