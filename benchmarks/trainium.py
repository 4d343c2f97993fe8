"""The Trainium superoptimizer on the kernels in examples/kernels. All kernel times are modelled, never measured.

python benchmarks/trainium.py search     CPU seconds from a cold cache, and for a second shape
python benchmarks/trainium.py grid       modelled time over the lower bound, on the grids of shapes
python benchmarks/trainium.py ablations  each kernel beside simpler compilers, and beside kernels written by hand
python benchmarks/trainium.py cases      the kernels of a language model, in tests/support/case_kernels.py
python benchmarks/trainium.py model      the timing model beside published measurements
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from npu.compiler.compilation import run_options
from npu.compiler.frontends.models import import_model
from npu.compiler.pipelines import NkiPipeline
from support.kernels import EXAMPLES, PUBLISHED, by_hand, case, case_shapes, example, modelled_seconds, shapes_of

GRIDS = {2: (1024, 2048, 4096, 8192, 16384), 3: (1024, 4096, 8192)}
ABLATIONS = {
    "no rewrites": {"rewrite": False},
    "no fusion": {"fuse": False},
    "op by op": {"rewrite": False, "fuse": False},
}
BY_HAND = ("cumsum", "rope")


def anchor(name):
    return EXAMPLES[name].get("anchor", {})


def report_of(args, name, sizes, **options):
    read = partial(import_model, example(name, args.dtype), shapes_of(name, sizes))
    return run_options(read, NkiPipeline(args.target, **options), lambda *_: None).report


def ratio(report):
    return report["latency_s"]["expected"] / report["lower_bound_s"]


def cpu_seconds(args, kernel, shapes, folder):
    """A whole `npu superopt` process without the float64 check, and how many verdicts the cache then holds."""
    command = [sys.executable, "-m", "npu.tools.cli", "superopt", f"{kernel.path}:{kernel.name}", "--no-check"]
    command += [f"--shape={key}={'x'.join(map(str, shape))}" for key, shape in shapes.items()]
    command += [f"--dtype={name}={dtype}" for name, dtype in kernel.dtypes.items()]
    command += ["--target", args.target, "--dtype", args.dtype, "--cache", f"{folder}/cache", "-o", f"{folder}/out"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    (proofs,) = Path(folder).glob("cache/*/proofs.json")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, len(json.loads(proofs.read_text()))


def search(args):
    print("| Kernel | Cold (s) | Verdicts | Second shape (s) | New verdicts |\n|---|---|---|---|---|")
    times = []
    for name in args.kernels:
        with tempfile.TemporaryDirectory() as folder:
            cold, verdicts = cpu_seconds(args, example(name), shapes_of(name, anchor(name)), folder)
            warm, more = cpu_seconds(args, example(name), shapes_of(name, anchor(name) | {"M": 2048}), folder)
        times.append(cold)
        print(f"| {name} | {cold:.1f} | {verdicts} | {warm:.1f} | {more - verdicts} |", flush=True)
    print(f"cold: geometric mean {geometric_mean(times):.1f} s, worst {max(times):.1f} s")


def grid(args):
    print("| Kernel | Shapes | Geometric mean | Worst |\n|---|---|---|---|")
    everything = []
    for name in args.kernels:
        letters, fixed = EXAMPLES[name]["grid"].split(), anchor(name) | EXAMPLES[name].get("on_grid", {})
        points = [dict(zip(letters, sizes, strict=True)) for sizes in product(GRIDS[len(letters)], repeat=len(letters))]
        ratios = [ratio(report_of(args, name, fixed | point)) for point in points[:: args.every]]
        everything += ratios
        print(f"| {name} | {len(ratios)} | {geometric_mean(ratios):.2f} | {max(ratios):.2f} |", flush=True)
    print(f"{len(everything)} shapes: geometric mean {geometric_mean(everything):.3f}")


def ablations(args):
    print(f"| Kernel | Bound (us) | Ours | {' | '.join(ABLATIONS)} | by hand |\n{'|---' * 7}|")
    for name in args.kernels:
        reports = [report_of(args, name, anchor(name), **options) for options in ({}, *ABLATIONS.values())]
        times, bound = [report["latency_s"]["expected"] for report in reports], reports[0]["lower_bound_s"]
        cells = [f"{time / bound:.2f}" for time in times]
        written = name in BY_HAND and args.dtype == "float32"
        cells.append(f"{modelled_seconds(by_hand(name, args.target)) / bound:.2f}" if written else "")
        print(f"| {name} | {bound * 1e6:,.0f} | {' | '.join(cells)} |", flush=True)


def cases(args):
    print(
        "| Kernel | Search (s) | Modelled (us) | Over the bound | No rewrites, over ours | One core (us) |\n"
        + "|---" * 6
        + "|"
    )
    prompt, token = case_shapes(4096, 128, heads=8, groups=2), case_shapes(4096, 128, heads=32, groups=8, queries=1)
    rows = [(name, name, shapes) for name, shapes in prompt.items()]
    rows += [(f"{name}, one token", name, shapes) for name, shapes in token.items() if name.startswith("gqa")]
    own_keys = {"q": (32, 1, 128), **dict.fromkeys("kv", (32, 1024, 128))}
    rows.append(("attention, one token of 32 heads", "attention", own_keys))
    times, gains = [], []
    for title, name, shapes in rows:
        kernel = case(name, args.dtype)
        with tempfile.TemporaryDirectory() as folder:
            times.append(cpu_seconds(args, kernel, shapes, folder)[0])
            report = json.loads(Path(folder, "out", "report.json").read_text())
        plain, alone = (
            run_options(partial(import_model, kernel, shapes), NkiPipeline(args.target, **options), lambda *_: None)
            for options in ({"rewrite": False}, {"cores": 1})
        )
        ours, plain, alone = (x["latency_s"]["expected"] * 1e6 for x in (report, plain.report, alone.report))
        gains.append(plain / ours)
        print(
            f"| {title} | {times[-1]:.1f} | {ours:.1f} | {ratio(report):.2f} | {gains[-1]:.2f} | {alone:.1f} |",
            flush=True,
        )
    print(f"search: geometric mean {geometric_mean(times):.1f} s, worst {max(times):.1f} s")
    print(f"rewrites gain {geometric_mean(gains):.2f} times in geometric mean")


def model(args):
    print("| Kernel | Chip | Measured (ms) | Modelled (ms) | Error |\n|---|---|---|---|---|")
    for name, (target, measured) in PUBLISHED.items():
        time = modelled_seconds(by_hand(name, target))
        print(f"| {name} | {target} | {measured * 1e3:.4g} | {time * 1e3:.4g} | {time / measured - 1:+.0%} |")


def main():
    parts = {part.__name__: part for part in (search, grid, ablations, cases, model)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--kernels", nargs="+", choices=EXAMPLES, default=list(EXAMPLES), metavar="NAME")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth shape of a grid")
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
