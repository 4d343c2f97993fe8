"""`npu pack`: addresses for a table of buffers."""

import argparse
import sys
from pathlib import Path

from npu.tools.arguments import output_path, size

HELP = "give each buffer in a CSV table an offset, within a capacity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("buffers", type=Path, help="a CSV file with the columns id,lower,upper,size")
    parser.add_argument("--capacity", type=size, required=True, metavar="SIZE", help="such as 1048576 or 1MiB")
    parser.add_argument("--budget", type=_nodes, metavar="NODES", help="how long to search; 0 tries only greedy orders")
    parser.add_argument("-o", "--output", type=output_path, metavar="FILE", help="default: standard output")


def run(args: argparse.Namespace) -> None:
    from npu.compiler.storage.files import require_writable, write_whole
    from npu.compiler.workflows.pack import format_buffers, place_buffers, read_buffers
    from npu.dialects.sizes import format_size
    from npu.passes.solvers.packing.blocks import DEFAULT_BUDGET

    if args.output:
        require_writable(args.output)
    table = read_buffers(args.buffers)
    offsets = place_buffers(table, args.capacity, DEFAULT_BUDGET if args.budget is None else args.budget)
    placed = format_buffers(table, offsets)
    if args.output is None:
        sys.stdout.buffer.write(placed)
    else:
        write_whole(args.output, placed)
        print(f"Placed {len(offsets)} buffers within {format_size(args.capacity)} ({args.capacity} bytes).")


def _nodes(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of search nodes; write it like 1000000")
    return int(text)
