"""Damaged input to each of our parsers is read or refused, and never anything else."""

import random
import re
from contextlib import suppress

import pytest

from npu.compiler.frontends.ane.disassembler import disassemble
from npu.compiler.pipelines import PIPELINES
from npu.compiler.text.modules import parse_module, print_module
from npu.compiler.workflows.pack import read_buffers
from npu.dialects.errors import NpuError
from npu.dialects.target import builtin_chips, load_chip
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.needs import ROOT, shared

ROUNDS = pytest.mark.parametrize("rounds", [400, pytest.param(8000, marks=pytest.mark.slow)])
TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
ODD_TOKENS = ["", "0", "-1", "1", "99999999999999999999", "1.5", "nan", "é", *'[]{}<>(),:=%@"#!?\n']


def mutated_text(text, rng):
    tokens = TOKEN.findall(text)
    numbers = [at for at, token in enumerate(tokens) if token.isdigit()]
    for _ in range(rng.choice([1, 1, 2, 4])):
        # A changed number usually still parses, and so reaches the verifiers.
        at = rng.choice(numbers) if numbers and rng.random() < 0.4 else rng.randrange(len(tokens))
        tokens[at] = rng.choice([rng.choice(tokens), rng.choice(ODD_TOKENS), str(rng.randrange(70)), tokens[at] * 2])
    return "".join(tokens)


def mutated_bytes(data, rng):
    data, used = bytearray(data), [at for at, byte in enumerate(data[:20_000]) if byte]
    for _ in range(rng.choice([1, 2, 8])):
        data[min(rng.choice(used) + rng.randrange(4), len(data) - 1)] = rng.choice([0, 255, rng.randrange(256)])
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def fuzz(seeds, mutate, read, rounds):
    """Gives how many of the inputs were accepted."""
    accepted = 0
    for number in range(rounds):
        rng = random.Random(number)
        given = mutate(rng.choice(seeds), rng)
        try:
            read(given)
            accepted += 1
        except NpuError:
            pass
        except Exception as error:
            error.add_note(f"round {number}, on:\n{given if isinstance(given, str) else ''}")
            raise
    return accepted


def lit_chunks(folder):
    paths = sorted((ROOT / "tests" / "lit" / folder).rglob("*.mlir"))
    chunks = (chunk for path in paths for chunk in path.read_text().split("// -----"))
    texts = [re.sub(r"//.*", "", chunk).strip() for chunk in chunks if "expected-error" not in chunk]
    return [text for text in texts if text and len(text) < 4000]


def through_file(path, read):
    def write_then_read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        read(path)

    return write_then_read


@ROUNDS
@pytest.mark.parametrize("generic", [False, True])
def test_ir(generic, rounds):
    seeds = []
    for text in lit_chunks("dialects"):
        with suppress(NpuError):
            seeds.append(print_module(parse_module(text), generic))

    def round_trip(text):
        printed = print_module(parse_module(text))
        try:
            assert print_module(parse_module(printed)) == printed
        except NpuError as error:
            raise AssertionError(f"what was printed does not parse: {error}") from None

    assert 0 < fuzz(seeds, mutated_text, round_trip, rounds) < rounds


@ROUNDS
def test_upstream_ir(rounds):
    def convert(text):
        run_pipeline(parse_module(text), parse_pipeline("convert-upstream-to-nn"), verify=True)

    seeds = lit_chunks("passes/upstream")
    seeds += [print_module(parse_module(text), generic=True) for text in seeds]
    assert 0 < fuzz(seeds, mutated_text, convert, rounds) < rounds


@ROUNDS
def test_pipelines(rounds):
    seeds = [
        "builtin.module(set-target{name=sm8650 vtcm=2MiB},func.func(canonicalize),pack-vtcm{space=4,4,4})",
        'hexagon-pipeline{target="a b.toml" precision=keep effort=2 max-recompute=0.5},milp-place{exact=true}',
    ]
    assert 0 < fuzz(seeds, mutated_text, lambda text: parse_pipeline(text, PIPELINES), rounds) < rounds


@ROUNDS
def test_packing_tables(rounds, tmp_path):
    seeds = ["id,lower,upper,size\na,0,3,4096\nb,2,5,2048\n", 'Size;ID;upper;lower;alignment\r\n8;"a;b";2;0;4\r\n']
    assert 0 < fuzz(seeds, mutated_text, through_file(tmp_path / "buffers.csv", read_buffers), rounds) < rounds


@ROUNDS
def test_chip_files(rounds, tmp_path):
    seeds = [re.sub(r"#.*", "", path.read_text()) for path in sorted((ROOT / "dialects" / "target").rglob("*.toml"))]
    assert len(seeds) >= len(builtin_chips())
    read = through_file(tmp_path / "chip.toml", lambda path: load_chip(str(path)))
    assert 0 < fuzz(seeds, mutated_text, read, rounds) < rounds


@ROUNDS
@pytest.mark.parametrize("name", ["tinygrad/conv_3to2_bias.hwx", "ane/conv_3to3.ane", "m1n1/matmul_5x8x3.tds"])
def test_ane_containers(name, rounds, tmp_path):
    golden = shared(f"ane/goldens/{name}")
    read = through_file(tmp_path / golden.name, lambda path: print_module(disassemble(path)))
    assert 0 < fuzz([golden.read_bytes()], mutated_bytes, read, rounds) < rounds
