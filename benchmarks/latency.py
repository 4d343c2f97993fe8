"""Fits the unknown speeds of the Hexagon chips to published device timings, and tests the fit on unseen models.

    python benchmarks/latency.py [--timings ../shared/hexagon/latencies.csv] [--cache DIR] [--write]

The timings are of programs from Qualcomm's compiler, and the model prices ours, so the fit absorbs the difference
between the two. Each row is predicted by a fit that saw no row of its model. `--write` puts the fit to all rows in
the chips' files.
"""

import argparse
import csv
import gc
import pickle
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np

from npu.compiler import compile
from npu.dialects import target
from npu.dialects.target import Speeds, load_chip
from npu.dialects.tensors import F16
from npu.passes.analysis.timing import Schedule
from npu.passes.hexagon.latency import Step, steps_of, time_steps

TIMINGS = Path(__file__).resolve().parents[2] / "shared" / "hexagon" / "latencies.csv"
CHIPS = {"QCS6490": "qcm6490", **{name: name.lower() for name in ("SM8450", "SM8550", "SM8650", "SM8750", "SM8850")}}
ANCHOR = "sm8650"
"""The one chip whose matrix rate is published. The others are fitted relative to it."""

GUESSES = {
    "call_ns": 200_000,
    "step_ns": 1000,
    "matrix_integer_gmacs": 18_000,
    "vector_float_percent": 50,
    "vector_integer_percent": 50,
    "dram_weight_percent": 100,
}
"""Where the fit starts for the anchor. They are not read from the chips' files, which have seen every model."""
PACE = {"matrix_float_gmacs": 1, "matrix_integer_gmacs": 1, "call_ns": -1, "step_ns": -1}
"""Each other chip has one unknown, its pace, which scales these figures by these powers."""
PACED = [chip for chip in CHIPS.values() if chip != ANCHOR]
PULL = 0.05
"""How strongly each unknown is held to its guess: to be off by a factor costs this much of a row that is."""
ROUNDS, NUDGE = 4, 0.02


class Row(NamedTuple):
    model: str
    precision: str
    chip: str
    seconds: float
    steps: list[Step]


def read_rows(timings: Path, cache: Path | None) -> list[Row]:
    programs: dict[tuple, list[Step]] = {}
    rows = []
    with timings.open(newline="") as file:
        for entry in csv.DictReader(file):
            if name := CHIPS.get(entry["soc"]):
                model, precision, chip = entry["model"], entry["precision"], load_chip(name)
                # Chips that differ only in speed, or in types that the model lacks, get the same program.
                key = model, precision, chip.capacity_bytes, chip.dma.max_stride
                if key not in programs:
                    programs[key] = program(model, precision, name, cache and cache / "-".join(map(str, key)))
                rows.append(Row(model, precision, name, float(entry["ms"]) / 1e3, programs[key]))
    return rows


def program(model: str, precision: str, chip: str, saved: Path | None) -> list[Step]:
    if saved and saved.exists():
        return pickle.loads(saved.read_bytes())
    print(f"compiling {model} in {precision} for {chip}", file=sys.stderr)
    steps = list(steps_of(compile(networks.build(model, precision == "w8a8"), chip).module).values())
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(pickle.dumps(steps))
    return steps


