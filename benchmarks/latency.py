"""Fits the unknown speeds of the Hexagon chips to published device timings, and tests the fit on unseen models.

    uv run python benchmarks/latency.py [--timings FILE] [--hub DIR] [--cache DIR] [--write]

The timings are of programs from Qualcomm's compiler, and the model prices ours, so the fit absorbs the difference
between the two. Each row is predicted by a fit that saw no row of its model. `--hub` names a checkout of
qualcomm/ai-hub-models, which has timings of more networks: some join the fit, and the others only test it. `--write`
puts the fit in the chips' files.
"""

import argparse
import csv
import gc
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import further_networks
import networks
import numpy as np
import yaml

from npu.compiler import compile
from npu.dialects import target
from npu.dialects.target import Speeds, load_chip
from npu.dialects.tensors import F16
from npu.passes.analysis.timing import Schedule
from npu.passes.hexagon.latency import WorkItem, handed_bytes, steps_of, time_steps

TIMINGS = Path(__file__).resolve().parents[2] / "shared" / "hexagon" / "latencies.csv"
CHIPS = {"QCS6490": "qcm6490", **{name: name.lower() for name in ("SM8450", "SM8550", "SM8650", "SM8750", "SM8850")}}
HUB_DEVICES = {
    "Dragonwing RB3 Gen 2 Vision Kit": "qcm6490",
    "QCS8450 (Proxy)": "sm8450",
    "QCS8550 (Proxy)": "sm8550",
    "Samsung Galaxy S24": "sm8650",
    "Samsung Galaxy S25": "sm8750",
    "Snapdragon 8 Elite Gen 5 QRD": "sm8850",
}
NETWORKS = networks.NETWORKS | further_networks.FITTED | further_networks.UNSEEN
ANCHOR = "sm8650"
"""The one chip whose matrix rate is published. The others are fitted relative to it."""

GUESSES = {
    "call_ns": 200_000,
    "host_megabytes_per_s": 5000,
    "step_ns": 1000,
    "matrix_integer_gmacs": 18_000,
    "vector_float_percent": 100,
    "vector_integer_percent": 100,
    "softmax_melements_per_s": 3800,
    "dram_weight_percent": 110,
}
"""Where the fit starts for the anchor. They are not read from the chips' files, which have seen every model.

ViT is the table's only network with a softmax, so the guess at that rate comes from BERT, which is not in the table.
"""
PACED = [chip for chip in CHIPS.values() if chip != ANCHOR]
"""Each has two unknowns: a pace for all its speeds but DRAM's, and a further one for its float arithmetic."""
FLOAT_RATES = "matrix_float_gmacs", "vector_float_percent"
PULLS = np.repeat([0.05, 0.05, 0.2], [len(GUESSES), len(PACED), len(PACED)])
"""How strongly each unknown is held to its guess: to be off by a factor costs this much of a row that is."""
OUTLIER = 0.1
"""A row that is off by more than this counts by its distance, not by the square of it (Huber's loss)."""
ROUNDS, NUDGE = 7, 0.02


class Timing(NamedTuple):
    model: str
    precision: str
    chip: str
    seconds: float


class Row(NamedTuple):
    model: str
    precision: str
    chip: str
    seconds: float
    steps: list[WorkItem]
    handed: int

    def timed(self, speeds: Speeds) -> Schedule:
        return time_steps(self.steps, self.handed, speeds)


def read_table(path: Path) -> Iterator[Timing]:
    with path.open(newline="") as file:
        for entry in csv.DictReader(file):
            if chip := CHIPS.get(entry["soc"]):
                yield Timing(entry["model"], entry["precision"], chip, float(entry["ms"]) / 1e3)


def read_hub(checkout: Path, models: Iterable[str]) -> Iterator[Timing]:
    """Every timing of these models in float and in int8, on our chips, under the runtime that the table has."""
    for model in models:
        precisions = yaml.safe_load((checkout / "qai_hub_models/models" / model / "perf.yaml").read_text())[
            "precisions"
        ]
        for key, precision in ("float", "fp16"), ("w8a8", "w8a8"):
            for component in precisions.get(key, {}).get("components", {}).values():
                for device, chip in HUB_DEVICES.items():
                    if run := component["performance_metrics"].get(device, {}).get("qnn_dlc"):
                        yield Timing(model, precision, chip, run["inference_time_milliseconds"] / 1e3)


def compile_rows(timings: Iterable[Timing], cache: Path | None = None) -> list[Row]:
    programs, rows = {}, []
    for timing in timings:
        chip = load_chip(timing.chip)
        # Chips that differ only in speed, or in types that the model lacks, get the same program.
        key = timing.model, timing.precision, chip.capacity_bytes, chip.dma.max_stride
        if key not in programs:
            programs[key] = program(timing, cache and cache / "-".join(map(str, key)))
        rows.append(Row(*timing, *programs[key]))
    return rows


def program(timing: Timing, saved: Path | None) -> tuple[list[WorkItem], int]:
    if saved and saved.exists():
        return pickle.loads(saved.read_bytes())
    print(f"compiling {timing.model} in {timing.precision} for {timing.chip}", file=sys.stderr)
    module = compile(NETWORKS[timing.model](networks.Layers(timing.precision == "w8a8")), timing.chip).module
    counts = list(steps_of(module).values()), handed_bytes(module)
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(pickle.dumps(counts))
    return counts


