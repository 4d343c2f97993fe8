"""Any schedule that fits must be right, and not only those that the search favours at the shapes of other tests."""

import random

import pytest

from npu.compiler import compile
from npu.compiler.emit.nki import nki_files
from npu.passes.nki.codegen.schedules import Schedule
from npu.passes.nki.search import ranking, tiling
from support.kernels import agreement, case, written

SOFTMAX = "(lambda e: e / e.sum(-1, keepdims=True))((lambda s: np.exp(s - s.max(-1, keepdims=True)))({}))"
BAND = "np.tri(q.shape[-2], k.shape[-2], {}, bool) & ~np.tri(q.shape[-2], k.shape[-2], {}, bool)"


def start_from(start, monkeypatch):
    """The search leaves this schedule only if it does not fit."""
    neighbours = tiling.Tiler._neighbours
    monkeypatch.setattr(tiling.Tiler, "_neighbours", lambda t, x: neighbours(t, x) if t.candidate(x).overflow else ())
    monkeypatch.setattr(tiling, "_STARTS", (start,))
    monkeypatch.setattr(tiling, "_PACKED_STARTS", (start,))
    monkeypatch.setattr(tiling.Tiler, "_moves", lambda tiler, schedule: ())


def problem(seed, folder):
    pick = random.Random(seed).choice
    rows, keys, depth, heads = pick((5, 256, 700, 1024)), pick((700, 1024, 1400)), pick((16, 72, 200)), pick((1, 3, 4))
    ahead, dtype = max(0, keys - rows) * pick((0, 1)), pick(("float32", "bfloat16"))
    mask = BAND.format(ahead, ahead - pick((400, 9999)))
    attention = {"q": (heads, rows, depth), **dict.fromkeys("kv", (pick((1, heads)), keys, depth))}
    expression, shapes = pick(
        [
            (SOFTMAX.format(f"np.where({mask}, q @ k.mT / 8, -np.inf)") + " @ v", attention),
            (SOFTMAX.format(f"np.where({mask}, q @ k.mT / 8 + b, -np.inf)") + " @ v", attention | {"b": (keys,)}),
            (f"np.where({mask}, q @ k.mT, 0) @ v", attention),
            (SOFTMAX.format("q @ k.mT / 8"), attention),
            ("np.tanh(q @ k.mT / 8) @ v", attention),
            ("(x @ w).min(-1), np.exp(x @ w / 16) * b", {"x": (rows, depth), "w": (depth, keys), "b": (keys,)}),
            ("(np.cumsum(x[:, None] * a, -1) * b).sum(1)", {"x": (rows, keys), "a": (rows, 3, 1), "b": (3, keys)}),
            ("np.concatenate([x[..., 8:] * y, x[..., :8] - y], -1)", {"x": (1024, heads, depth), "y": (1024, 1, 1)}),
            ("(np.tanh(q @ k.mT / 8) * (q @ v.mT)) @ v", attention | {"q": (heads, 256, depth)}),
            ("np.concatenate([x[..., 8:] * y, x[..., :8]], -1)", {"x": (heads, 2048, depth), "y": (2048, 1)}),
        ]
    )
    return written(folder, shapes, expression, dtype), shapes, pick(("trn1", "trn2", "trn2"))


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(x, marks=pytest.mark.slow) for x in range(3, 60))])
def test_random_schedules(seed, tmp_path, monkeypatch):
    pick = random.Random(seed + 1000).choice
    blocks = pick((128, 128, 256, 512)), pick((256, 512, 8192, 8192))
    start = Schedule(blocks, **{name: pick(choices) for name, choices in tiling._SETTINGS.items()})
    start_from(start, monkeypatch)
    kernel, shapes, target = problem(seed, tmp_path)
    assert agreement(compile(kernel, target, shapes=shapes, effort=0), kernel) >= (
        80 if kernel.dtype == "float32" else 30
    )


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, 30))])
def test_random_shares_of_a_wide_transpose(seed, tmp_path, monkeypatch):
    """Only long rows of 16-bit floats on trn2 are cut into pieces and shared among three engines."""
    pick = random.Random(seed).choice
    settings = {name: pick(choices) for name, choices in tiling._SETTINGS.items()} | {"piece_columns": 1024}
    start_from(Schedule((pick((128, 256)), pick((2048, 8192, 8192))), **settings), monkeypatch)
    rows, keys, depth = pick((3, 200, 1280, 1280)), pick((1280, 1700, 2304)), pick((32, 128))
    mask = BAND.format(keys - rows, keys - rows - pick((300, 1100, 9999)))
    scores = pick(("q @ k.mT / 8", f"np.where({mask}, q @ k.mT / 8, -1e9)", f"np.where({mask}, q / 8 @ k.mT, -np.inf)"))
    kernel = written(tmp_path, "qkv", SOFTMAX.format(scores) + " @ v", pick(("bfloat16", "float16")))
    shapes = {"q": (rows, depth), **dict.fromkeys("kv", (keys, depth))}
    assert agreement(compile(kernel, "trn2", shapes=shapes, effort=0), kernel) >= 35


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(x, marks=pytest.mark.slow) for x in range(6, 80))])
def test_random_schedules_of_packed_heads(seed, tmp_path, monkeypatch):
    pick = random.Random(seed).choice
    settings = {name: pick(choices) for name, choices in tiling._SETTINGS.items()} | {"folded": seed % 4 > 0}
    start_from(Schedule((pick((2, 4, 128)), pick((512, 8192, 8192))), **settings), monkeypatch)
    monkeypatch.setattr(ranking, "_WORTHWHILE", 1e-9)  # The first to be searched wins, and those are packed.
    batch, heads, rows = pick((1, 2)), pick((3, 4, 9)), pick((1, 1, 3, 4, 20))
    keys, depth, is_by_token = pick((300, 512, 1024, 1536)), pick((16, 72, 160)), pick((False, False, True))
    k, v = (f"np.swapaxes({x}, 1, 2)" if is_by_token else x for x in "kv")
    scores = pick(("{} + b", "{} * b", f"np.where(np.arange({keys}) < {keys - 140}, {{}}, -np.inf) + b"))
    result = pick(("{}", "{} + q", "{} @ w")).format(f"({SOFTMAX.format(scores.format(f'q @ {k}.mT / 8'))} @ {v})")
    cache = (batch, keys, heads, depth) if is_by_token else (batch, heads, keys, depth)
    bias = tuple(pick((1, size)) for size in (batch, heads, rows, keys))
    shapes = {"q": (batch, heads, rows, depth), "k": cache, "v": cache, "b": bias, "w": (depth, 200)}
    kernel = written(tmp_path, shapes, result, pick(("float32", "bfloat16")))
    program = compile(kernel, pick(("trn1", "trn2")), shapes=shapes, effort=0)
    assert "heads_turned" in nki_files(program.module)["kernel.py"]
    assert agreement(program, kernel) >= (80 if kernel.dtype == "float32" else 30)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, 20))])
