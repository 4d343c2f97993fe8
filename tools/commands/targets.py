"""`npu targets`: the chips that have a name."""

import argparse

HELP = "list the chips"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Describe another chip in a TOML file that starts from one of these: base = "sm8650"'


def run(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from npu.dialects.sizes import format_size
    from npu.dialects.target import builtin_chips
    from npu.dialects.tensors import DTYPE_NAMES

    table = Table("target", "architecture", "VTCM", "usable", "cores", "matrix types", box=None, pad_edge=False)
    for chip in builtin_chips():
        types = " ".join(name for dtype, name in DTYPE_NAMES.items() if dtype in chip.matrix_types)
        sizes = map(format_size, (chip.vtcm_bytes, chip.usable_bytes))
        table.add_row(chip.name, f"{chip.family} v{chip.arch}", *sizes, str(chip.cores), types)
    Console().print(table)
