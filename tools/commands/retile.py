"""`npu retile`: an ONNX model to an ONNX model that Qualcomm's compiler spills less with."""

import argparse

from npu.tools.arguments import add_model_arguments, add_vendor_arguments, given, output_path, ratio, reading
from npu.tools.progress import progress_bar

HELP = "rewrite an ONNX model so that Qualcomm's own compiler moves fewer bytes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, kinds="an .onnx file")
    add = parser.add_argument
    add("-o", "--output", type=output_path, required=True, metavar="OUT.onnx", help="the retiled model")
    add_vendor_arguments(parser, without="none, and it is not run")
    add("--max-recompute", type=ratio, metavar="RATIO", help="the share of work that may be recomputed (default: 0.25)")


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler.workflows.retile import retile

        options = given(args, "vtcm", "max_recompute", "check_with", "check_timeout")
        result = retile(args.model, args.output, args.target, progress=progress, **reading(args), **options)
    print(result.summary())
