"""The prover's axioms, lemmas and refusals, and the definitions that it works from."""

from dataclasses import dataclass

import numpy as np
import pytest
import z3

from npu.compiler import compile
from npu.compiler.emit.nki import nki_files
from npu.compiler.frontends.numpy.tracer import FUNCTIONS
from npu.dialects import nki, nn
from npu.dialects.nn.operator import OTHER_OPERATORS
from npu.dialects.target import load_target
from npu.passes.solvers.proof.encoding import AXIOMS
from npu.passes.solvers.proof.prover import prove
from npu.passes.solvers.proof.terms import number, positive, read, reduction
from npu.passes.superopt.claims import VERDICTS, Outcome, check_rewrite
from npu.passes.superopt.expressions import apply, source
from npu.passes.superopt.expressions import number as constant
from support.kernels import RAGGED, agreement, example, shapes_of, written

x, y, c, g = read("x", "k"), read("y", "k"), read("c"), positive("g")
a, b, d = read("a", "j"), read("b", "j", "k"), read("d", "k")


def total(body, index="k"):
    return reduction("sum", index, body)


def peak(body):
    return reduction("largest", "k", body)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("reciprocal", "-4", "-1/4"),
        ("reciprocal", "0", "7"),
        ("sqrt", "9/4", "3/2"),
        ("exp", "0", "1"),
        ("exp", "-1", "0.37"),
    ],
)
def test_axioms_hold_of_true_values_and_not_of_their_negatives(name, argument, value):
    def holds(text):
        return z3.is_true(z3.simplify(AXIOMS[name](z3.RealVal(argument), text)))

    assert holds(z3.RealVal(value))
    assert holds(-z3.RealVal(value)) == ((name, argument) == ("reciprocal", "0"))


TRUE = {
    "scaling": (total(x / c * y), total(x * y) / c),
    "one-pass variance": (total((x - c) * (x - c)), total(x * x) - 2 * c * total(x) + c * c * total(number(1))),
    "shift of a maximum": (peak(x + c), peak(x) + c),
    "positive scale of a maximum": (peak(x * g), peak(x) * g),
    "exchange of sums": (total(total(a * b, "j") * d), total(a * total(b * d), "j")),
    "rescaling": (total(np.exp(x - c) * y), total(np.exp(x - g) * y) * np.exp(g - c)),
    "a denominator is positive": (c, c * total(np.exp(x)) / total(np.exp(x))),
}
FALSE = {
    "relu": (total(np.maximum(x, 0) * y), np.maximum(total(x * y), 0)),
    "a factor that varies": (total(x * y), total(x) * y),
    "any scale of a maximum": (peak(x * c), peak(x) * c),
    "shift of a sum": (total(x + c), total(x) + c),
    "an inner sum is no constant": (total(total(b, "j") * d), total(b, "j") * total(d)),
    "sums over different axes": (total(number(1)), total(number(1), "j")),
    "unguarded division": (0 * c, 0 * (1 / c)),
    "unguarded root": (c, np.sqrt(c) * np.sqrt(c)),
    "contradictory conditions": (1 / (c - c), c),
}


@pytest.mark.parametrize("name", [*TRUE, *FALSE])
def test_claims_for_all_sizes(name):
    assert prove(*(TRUE | FALSE)[name]) == (name in TRUE)


def test_outcomes():
    p, q = source(0, (4, 6)), source(1, (4, 6))
    difference = apply(nn.Sub(), p, q)
    quotient = apply(nn.Div(), apply(nn.Exp(), p), apply(nn.Exp(), q))
    assert check_rewrite(quotient, apply(nn.Exp(), difference)).outcome is Outcome.PROVED
    assert check_rewrite(apply(nn.Exp(), difference), quotient) == (Outcome.UNSAFE, "it overflows on inputs near 1e+12")
    # True, but it rests on a fact about tanh that is no axiom.
    odd = apply(nn.Neg(), apply(nn.Tanh(), apply(nn.Neg(), p)))
    assert check_rewrite(apply(nn.Tanh(), p), odd).outcome is Outcome.UNKNOWN
    # No random sample finds this one: the counterexample is z3's.
    verdict = check_rewrite(apply(nn.Mul(), p, constant(1)), apply(nn.Div(), apply(nn.Mul(), p, q), q))
    assert verdict.outcome is Outcome.REFUTED and "NumPy gives nan" in verdict.reason and "x1 = 0" in verdict.reason


def test_another_shape_needs_no_new_proof():
    compile(example("rmsnorm_matmul"), "trn1", shapes=shapes_of("rmsnorm_matmul", RAGGED), effort=0)
    known = len(VERDICTS)
    compile(example("rmsnorm_matmul"), "trn1", shapes={"x": (512, 384), "w": (384, 1024)}, effort=0)
    assert len(VERDICTS) == known


def test_a_new_operator_is_synthesized_from_its_definition(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class ScaledExp(nn.Elementwise):
        name = "scaled_exp"
        arity = (2,)

        def body(self, u, v):
            return np.exp(u) * v

    monkeypatch.setitem(FUNCTIONS, "ldexp", lambda u, v: u.then(ScaledExp(), v))
    shapes = {"u": (40, 50), "v": (40, 50)}
    program = compile(written(tmp_path, shapes, "np.ldexp(u, v)"), "trn1", shapes=shapes)
    assert agreement(program, written(tmp_path, shapes, "np.exp(u) * v")) >= 80


def test_a_new_instruction_is_used_from_its_definition(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Cube(nki.Instruction, nn.Elementwise):
        name = "cube"

        def body(self, data):
            return data * data * data

    monkeypatch.setitem(OTHER_OPERATORS, "nki.cube", Cube)
    chip = tmp_path / "chip.toml"
    chip.write_text(f'base = "trn1"\ninstructions = {[*load_target("trn1").instructions, "cube"]}\n')
    kernel = written(tmp_path, ["x"], "x * x * x")
    program = compile(kernel, chip, shapes={"x": (40, 500)})
    assert "nisa.cube(" in nki_files(program.module)["kernel.py"]
    assert agreement(program, kernel) >= 80
