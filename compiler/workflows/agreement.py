"""Measures a finished program against its model, for the pipelines that cannot measure their own error."""

from npu.compiler.frontends.models import Imported
from npu.compiler.program import Program
from npu.dialects import nn
from npu.dialects.ir import entry, input_names, output_names
from npu.dialects.nn.sample import sample_of
from npu.passes.graph.precision.accuracy import MAX_ERROR, relative_error


def measure_error(program: Program, model: Imported) -> None:
    """Run both on the model's sample, and put the error of the worst output in the report."""
    function, report = entry(model.module), program.report
    sample = sample_of(function)
    assert sample is not None
    actual = program.run(dict(zip(input_names(function), sample, strict=True)))
    expected = dict(zip(output_names(function), nn.run_block(function.body.block, sample), strict=True))
    errors = {name: float(f"{relative_error(actual[name], array):.2g}") for name, array in expected.items()}
    worst = max(errors, key=errors.__getitem__)
    report["precision_error"] = errors[worst]
    if errors[worst] > MAX_ERROR:
        types = " and ".join(sorted({change["to"] for change in report["precision_changes"]}))
        report["warnings"].append(
            f"computing in {types} on {report['target']} gives output {worst!r} an error of {errors[worst]:g} on the "
            "sample; compile for sm8650 with the same sample to find the node where 16 bits lose most"
        )
