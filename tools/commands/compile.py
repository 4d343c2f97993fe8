"""`npu compile`: a model to a compile folder."""

import argparse
from pathlib import Path

from npu.tools.arguments import (
    PRECISIONS,
    add_dtype_argument,
    add_model_arguments,
    add_planning_arguments,
    model_of,
    output_path,
    planning,
    reading,
    size,
)
from npu.tools.progress import progress_bar

HELP = "compile a model for a chip, and say what it costs"
_OPTIONS = ("vtcm", "precision", "keep_wide", "original", "advise", "attested_only", "payload_offset", "caches")


def offset(text: str) -> int:
    return int(text, 0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, many_samples=True)
    add_dtype_argument(parser)
    add = parser.add_argument
    add("--target", required=True, metavar="CHIP", help="a name from `npu targets`, or a TOML file")
    add("-o", "--output", type=output_path, required=True, metavar="DIR", help="the compile folder")
    add("--vtcm", type=size, metavar="SIZE", help="the on-chip budget, such as 2MiB (default: all of it)")
    add(
        "--precision",
        choices=PRECISIONS,
        help="use the chip's matrix type (default), change no type, or lower only what --max-error allows",
    )
    add("--keep-wide", action="append", default=[], metavar="NODE", help="a node that keeps its float type; repeat it")
    add("--original", type=Path, metavar="FLOAT.onnx", help="what a quantized model was made from, to compare with")
    add_planning_arguments(parser)
    add("--advise", action="store_true", help="compile again to find the smallest budget that fits, and what helps")
    add("--emit", choices=("c",), help="also write the program as C for the Hexagon DSP")
    add("--attested-only", action="store_true", default=None, help="Neural Engine: refuse tasks that are guesses")
    add(
        "--payload-offset",
        type=offset,
        metavar="0x800|0x1000",
        help="Neural Engine: where the tasks start in model.ane (default: 0x1000)",
    )
    add(
        "--caches",
        choices=("in-place", "copied", "growing"),
        help="Neural Engine, Trainium: how KV caches are written; on the Neural Engine, a growing one takes any "
        "past_length (default: in-place)",
    )


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler import compile
        from npu.compiler.storage.files import require_writable

        require_writable(args.output, is_folder=True)
        options = {name: getattr(args, name) for name in _OPTIONS} | planning(args)
        program = compile(model_of(args), args.target, progress=progress, **reading(args), **options)
        progress("writing", 1, 1)
        program.save(args.output, args.emit)
    print(program.summary())
