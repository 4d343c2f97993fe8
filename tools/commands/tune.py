"""`npu tune`: a model to an equal one that takes less time under the vendor's own compiler."""

import argparse
import json

from npu.tools.arguments import add_model_arguments, add_vendor_arguments, given, output_path, ratio, reading
from npu.tools.progress import progress_bar

HELP = "rewrite a model so that it takes less time under Qualcomm's own compiler, or under Core ML"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, kinds="an .onnx file, or an .mlpackage", many_samples=True)
    add = parser.add_argument
    add("-o", "--output", type=output_path, required=True, metavar="OUT", help="the tuned .onnx or .mlpackage")
    add_vendor_arguments(parser)
    add("--objective", choices=("latency", "bytes"), help="the fewest cycles (default), or the least traffic")
    add("-O", dest="effort", type=int, choices=(0, 1, 2), help="0: needs no vendor compiler; 1: default; 2: longer")
    add("--precision", choices=("keep", "w8a8", "w8a16", "mixed"), help="quantize, calibrated on --inputs")
    add("--max-error", type=ratio, metavar="RATIO", help="the relative error that this may cause (default: 0.03)")
    add("--keep-wide", action="append", metavar="NODE", help="a node that stays in floats; repeat it")
    add("--report", type=output_path, metavar="tune.json", help="also write the figures as JSON")


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler.storage.files import require_distinct, require_writable, write_whole
        from npu.compiler.workflows.tune import tune

        if args.report:
            require_writable(args.report)
            require_distinct(args.report, [args.model, args.output])
        options = given(
            args, "vtcm", "check_with", "check_timeout", "objective", "effort", "precision", "max_error", "keep_wide"
        )
        result = tune(args.model, args.output, args.target, progress=progress, **reading(args), **options)
    if args.report:
        write_whole(args.report, json.dumps(result.report, indent=2) + "\n")
    print(result.summary())
