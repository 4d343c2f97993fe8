"""Seeded random ONNX models through each back end, on chips small enough to force spills, against onnxruntime.

    uv run python benchmarks/random_graphs.py [hexagon] [ane] [trainium] [--seeds 0:2000] [--jobs 4]

A seed fixes the graph, the chip, its capacity and the options. The exit status is 1 if a graph is wrong, or if more
than 2% of a back end's are refused.
"""

import argparse
import os
import re
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.random_graphs.trials import FAMILIES, Outcome, Trial, attempt, trial_of

MOST_REFUSED = 0.02
PROGRESS_EVERY = 250
HANG_CPU_S = 120


def give_up(*_: object) -> None:
    raise TimeoutError(f"still running after {HANG_CPU_S} CPU s")


def timed_attempt(trial: Trial) -> tuple[Trial, Outcome, float]:
    start = time.process_time()
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_S)
    try:
        outcome = attempt(trial)
    except Exception:
        outcome = Outcome("wrong", traceback.format_exc(limit=-4))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return trial, outcome, time.process_time() - start


def gather(results: Iterable[tuple[Trial, Outcome, float]]) -> tuple[list[Outcome], float]:
    """The outcomes and their CPU seconds. Each failure is printed as it comes."""
    outcomes, total_s = [], 0.0
    for trial, outcome, seconds in results:
        outcomes.append(outcome)
        total_s += seconds
        if outcome.verdict != "right":
            again = f"uv run python benchmarks/random_graphs.py {trial.family} --seeds {trial.seed}"
            print(f"{outcome.verdict}: {again}\n  {trial.graph}, {trial.pipeline()}\n  {outcome.cause}", flush=True)
        if len(outcomes) % PROGRESS_EVERY == 0:
            print(f"{trial.family}: seed {trial.seed} after {total_s:.0f} CPU s", file=sys.stderr)
    return outcomes, total_s


def row(family: str, outcomes: list[Outcome], seconds: float) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    right = [outcome for outcome in outcomes if outcome.verdict == "right"] or [Outcome("right")]
    cells = (
        *(family, len(outcomes), counts["right"], counts["refused"], counts["wrong"]),
        f"{sum(outcome.spilled for outcome in outcomes) / len(outcomes):.0%}",
        f"{mean(outcome.ops for outcome in right):.0f}",
        f"{max(outcome.error for outcome in right):.2f}",
        f"{seconds / len(outcomes):.2f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def seeds(text: str) -> range:
    first, _, end = text.partition(":")
    chosen = range(int(first), int(end or int(first) + 1))
    if not chosen or chosen.start < 0:
        raise ValueError(text)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="BACK_END", help=f"any of {', '.join(FAMILIES)}; default: all")
    parser.add_argument("--seeds", type=seeds, default=range(2000), help="one seed, or FIRST:END without END")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    options = parser.parse_args()
    if options.jobs < 1 or set(options.families) - set(FAMILIES):
        parser.error(f"the back ends are {', '.join(FAMILIES)}, and --jobs is at least 1")
    with ProcessPoolExecutor(options.jobs) as pool:
        each = pool.map if options.jobs > 1 else map
        runs = {
            family: gather(each(timed_attempt, [trial_of(family, seed) for seed in options.seeds]))
            for family in options.families or FAMILIES
        }
    print("\n| Back end | Graphs | Right | Refused | Wrong | Spilled | Mean ops | Worst error | CPU s a graph |")
    print("|---" * 9 + "|", *(row(family, *run) for family, run in runs.items()), sep="\n")
    failed = False
    for family, (outcomes, _) in runs.items():
        causes = Counter(re.sub(r"\b\d[\d,.x]*", "N", x.cause) for x in outcomes if x.verdict == "refused")
        for cause, count in causes.most_common():
            print(f"{family} refused {count}: {cause}")
        failed |= causes.total() > MOST_REFUSED * len(outcomes) or any(x.verdict == "wrong" for x in outcomes)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
