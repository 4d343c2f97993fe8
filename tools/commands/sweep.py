"""`npu sweep`: one model across chips, budgets and precisions."""

import argparse
from collections.abc import Callable
from typing import TypeVar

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

HELP = "compile a model for several chips, budgets and precisions, to find where it stops fitting"
T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_dtype_argument(parser)
    add = parser.add_argument
    add("--target", type=_list_of(str), required=True, metavar="CHIP,...", help="names or TOML files")
    add("--vtcm", type=_list_of(size), default=(), metavar="SIZE,...", help="budgets (default: from 1MiB up)")
    add("--precision", type=_list_of(_precision), default=(), metavar="MODE,...", help=", ".join(PRECISIONS))
    add("-o", "--output", type=output_path, metavar="DIR", help="a folder for sweep.csv and sweep.svg")
    add_planning_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler import sweep
        from npu.compiler.report.sweep_plot import format_svg
        from npu.compiler.report.sweep_table import format_csv, format_table
        from npu.compiler.storage.files import require_writable, write_folder

        if args.output:
            require_writable(args.output, is_folder=True)
        points = sweep(
            model_of(args), args.target, args.vtcm, args.precision, progress=progress, **reading(args), **planning(args)
        )
    print(format_table(points))
    if args.output:
        write_folder(args.output, {"sweep.csv": format_csv(points), "sweep.svg": format_svg(points)})


def _list_of(convert: Callable[[str], T]) -> Callable[[str], list[T]]:
    def parse(text: str) -> list[T]:
        parts = [part.strip() for part in text.split(",")]
        if not all(parts):
            raise argparse.ArgumentTypeError(f"{text!r} has an empty entry; separate entries with single commas")
        return list(map(convert, parts))

    return parse


def _precision(text: str) -> str:
    if text not in PRECISIONS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(PRECISIONS)}")
    return text
