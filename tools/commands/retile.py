"""`npu retile`: an ONNX model to an ONNX model that Qualcomm's compiler spills less with."""

import argparse

from npu.tools.arguments import add_model_arguments, output_path, ratio, reading, size
from npu.tools.progress import progress_bar

HELP = "rewrite an ONNX model so that Qualcomm's own compiler moves fewer bytes"
_OPTIONS = ("vtcm", "max_recompute", "check_with", "check_timeout")
_LONGEST_TIMEOUT_S = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, kinds="an .onnx file")
    add = parser.add_argument
    add("--target", required=True, metavar="CHIP", help="a Hexagon chip from `npu targets`, or a TOML file")
    add("-o", "--output", type=output_path, required=True, metavar="OUT.onnx", help="the retiled model")
    add("--vtcm", type=size, metavar="SIZE", help="what Qualcomm's compiler is given, such as 2MiB (default: all)")
    add("--max-recompute", type=ratio, metavar="RATIO", help="the share of work that may be recomputed (default: 0.25)")
    add("--check-with", metavar="PYTHON", help="an interpreter with onnxruntime-qnn, to pick the best candidate")
    add("--check-timeout", type=_seconds, metavar="SECONDS", help="CPU time for a run of that compiler (default: 300)")


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler.storage.files import require_writable
        from npu.compiler.workflows.retile import retile

        require_writable(args.output)
        options = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
        result = retile(args.model, args.output, args.target, progress=progress, **reading(args), **options)
    print(result.summary())


def _seconds(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= _LONGEST_TIMEOUT_S):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of seconds from 1 to {_LONGEST_TIMEOUT_S}")
    return int(text)
