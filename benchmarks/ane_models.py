"""Reference models on the M1's Neural Engine: the time of `npu compile` and `npu run`, and the error of the bytes."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from agreement import worst_db
from models import build


def npu(*arguments):
    """The wall and CPU seconds of one whole command."""

    def clocks():
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    before = clocks()
    subprocess.run([sys.executable, "-m", "npu.tools.cli", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return clocks() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50", "minilm", "unet"])
    parser.add_argument("--folder", type=Path, help="where the models are kept (default: that of models.py)")
    args = parser.parse_args()
    print("model          compile s (CPU)   run s (CPU)     dB  attested  guesses  DRAM MB  modelled ms")
    for name in args.names:
        model = build(args.folder, name)
        sample, expected = model.with_suffix(".inputs.npz"), np.load(model.with_suffix(".expected.npz"))
        with tempfile.TemporaryDirectory() as folder:
            compiling = npu("compile", model, "--target", "m1", "--inputs", sample, "-o", folder)
            running = npu("run", folder, "--inputs", sample, "-o", f"{folder}/out.npz")
            report, outputs = json.loads(Path(folder, "report.json").read_text()), np.load(f"{folder}/out.npz")
            worst = worst_db(outputs, expected)
        attested, guesses = report["tasks"].values()
        print(
            f"{name:14} {compiling[0]:8.1f} ({compiling[1]:4.1f}) {running[0]:6.1f} ({running[1]:4.1f}) {worst:6.1f} "
            f"{attested:9} {guesses:8} {(report['ddr_read_bytes'] + report['ddr_write_bytes']) / 1e6:8.1f} "
            f"{report['latency_s']['expected'] * 1e3:12.2f}"
        )


if __name__ == "__main__":
    main()
