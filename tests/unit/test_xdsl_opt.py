"""`xdsl-opt` reads every level, and its own `cse` and `dce` keep the values there."""

import numpy as np
import onnx
import pytest
from xdsl.xdsl_opt_main import xDSLOptMain

from npu.compiler.frontends.models import import_model
from npu.compiler.pipelines import PIPELINES
from npu.compiler.program import Program
from npu.compiler.text.modules import print_module, read_module, write_module
from npu.dialects.ir import entry
from npu.passes.levels import level_of
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.onnx_graphs import Net
from support.reference_models import reference_model

LEVELS = {
    "hexagon-pipeline{vtcm=%s}": ["nn", "tile", "vtcm", "hexagon"],
    "ane-pipeline": ["nn", "ane"],
    "nki-pipeline{effort=0}": ["nn", "nugraph", "nki"],
}


def assert_kept(module, inputs, folder):
    write_module(module, folder / "in.mlir")
    xDSLOptMain(args=[str(folder / "in.mlir"), "-p", "cse,dce", "-o", str(folder / "out.mlir")]).run()
    weights = next(folder.glob("in.safetensors"), None)
    before, after = (Program(read_module(folder / f"{name}.mlir", weights)).run(inputs) for name in ("in", "out"))
    for name, expected in before.items():
        np.testing.assert_array_equal(after[name], expected)


def through(pipeline, model, inputs, folder):
    """The levels that were checked, each as the last pass at that level left it."""
    module, stages = import_model(model, {name: x.shape for name, x in inputs.items()}).module, {}

    def note(step):
        stages[level_of(entry(module))] = module.clone()

    run_pipeline(module, parse_pipeline(pipeline, PIPELINES), after=note)
    for stage in stages.values():
        assert_kept(stage, inputs, folder)
    return list(stages)


@pytest.mark.parametrize("pipeline", LEVELS)
def test_a_block_that_spills(pipeline, tmp_path):
    net = Net()
    x = net.input("x", (160, 96))
    weights = net.op("Softmax", net.op("MatMul", x, net.random(96, 160, scale=0.1)))
    onnx.save(net.model(net.op("Add", net.op("MatMul", weights, x), x), weights), tmp_path / "model.onnx")
    assert through(pipeline.replace("%s", "32KiB"), tmp_path / "model.onnx", net.sample, tmp_path) == LEVELS[pipeline]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pipeline"),
    [
        (name, pipeline)
        for name in ("minilm", "gated", "resnet50-qdq")
        for pipeline in LEVELS
        if name == "minilm" or "nki" not in pipeline
    ],
)
def test_reference_models(name, pipeline, tmp_path):
    path, inputs, _ = reference_model(name)
    assert through(pipeline.replace("%s", "2MiB"), path, inputs, tmp_path) == LEVELS[pipeline]


def test_an_instruction_of_a_kernel_is_an_op_in_the_generic_form():
    net = Net()
    module = import_model(net.model(net.op("MatMul", net.input("x", (8, 16)), net.input("w", (16, 4))))).module
    run_pipeline(module, parse_pipeline("nki-pipeline{effort=0}", PIPELINES))
    assert '  "nki.nc_matmul"(' in print_module(module, generic=True)
