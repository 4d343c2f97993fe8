"""CPU seconds and quality of the placement solvers, on seeded synthetic programs under heavy memory pressure."""

import argparse
import random
import time

import highspy  # noqa: F401 - imported here so that the first row does not pay for it

from npu.passes.solvers.placement.plan import Buffer, Problem, Step
from npu.passes.solvers.placement.planner import place

CROUTON = 2048
CAPACITY = 2 << 20
MEGABYTE = 1e6


class Builder:
    def __init__(self):
        self.random = random.Random(0)
        self.buffers, self.steps = [], []

    def buffer(self, croutons, clean=False):
        self.buffers.append(Buffer(croutons * CROUTON, clean))
        return len(self.buffers) - 1


def layers(builder, length, tiles=24):
    """A convolutional network run layer by layer, with halos, residuals and weights in pieces."""
    choose = builder.random.choice
    previous = skipped = [builder.buffer(48, clean=True) for _ in range(tiles)]
    while len(builder.steps) < length:
        size, residual = choose([32, 48, 64, 96]), choose([False, False, True])
        weights = [builder.buffer(choose([36, 72, 144]), clean=True) for _ in range(choose([1, 2, 4]))]
        results = [builder.buffer(size) for _ in range(tiles)]
        for index, result in enumerate(results):
            reads = previous[max(index - 1, 0) : index + 2] + [skipped[index]] * residual
            builder.steps += [Step((weight, *reads), (result,)) for weight in weights]
        previous, skipped = results, results if residual else skipped


def tangle(builder, length, reach=60):
    """Buffers of any size, each step reading a recent one and an older one."""
    between = builder.random.randint
    results = [builder.buffer(64, clean=True)]
    for _ in range(length):
        reads = tuple(results[-between(1, min(back, len(results)))] for back in (3, reach))
        results.append(builder.buffer(between(4, 128)))
        builder.steps.append(Step(reads, (results[-1],)))


def print_row(*cells):
    print("".join(f"{cell:>13}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out effort 2")
    cases = [(3000, 1, 0), (3000, 1, 1), (3000, 1, 2), (20_000, 1, 1), (3000, 2, 1)]
    quick = parser.parse_args().quick
    print_row("program", "steps", "cores", "effort", "CPU s", "objective MB", "gap", "moved MB")
    for family in (layers, tangle):
        for length, cores, effort in cases:
            if quick and effort == 2:
                continue
            builder = Builder()
            family(builder, length)
            start = time.process_time()
            plan = place(Problem(builder.buffers, builder.steps, CAPACITY, cores=cores), effort)
            seconds = time.process_time() - start
            objective, moved = (f"{amount / MEGABYTE:.1f}" for amount in (plan.objective, plan.traffic.moved))
            print_row(family.__name__, length, cores, effort, f"{seconds:.2f}", objective, f"{plan.gap:.1%}", moved)


if __name__ == "__main__":
    main()