class Fit:
    """The unknowns are logarithms: of each guess's correction, and then of the chips' paces."""

    def __init__(self) -> None:
        self.known = {chip: load_chip(chip).speeds for chip in CHIPS.values()}

    def figures(self, chip: str, unknowns: np.ndarray) -> dict[str, float]:
        figures = {key: guess * np.exp(x) for (key, guess), x in zip(GUESSES.items(), unknowns, strict=False)}
        anchor, known = self.known[ANCHOR], self.known[chip]
        figures["matrix_float_gmacs"] = anchor.matrix_float_gmacs
        # No data comes faster than the pins allow, and weights come no slower than other data.
        weights = np.clip(figures.pop("dram_weight_percent"), 100, 100 * 100 / known.dram_percent)
        pace, float_pace = np.exp(unknowns[len(GUESSES) + PACED.index(chip) :: len(PACED)]) if chip in PACED else (1, 1)
        for key in figures:
            figures[key] *= 1 / pace if key.endswith("_ns") else pace * float_pace if key in FLOAT_RATES else pace
            if key.startswith("vector"):  # these are shares of the chip's own units and clock
                figures[key] *= anchor.vector_units * anchor.clock_mhz / (known.vector_units * known.clock_mhz)
        return {key: float(figure) for key, figure in (figures | {"dram_weight_percent": weights}).items()}

    def speeds(self, chip: str, unknowns: np.ndarray) -> Speeds:
        return replace(self.known[chip], **self.figures(chip, unknowns))

    def predict(self, row: Row, unknowns: np.ndarray) -> Schedule:
        return row.timed(self.speeds(row.chip, unknowns))

    def solve(self, rows: list[Row]) -> np.ndarray:
        """Gauss-Newton on the logarithm of the expected time."""
        unknowns = np.zeros(len(PULLS))
        for _ in range(ROUNDS):
            misses, slopes = map(np.array, zip(*(self._linearised(row, unknowns) for row in rows), strict=True))
            weights = np.sqrt(OUTLIER / np.maximum(OUTLIER, np.abs(misses)))
            system = np.vstack([slopes * weights[:, None], np.diag(PULLS)])
            step = np.linalg.lstsq(system, -np.concatenate([misses * weights, PULLS * unknowns]))[0]
            unknowns += step / max(1, np.abs(step).max())
        return unknowns

    def _linearised(self, row: Row, unknowns: np.ndarray) -> tuple[float, list[float]]:
        speeds = self.speeds(row.chip, unknowns)
        expected = row.timed(speeds).expected
        nudged = [self.speeds(row.chip, unknowns + NUDGE * unit) for unit in np.eye(len(unknowns))]
        times = [expected if other == speeds else row.timed(other).expected for other in nudged]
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


def show(title: str, rows: list[Row], predictions: list[Schedule]) -> None:
    print(f"{title}\nmodel              type  chip     device ms  expected  overlapped  serial    ratio  bound")
    for row, timed in zip(rows, predictions, strict=True):
        times = "".join(f"{1e3 * time:10.3f}" for time in (row.seconds, timed.expected, timed.overlapped, timed.serial))
        bound = timed.bound + ", out of range" * (not is_in_range(row, timed))
        print(f"{row.model:18.18} {row.precision:5} {row.chip:8}{times}  {timed.expected / row.seconds:7.2f}  {bound}")
    error, factor, inside = score(rows, predictions)
    print(f"mean error {error:.1%}, worst factor {factor:.2f}, in range {inside} of {len(rows)}\n", flush=True)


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
    parser.add_argument("--hub", type=Path, help="a checkout of qualcomm/ai-hub-models, for twelve more networks")
    parser.add_argument("--cache", type=Path, help="keep the compiled programs' steps here; clear it to recompile")
    parser.add_argument("--write", action="store_true", help="put the fit in the chips' files")
    arguments = parser.parse_args()
    if not arguments.timings.is_file():
        parser.error(f"there is no table at {arguments.timings}; give one with --timings")
    if arguments.hub and not (arguments.hub / "qai_hub_models").is_dir():
        parser.error(f"{arguments.hub} is no checkout of https://github.com/qualcomm/ai-hub-models")
    table, further, unseen = (
        compile_rows(timings, arguments.cache)
        for timings in (
            read_table(arguments.timings),
            read_hub(arguments.hub, further_networks.FITTED) if arguments.hub else (),
            read_hub(arguments.hub, further_networks.UNSEEN) if arguments.hub else (),
        )
    )
    gc.freeze()  # the steps live to the end, and collecting would walk them again and again
    fit = Fit()
    predictions, unknowns = held_out(table + further, fit), fit.solve(table + further)
    show("The table's networks, each left out of the fit in turn", table, predictions[: len(table)])
    if arguments.hub:
        show("Further networks, each left out of the fit in turn", further, predictions[len(table) :])
        show("Networks that are in no fit", unseen, [fit.predict(row, unknowns) for row in unseen])
    for chip in CHIPS.values():
        figures = fit.figures(chip, unknowns)
        print(chip, *(f"{key}={figure:.0f}" for key, figure in figures.items()))
        if arguments.write:
            write(chip, figures)


if __name__ == "__main__":
    main()
