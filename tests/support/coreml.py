"""Core ML packages for tests, and coremltools as the judge of their types and, where it can, of their values."""

from pathlib import Path

import numpy as np

from npu.compiler.frontends.models import import_model
from npu.compiler.mil.schema import protos
from npu.dialects.errors import NpuError
from support.needs import missing
from support.onnx_graphs import run_nn

IN, OUT = Path("model.mlpackage"), Path("tuned.mlpackage")


def coremltools():
    try:
        protos()
    except NpuError:
        missing("needs coremltools, the `coreml` extra")
    import coremltools

    return coremltools


def save(path, body, inputs, states=None, target="iOS18", passes="EMPTY"):
    """A package that coremltools writes. `body` gets its builder, then a value for each of the arrays."""
    ct = coremltools()
    from coremltools.converters.mil import Builder, Function, Program
    from coremltools.converters.mil.mil import types

    def specs(kind, arrays):
        return {name: kind(x.shape, dtype=types.numpy_type_to_builtin_type(x.dtype)) for name, x in arrays.items()}

    program, target = Program(), getattr(ct.target, target)
    ports = specs(Builder.placeholder, inputs) | specs(Builder.state_tensor_placeholder, states or {})
    with Function(ports, opset_version=target) as function:
        results = body(Builder, *function.inputs.values())
        function.set_outputs(list(results) if isinstance(results, tuple | list) else [results])
    program.add_function("main", function)
    return _convert(program, path, target, passes)


def _convert(program, path, target, passes):
    ct = coremltools()
    options = {"compute_precision": ct.precision.FLOAT32} if passes == "EMPTY" else {}
    pipeline = getattr(ct.PassPipeline, passes)
    ct.convert(program, minimum_deployment_target=target, pass_pipeline=pipeline, skip_model_load=True, **options).save(
        str(path)
    )
    return path


def load(path):
    """coremltools' own program for a package. Building it checks every op's parameters and declared types."""
    ct = coremltools()
    from coremltools.converters.mil.frontend.milproto.load import load

    model = ct.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    program = load(spec, spec.specificationVersion, model.weights_dir)
    program.validate()
    return program


def after_default_passes(path, output):
    ct = coremltools()
    version = ct.utils.load_spec(str(path)).specificationVersion
    return _convert(load(path), output, ct.target(version), "DEFAULT")


def operations(path, function="main"):
    found = coremltools().utils.load_spec(str(path)).mlProgram.functions[function]
    return list(found.block_specializations[found.opset].operations)


def assert_complete(path):
    """Core ML itself fills in no defaults, so the loader must have had none to fill in."""
    written = {op.outputs[0].name: set(op.inputs) for op in operations(path) if op.outputs}
    for op in load(path).functions["main"].operations:
        if not op.op_type.startswith(("const", "coreml_update_state")):
            assert set(op.inputs) == written[op.outputs[0].name], op


def evaluated(path, inputs):
    """The outputs by coremltools' own constant folding, or None if it cannot fold some op, such as a convolution."""
    ct, main = coremltools(), load(path).functions["main"]
    from coremltools.converters.mil import Builder, Function
    from coremltools.converters.mil.mil import types

    with Function({}, opset_version=ct.target.iOS18), np.errstate(all="ignore"):
        known = {
            x: Builder.const(val=np.asarray(inputs[name], types.nptype_from_builtin(x.dtype)).reshape(x.shape))
            for name, x in main.inputs.items()
        }
        for op in main.operations:
            if op.op_type.startswith("const"):
                value = op.outputs[0].val if op.op_type == "const" else op.materialized_val_inference()
                known[op.outputs[0]] = Builder.const(val=value)
            else:
                given = {
                    key: [*map(known.get, x)] if isinstance(x, tuple | list) else known[x]
                    for key, x in op.inputs.items()
                }
                # coremltools hands NumPy a `keep_dims` of a type that it refuses.
                kept = given.pop("keep_dims", None)
                result = getattr(Builder, op.op_type)(**given)
                known[op.outputs[0]] = result if kept is None else Builder.reshape(x=result, shape=op.outputs[0].shape)
    results = {x.name: known[x].val for x in main.outputs}
    return None if any(x is None for x in results.values()) else results


def run(path, inputs):
    """Our reading of a package."""
    inputs = {name: x.astype(np.int32) if x.dtype.kind in "iub" else x for name, x in inputs.items()}
    return run_nn(import_model(path, inputs=inputs).module, inputs)


def halves(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape, np.float32) * scale).astype(np.float16)
