"""CPU seconds to pack each NAME.CAPACITY.csv in a folder, beside what the greedy orders alone achieve."""

import argparse
import itertools
import random
import sys
import time
from pathlib import Path

from npu.compiler.workflows.pack import check_offsets, read_buffers
from npu.dialects.errors import NpuError
from npu.passes.solvers.packing.blocks import Block, pack

VARIANTS = {
    "plain": list,
    "shuffled": lambda blocks: random.Random(0).sample(blocks, len(blocks)),
    "reversed": lambda blocks: [Block(-block.upper, -block.lower, block.size) for block in blocks],
}


def greedy_need(blocks, capacity):
    """The multiple of the capacity, in steps of 1%, at which the greedy orders first fit."""
    return next(n for n in itertools.count(100) if pack(blocks, capacity * n // 100, 0).offsets is not None) / 100


def timed(blocks, capacity):
    """The CPU seconds taken, and whether a checked packing came of them."""
    start = time.process_time()
    offsets = pack(blocks, capacity).offsets
    seconds = time.process_time() - start
    if offsets is not None:
        check_offsets(blocks, offsets, capacity)
    return seconds, offsets is not None


def print_row(*cells):
    print("".join(f"{cell:>14}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = [path for path in sorted(parser.parse_args().folder.glob("*.*.csv")) if path.suffixes[-2][1:].isdecimal()]
    if not paths:
        parser.error("the folder has no file named like A.1048576.csv")
    print_row("instance", "buffers", "greedy needs", *VARIANTS)
    table = []
    for path in paths:
        name, capacity = path.stem.rsplit(".", 1)
        blocks = read_buffers(path).blocks
        table.append([timed(vary(blocks), int(capacity)) for vary in VARIANTS.values()])
        cells = [f"{seconds:.2f}" if fits else f"no fit {seconds:.2f}" for seconds, fits in table[-1]]
        print_row(name, len(blocks), f"{greedy_need(blocks, int(capacity)):.2f}x", *cells)
    columns = list(zip(*table, strict=True))
    print_row("total", "", "", *(f"{sum(seconds for seconds, _ in column):.2f}" for column in columns))
    print_row("fitted", "", "", *(f"{sum(fits for _, fits in column)}/{len(column)}" for column in columns))


if __name__ == "__main__":
    try:
        main()
    except NpuError as error:
        sys.exit(str(error))
