"""Every form, forced on every site, gives standard ONNX with which onnxruntime computes what it did before."""

import numpy as np
import onnx
import pytest

from npu.compiler.editing.cutting import cut_of
from npu.compiler.editing.document import workspace
from npu.compiler.editing.opening import open_model
from npu.compiler.editing.patching import patched
from npu.compiler.tuning.search import Version
from npu.compiler.tuning.stages import Stage, for_latency
from npu.dialects.target import load_chip
from support.form_sites import FLOAT_SITES, PRECISIONS, SITES, site_model
from support.onnx_graphs import reference, snr_db
from support.random_graphs import KINDS, random_model

STAGES = for_latency(load_chip("sm8650").with_budget(64 << 10), effort=1)
FORMS = [form for stage in STAGES for form in stage.forms]
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


@pytest.fixture
def opened(tmp_path):
    with workspace() as space:

        def run(model):
            onnx.save(model, tmp_path / "model.onnx")
            return Version(open_model(tmp_path / "model.onnx", space).document)

        yield run


def forced(version, form):
    """Unlike the search, this lets no fault in the writing pass."""
    sites = version.sites(Stage((form,)))
    for site in sites[:2]:
        cut = cut_of(version.analysis, site.uses, site.with_context)
        onnx.checker.check_model(patched(version.analysis, [site.patch], *cut).path, full_check=True)
    return Version(patched(version.analysis, [site.patch for site in sites]), version, sites) if sites else version


def saved(version, folder):
    version.document.save(folder / "out.onnx")
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return onnx.load(folder / "out.onnx")


def unquantized(model):
    """The kinds of node that a runtime would not take for integer work."""
    nodes, needed = [], {port.name for port in model.graph.output}
    for node in reversed(model.graph.node):
        if node.output[0] in needed:
            nodes.append(node)
            needed.update(node.input)
    makers = {node.output[0]: node.op_type for node in nodes}
    return {
        node.op_type
        for node in nodes
        if node.op_type not in (*QUANTIZERS, "Identity")
        if {makers[x] for x in node.input if x in makers} - {"DequantizeLinear", "Conv" * (node.op_type == "Relu")}
        or {user.op_type for user in nodes if node.output[0] in user.input} - {"QuantizeLinear", "Relu"}
    }


CASES = [
    pytest.param(form, build, precision, id=f"{form}-{build.__name__}-{precision}")
    for table, precisions in ((SITES, PRECISIONS), (FLOAT_SITES, ["float"]))
    for form in FORMS
    for build in table.get(form.name, ())
    for precision in precisions
]


def test_every_form_has_a_site():
    assert {form.name for form in FORMS} == {*SITES, *FLOAT_SITES, "strips"}


@pytest.mark.parametrize(("form", "build", "precision"), CASES)
def test_a_site_keeps_its_values_scales_and_types(form, build, precision, opened, tmp_path):
    for seed in range(4):
        model, inputs = site_model(build, seed, precision)
        original = opened(model)
        version = forced(original, form)
        assert version is not original, seed
        result = saved(version, tmp_path)
        ((name, expected),) = reference(model, inputs).items()
        if precision == "float":
            assert snr_db(reference(result, inputs)[name], expected) > 110, seed
            continue
        np.testing.assert_array_equal(reference(result, inputs)[name], expected, str(seed))
        assert unquantized(result) <= unquantized(model), seed
        four_bits = [any(x.data_type == onnx.TensorProto.INT4 for x in m.graph.initializer) for m in (model, result)]
        assert four_bits[0] == four_bits[1], seed


def through_every_form(seed, dtype, opened, folder):
    """The names of the forms that found a site."""
    kind = {} if dtype != np.float32 else {"kind": list(KINDS)[seed % len(KINDS)]}
    model, inputs = random_model(seed, dtype, layers=5, **kind)
    version = opened(model)
    for stage in STAGES:
        version = forced(version, stage.forms[seed // len(KINDS) % len(stage.forms)])
    actual = reference(saved(version, folder), inputs)
    for name, expected in reference(model, inputs).items():
        assert snr_db(actual[name], expected) > 80, (seed, name)
    return {form.name for each in version.history() for form in each.forms}


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
def test_random_graphs_keep_their_values(dtype, opened, tmp_path):
    used = set().union(*(through_every_form(seed, dtype, opened, tmp_path) for seed in range(15)))
    assert len(used) >= (5 if dtype == np.float32 else 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
@pytest.mark.parametrize("seed", range(15, 215))
def test_more_random_graphs_keep_their_values(seed, dtype, opened, tmp_path):
    through_every_form(seed, dtype, opened, tmp_path)
