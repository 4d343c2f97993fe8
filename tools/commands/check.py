"""`npu check`: what Qualcomm's own compiler will do with a model."""

import argparse
from pathlib import Path

from npu.dialects.errors import NpuError
from npu.tools.arguments import add_model_arguments, add_vendor_arguments, given, output_path, ratio, reading
from npu.tools.progress import progress_bar

HELP = "say what Qualcomm's own compiler will do with an ONNX model, and how long it will take"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, kinds="an .onnx file")
    add = parser.add_argument
    add_vendor_arguments(parser)
    add("--explain", action="store_true", help="find which nodes the cycles and spills come from")
    add("--baseline", type=Path, metavar="old.json", help="an earlier check; exit with 1 if the model has got worse")
    add("--tolerance", type=ratio, metavar="RATIO", help="the growth allowed over the baseline (default: 0.02)")
    add("-o", "--output", type=output_path, metavar="check.json", help="also write the figures as JSON")


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler.workflows.check import check

        options = given(args, "output", "vtcm", "explain", "baseline", "tolerance", "check_with", "check_timeout")
        result = check(args.model, args.target, progress=progress, **reading(args), **options)
    print(result.summary(), flush=True)
    if result.failures:
        raise NpuError("; ".join(result.failures), str(args.model))
