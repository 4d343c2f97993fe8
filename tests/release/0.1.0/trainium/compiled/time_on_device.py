"""Times each candidate in this folder on a Trainium device, and writes times.json for `npu superopt --times`.

It needs the Neuron SDK with PyTorch. Each time includes the launch, which is the same for all candidates.
"""

import json
import os
import runpy
import time
from pathlib import Path

TARGET = 'trn1'
CANDIDATES = {'57b8b0040b58': 'kernel.py', 'b4dc34d3be26': 'rival1.py', '7dca7a4b5478': 'rival2.py', '992d5d36185b': 'rival3.py'}
ARGUMENTS = [((16, 24), 'float32'), ((24, 16), 'float32')]
WARM_UPS, RUNS = 20, 100


def main():
    os.environ.setdefault("NEURON_PLATFORM_TARGET_OVERRIDE", TARGET)
    import torch
    import torch_xla.core.xla_model as xm

    folder = Path(__file__).parent
    inputs = [torch.rand(shape).to(getattr(torch, dtype)).to(xm.xla_device()) for shape, dtype in ARGUMENTS]
    times = {}
    for name, file in CANDIDATES.items():
        kernel = runpy.run_path(str(folder / file))["kernel"]
        for count in (WARM_UPS, RUNS):
            start = time.perf_counter()
            for _ in range(count):
                results = kernel(*inputs)  # Held, so that the step below does not drop the work.
                xm.mark_step()
                del results
            xm.wait_device_ops()
            times[name] = (time.perf_counter() - start) / count
        print(f"{file}: {times[name] * 1e6:.1f} us")
    (folder / "times.json").write_text(json.dumps(times, indent=2) + "\n")


if __name__ == "__main__":
    main()
