"""`npu run`: a program in the simulator, or its C under QEMU."""

import argparse
import json
import sys
from pathlib import Path

from npu.dialects.errors import NpuError
from npu.tools.arguments import output_path

HELP = "run a compiled program, or IR at any level, in the simulator"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", type=Path, metavar="PROGRAM", help="a compile folder, or an .mlir, .hwx or .ane file")
    add("--inputs", required=True, metavar="IN.npz", help="an array for each input, by the model's names")
    add("-o", "--output", type=output_path, required=True, metavar="OUT.npz", help="where to write the outputs")
    add(
        "--counters",
        type=output_path,
        metavar="FILE.json",
        help="where to write the traffic that the simulator counted",
    )
    add(
        "--on",
        choices=("simulator", "qemu"),
        default="simulator",
        help="qemu builds a Hexagon program's C with clang, and runs that (default: simulator)",
    )


def run(args: argparse.Namespace) -> None:
    from npu.compiler.program import files_of, load
    from npu.compiler.storage.arrays import serialize_arrays, storable
    from npu.compiler.storage.files import (
        Contents,
        is_stream,
        require_distinct,
        require_writable,
        write_together,
        write_whole,
    )

    sources = [*files_of(args.program), args.inputs]
    require_distinct(args.output, sources)
    if args.counters and args.on == "qemu":
        raise NpuError("only the simulator counts traffic; leave out --counters or --on qemu")
    if args.counters:
        require_distinct(args.counters, [*sources, args.output])
    for path in filter(None, (args.output, args.counters)):
        require_writable(path)
    result = load(args.program).simulate(args.inputs, args.on)
    outputs, notes = storable(result.outputs)
    for note in (*result.notes, *notes):
        print(f"npu: note: {note}", file=sys.stderr)
    files: dict[Path, Contents] = {args.output: serialize_arrays(outputs)}
    if args.counters:
        if not result.counters:
            raise NpuError("IR above the vtcm level moves no bytes; leave out --counters", str(args.program))
        files[args.counters] = json.dumps(result.counters, indent=2) + "\n"
    write_together({path: data for path, data in files.items() if not is_stream(path)})
    for path in filter(is_stream, files):
        write_whole(path, files[path])
