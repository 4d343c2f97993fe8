"""`npu targets`: the chips that have a name."""

import argparse

HELP = "list the chips"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Describe another chip in a TOML file that starts from one of these: base = "sm8650"'


def run(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from npu.dialects.sizes import format_size
    from npu.dialects.target import builtin_targets

    table = Table("target", "architecture", "memory", "usable", "cores", "matrix types", box=None, pad_edge=False)
    for chip in builtin_targets():
        architecture, physical, cores, types = chip.columns()
        memory = f"{format_size(physical)} {chip.MEMORY}"
        table.add_row(chip.name, architecture, memory, format_size(chip.usable_bytes), str(cores), types)
    Console().print(table)
