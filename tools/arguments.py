"""Arguments that several commands share."""

import argparse
import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from npu.dialects.errors import NpuError, suggest
from npu.dialects.sizes import parse_size

PRECISIONS = ("native", "keep", "relaxed")
_PLANNING = ("effort", "max_error", "max_recompute", "objective")
_LONGEST_TIMEOUT_S = 1_000_000
_EVERY_INPUT = "every input"
_COUNT = "0*[0-9]{1,18}"


def add_model_arguments(
    parser: argparse.ArgumentParser,
    kinds: str = "an .onnx or .mlir file, an .mlpackage, or FILE.py:FUNCTION",
    many_samples: bool = False,
) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=kinds)
    sizes = parser.add_argument_group("fixing sizes and inputs")
    sizes.add_argument("--shape", type=_shape, action=_Table, metavar="NAME=1x128", help="the shape of an input")
    sizes.add_argument("--dim", type=_dim, action=_Table, metavar="NAME=128", help="the value of a symbolic size")
    if many_samples:
        sizes.add_argument("--inputs", action="append", metavar="SAMPLE.npz", help="a sample or a folder; repeat it")
    else:
        sizes.add_argument(
            "--inputs", metavar="SAMPLE.npz", help="a sample, which also shows overflow and precision loss"
        )
    _add_bind_argument(sizes)


def _add_bind_argument(parser: argparse._ActionsContainer) -> None:
    meaning = "make an input a constant: a number, true, false, a list such as [1,2], or FILE.npz that holds NAME"
    parser.add_argument("--bind", type=_binding, action=_Table, metavar="NAME=VALUE", help=meaning)


def reading(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `compile` that `add_model_arguments` gathers."""
    return {"shapes": args.shape, "dims": args.dim, "inputs": args.inputs, "bind": bindings(args)}


def bindings(args: argparse.Namespace) -> dict[str, Any]:
    """`--bind`, with its files read."""
    from npu.compiler.storage.arrays import read_arrays

    values = dict(args.bind or {})
    for name, value in values.items():
        if isinstance(value, Path):
            if name not in (arrays := read_arrays(str(value))):
                raise NpuError(f"there is no array {name!r} to bind; {suggest(name, arrays)}", str(value))
            values[name] = arrays[name]
    return values


def add_dtype_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "the type of a NumPy function's inputs (default: float32), or of one, as in labels=int32"
    parser.add_argument(
        "--dtype", type=_dtype, action=_Table, metavar="[NAME=]{float32,bfloat16,float16,...}", help=meaning
    )


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", type=_shape, action=_Table, metavar="NAME=4096x1024", help="the shape of an input")
    add_dtype_argument(parser)
    _add_bind_argument(parser)


def model_of(args: argparse.Namespace) -> Any:
    """MODEL, with `--dtype` applied."""
    return args.model if args.dtype is None else typed_kernel(args.model, args)


def typed_kernel(name: str, args: argparse.Namespace) -> Any:
    from npu.compiler.frontends.numpy import NumpyKernel

    dtypes = dict(args.dtype or {})
    return NumpyKernel.named(name, dtypes.pop(_EVERY_INPUT, None), dtypes)


def add_planning_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-O", dest="effort", type=int, choices=(0, 1, 2), help="0: heuristics only; 1: default; 2: search longer")
    add("--max-error", type=ratio, metavar="RATIO", help="the error allowed on the sample (default: 0.01)")
    add("--max-recompute", type=ratio, metavar="RATIO", help="the share of work that may be recomputed (default: 0.25)")
    add("--objective", choices=("bytes", "latency"), help="the least traffic (default), or the least modelled time")


def planning(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `compile` that `add_planning_arguments` gathers."""
    return {name: getattr(args, name) for name in _PLANNING}


def add_vendor_arguments(parser: argparse.ArgumentParser, without: str = "this one") -> None:
    """For the commands that run Qualcomm's compiler."""
    add = parser.add_argument
    add("--target", required=True, metavar="CHIP", help="a chip from `npu targets`, or a TOML file")
    add("--vtcm", type=size, metavar="SIZE", help="what Qualcomm's compiler is given, such as 2MiB (default: all)")
    add("--check-with", metavar="PYTHON", help=f"an interpreter that has onnxruntime-qnn (default: {without})")
    add("--check-timeout", type=_seconds, metavar="SECONDS", help="CPU time for a run of that compiler (default: 300)")


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the user gave, as keywords."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _seconds(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= _LONGEST_TIMEOUT_S):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of seconds from 1 to {_LONGEST_TIMEOUT_S}")
    return int(text)


def output_path(text: str) -> Path:
    """`Path("")` is the current folder, which an unset shell variable should not fill."""
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return Path(text)


def size(text: str) -> int:
    try:
        return parse_size(text)
    except NpuError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def ratio(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more; write 25% as 0.25")
    return number


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(rf"(.+)=({_COUNT}(?:[x,]{_COUNT})*)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and sizes; write it like ids=1x128")
    return match[1], tuple(map(int, re.split("[x,]", match[2])))


def _dtype(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    return name or _EVERY_INPUT, kind


def _dim(text: str) -> tuple[str, int]:
    match = re.fullmatch(rf"(.+)=({_COUNT})", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a size; write it like batch=1")
    return match[1], int(match[2])


def _binding(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    if name and value.lower().endswith(".npz"):
        return name, Path(value)
    with suppress(ValueError, RecursionError):
        if name:
            return name, json.loads(value.replace("True", "true").replace("False", "false"))
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a name and a value; write it like rate=16000, cached=true, size=[2,3] or mask=sample.npz"
    )


class _Table(argparse.Action):
    """Gathers a repeated NAME=VALUE flag into a dict."""

    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, pair: object, *_: object) -> None:
        assert isinstance(pair, tuple)
        name, value = pair
        table = getattr(args, self.dest) or {}
        if table.setdefault(name, value) != value:
            raise argparse.ArgumentError(self, f"{name!r} is given two different values")
        setattr(args, self.dest, table)