class Fit:
    """The unknowns are logarithms: of each guess's correction, and then of each chip's pace."""

    def __init__(self) -> None:
        self.known = {chip: load_chip(chip).speeds for chip in CHIPS.values()}

    def figures(self, chip: str, unknowns: np.ndarray) -> dict[str, float]:
        figures = {key: guess * np.exp(x) for (key, guess), x in zip(GUESSES.items(), unknowns, strict=False)}
        figures["matrix_float_gmacs"] = self.known[ANCHOR].matrix_float_gmacs
        # No data comes faster than the pins allow, and weights come no slower than other data.
        most = 100 * 100 / self.known[chip].dram_percent
        figures["dram_weight_percent"] = np.clip(figures["dram_weight_percent"], 100, most)
        pace = np.exp(unknowns[len(GUESSES) + PACED.index(chip)]) if chip in PACED else 1
        return {key: float(figure * pace ** PACE.get(key, 0)) for key, figure in figures.items()}

    def speeds(self, chip: str, unknowns: np.ndarray) -> Speeds:
        return replace(self.known[chip], **self.figures(chip, unknowns))

    def predict(self, row: Row, unknowns: np.ndarray) -> Schedule:
        return time_steps(row.steps, self.speeds(row.chip, unknowns))

    def solve(self, rows: list[Row]) -> np.ndarray:
        """Gauss-Newton on the logarithm of the expected time."""
        unknowns = np.zeros(len(GUESSES) + len(PACED))
        for _ in range(ROUNDS):
            misses, slopes = map(np.array, zip(*(self._linearised(row, unknowns) for row in rows), strict=True))
            system = np.vstack([slopes, PULL * np.eye(len(unknowns))])
            step = np.linalg.lstsq(system, -np.concatenate([misses, PULL * unknowns]))[0]
            unknowns += step / max(1, np.abs(step).max())
        return unknowns

    def _linearised(self, row: Row, unknowns: np.ndarray) -> tuple[float, list[float]]:
        speeds = self.speeds(row.chip, unknowns)
        expected = time_steps(row.steps, speeds).expected
        nudged = [self.speeds(row.chip, unknowns + NUDGE * unit) for unit in np.eye(len(unknowns))]
        times = [expected if other == speeds else time_steps(row.steps, other).expected for other in nudged]
        return np.log(expected / row.seconds), [np.log(time / expected) / NUDGE for time in times]


def held_out(rows: list[Row], fit: Fit) -> list[Schedule]:
    models = dict.fromkeys(row.model for row in rows)
    fits = {model: fit.solve([row for row in rows if row.model != model]) for model in models}
    return [fit.predict(row, fits[row.model]) for row in rows]


class Score(NamedTuple):
    mean_error: float
    worst_factor: float
    in_range: int


def score(rows: list[Row], predictions: list[Schedule]) -> Score:
    ratios = np.array([timed.expected / row.seconds for row, timed in zip(rows, predictions, strict=True)])
    return Score(
        np.abs(ratios - 1).mean(), np.maximum(ratios, 1 / ratios).max(), sum(map(is_in_range, rows, predictions))
    )


def show(rows: list[Row], predictions: list[Schedule]) -> None:
    print("model              type  chip     device ms  expected  overlapped  serial    ratio  bound")
    for row, timed in zip(rows, predictions, strict=True):
        times = "".join(f"{1e3 * time:10.3f}" for time in (row.seconds, timed.expected, timed.overlapped, timed.serial))
        bound = timed.bound + ", out of range" * (not is_in_range(row, timed))
        print(f"{row.model:18} {row.precision:5} {row.chip:8}{times}  {timed.expected / row.seconds:7.2f}  {bound}")
    error, factor, inside = score(rows, predictions)
    print(f"\nmean error {error:.1%}, worst factor {factor:.2f}, in range {inside} of {len(rows)}")


def is_in_range(row: Row, timed: Schedule) -> bool:
    return timed.overlapped <= row.seconds <= timed.serial


def write(chip: str, figures: dict[str, float]) -> None:
    """Replace each figure, and the line above it that says how it is known."""
    path = Path(target.__file__).with_name("chips") / f"{chip}.toml"
    text = path.read_text()
    for key, figure in figures.items():
        if key != "matrix_float_gmacs" or (chip != ANCHOR and F16 in load_chip(chip).matrix_types):
            entry = f"# fitted: to timings of Qualcomm's programs, by benchmarks/latency.py\n{key} = {round(figure):_}"
            text = re.sub(rf"^#.*\n{key} = .*$", entry, text, flags=re.MULTILINE)
    path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--timings", type=Path, default=TIMINGS, help="a table of model, precision, soc and ms")
    parser.add_argument("--cache", type=Path, help="keep the compiled programs' steps here; clear it to recompile")
    parser.add_argument("--write", action="store_true", help="put the fit to all rows in the chips' files")
    arguments = parser.parse_args()
    if not arguments.timings.is_file():
        parser.error(f"there is no table at {arguments.timings}; give one with --timings")
    rows, fit = read_rows(arguments.timings, arguments.cache), Fit()
    gc.freeze()  # the steps live to the end, and collecting would walk them again and again
    show(rows, held_out(rows, fit))
    unknowns = fit.solve(rows)
    for chip in CHIPS.values():
        figures = fit.figures(chip, unknowns)
        print(chip, *(f"{key}={figure:.0f}" for key, figure in figures.items()))
        if arguments.write:
            write(chip, figures)


if __name__ == "__main__":
    main()
