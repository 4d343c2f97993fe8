"""`npu disasm`: a compiled program for the Apple Neural Engine as `ane` IR."""

import argparse
import sys
from pathlib import Path

from npu.tools.arguments import output_path

HELP = "read a program for the Apple Neural Engine into IR"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="an .hwx or .ane file, or a bare task stream")
    add(
        "-o", "--output", type=output_path, metavar="OUT.mlir", help="write the IR here, with its kernel data beside it"
    )


def run(args: argparse.Namespace) -> None:
    from npu.compiler.frontends.ane import disassemble
    from npu.compiler.simulate.ane.checks import problems
    from npu.compiler.storage.files import require_distinct
    from npu.compiler.text.modules import print_module, write_module
    from npu.dialects.ane import TaskOp

    module = disassemble(args.file)
    for index, op in enumerate(op for op in module.walk() if isinstance(op, TaskOp)):
        for problem in problems(op.task):
            print(f"{args.file}: warning: task {index}: {problem}", file=sys.stderr)
    if args.output:
        require_distinct(args.output, [args.file])
        write_module(module, args.output, debuginfo=False)
    else:
        print(print_module(module), end="")
