"""The public surface of the installed package, as a set of lines. A release's set must stay within every later one."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from dataclasses import MISSING, fields
from pkgutil import resolve_name

import npu.compiler
from npu.compiler.pipelines import PIPELINES
from npu.dialects.target import builtin_targets
from npu.passes.registry import PASSES, load_pass
from npu.tools import cli, opt

SHOWN = {
    "npu.compiler": "NpuError Program check compile load retile sweep tune",
    "npu.compiler.ane_attention": "CachedAttention CachedAttention.append CachedAttention.attend",
    "npu.compiler.frontends.onnx": "import_onnx",
    "npu.compiler.onnx_backend": "prepare run_model supports_device",
    "npu.compiler.plugin": "Form LocalForm OnnxValue Place Plugin Tensor TensorBuilder Uses apply",
    "npu.compiler.simulate": "run",
    "npu.dialects.ir": "OpError functions",
    "npu.dialects.nn": "Builder ComputeOp Div Mul constant_of constant_value derive",
    "npu.dialects.tensors": "is_float",
    "npu.passes.analysis.traffic": "",
    "npu.passes.graph.rewrite": "rewrite",
    "npu.passes.solvers.box_packing": "Cuboid pack_boxes",
    "npu.passes.solvers.packing": "Block pack",
}
"""The modules that the manual has shown, with the names it took from each."""


def commands():
    for command in cli._COMMANDS:
        yield from _flags(f"npu {command}", cli.run, [command])
    yield from _flags("npu", cli.run, [])
    yield from _flags("npu-opt", opt.main, [])


def _flags(title, run, arguments):
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        run([*arguments, "--help"])
    for entry in re.findall(r"^  (-.*?)(?:  |$)", text.getvalue(), re.MULTILINE):
        flags = re.findall(r"(?:^|, )(--?[\w-]+)", entry)
        yield from (f"{title} {flag}" for flag in flags)
        for choices in re.findall(r"\{(.*?)\}", entry):
            yield from (f"{title} {flags[-1]} {choice}" for choice in choices.split(","))


def passes():
    for name, cls in ({name: load_pass(name) for name in PASSES} | PIPELINES).items():
        yield f"pass {name}"
        for field in fields(cls):
            yield f"pass {name} {field.name}"
            if field.default is not MISSING:
                yield f"pass {name} {field.name} is optional"


def chips():
    for chip in builtin_targets():
        yield f"chip {chip.name}"
        yield from (f"key {chip.family} {key}" for key in type(chip).keys())  # noqa: SIM118


def python():
    members = [f"npu.compiler:Program.{name}" for name in vars(npu.compiler.Program) if not name.startswith("_")]
    for path in [*SHOWN, *members, *(f"{module}:{name}" for module, names in SHOWN.items() for name in names.split())]:
        found = resolve_name(path)
        yield f"python {path}"
        for position, parameter in enumerate(inspect.signature(found).parameters.values() if callable(found) else ()):
            yield f"python {path} {parameter.name}"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"python {path} {parameter.name} is at {position}"
            if parameter.default is not parameter.empty:
                yield f"python {path} {parameter.name} is optional"


def surface():
    return {*commands(), *passes(), *chips(), *python()}


def key_paths(value, path=""):
    """The keys of a report at every depth, as in `.nodes[].seconds`. Those of `busy_s` depend on the program."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict) and path != ".busy_s":
        return {found for key, item in value.items() for found in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}
    return set()