def test_random_schedules_of_a_triangle(seed, tmp_path, monkeypatch):
    """The cores take turns at the wider block of rows, and load what it sees."""
    pick = random.Random(seed).choice
    settings = {name: pick(choices) for name, choices in tiling._SETTINGS.items()} | {"late_loads": seed % 4 < 3}
    start_from(Schedule((pick((128, 128, 256)), pick((512, 8192, 8192))), **settings), monkeypatch)
    tokens, ahead = pick((1024, 1536, 1600)), pick((0, 0, 256))
    scores = f"np.where({BAND.format(ahead, -9999)}, q @ k.mT / 8, -np.inf)"
    kernel = written(tmp_path, "qkv", SOFTMAX.format(scores) + " @ v", "bfloat16")
    assert agreement(compile(kernel, "trn2", shapes=dict.fromkeys("qkv", (tokens, 32)), effort=0), kernel) >= 35


def test_both_cores_load_what_the_wider_block_of_a_round_sees(monkeypatch):
    start_from(Schedule((128, 8192), late_loads=True), monkeypatch)
    kernel = case("causal", "bfloat16")
    program = compile(kernel, "trn2", shapes=dict.fromkeys("qkv", (1024, 32)), effort=0)
    assert "(cc + ii) % 2" in nki_files(program.module)["kernel.py"]
    assert agreement(program, kernel) >= 35


@pytest.mark.parametrize("bias", [(6, 1, 1), (6, 1, 200), (3, 200)])
def test_a_tensor_that_lacks_the_heads_or_their_rows_reaches_every_partition(bias, tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "_WORTHWHILE", 1e-9)
    shapes = {"q": (6, 3, 16), "k": (6, 200, 16), "b": bias}
    kernel = written(tmp_path, shapes, "np.tanh(q @ k.mT + b)")
    program = compile(kernel, "trn1", shapes=shapes, effort=0)
    assert "heads_turned" in nki_files(program.module)["kernel.py"]
    assert agreement(program, kernel) >= 80
