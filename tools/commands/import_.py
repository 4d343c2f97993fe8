"""`npu import`: a model as IR."""

import argparse

from npu.tools.arguments import add_dtype_argument, add_model_arguments, model_of, output_path

HELP = "turn a model into IR, for npu-opt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_dtype_argument(parser)
    parser.add_argument(
        "-o", "--output", type=output_path, required=True, metavar="OUT.mlir", help="the weights go to OUT.safetensors"
    )


def run(args: argparse.Namespace) -> None:
    from npu.compiler.frontends.models import import_model
    from npu.compiler.storage.files import require_distinct
    from npu.compiler.text.modules import write_module

    require_distinct(args.output, [args.model, args.inputs])
    write_module(import_model(model_of(args), args.shape, args.dim, args.inputs).module, args.output)
