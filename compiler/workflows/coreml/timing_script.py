"""Times Core ML models on a Mac, with the CPU and the Neural Engine allowed. It needs coremltools.

Written by `npu tune`, which has run neither model. Inputs have their default shapes: random floats, integers of 0.
"""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np

MODELS: dict[str, str] = {}
WARM_UP, RUNS = 5, 50


def random_input(kind: Any) -> Any:
    if kind.HasField("imageType"):
        from PIL import Image

        mode = {"GRAYSCALE": "L", "GRAYSCALE_FLOAT16": "F"}.get(
            kind.imageType.ColorSpace.Name(kind.imageType.colorSpace)
        )
        return Image.new(mode or "RGB", (kind.imageType.width, kind.imageType.height))
    array = kind.multiArrayType
    if array.ArrayDataType.Name(array.dataType).startswith("INT"):
        return np.zeros(tuple(array.shape), np.int32)
    return np.random.default_rng(0).standard_normal(tuple(array.shape)).astype(np.float32)


def median_ms(path: Path) -> float:
    model = ct.models.MLModel(str(path), compute_units=ct.ComputeUnit.CPU_AND_NE)
    ports = model.get_spec().description
    ports = next((each for each in ports.functions if each.name == ports.defaultFunctionName), ports)
    inputs = {port.name: random_input(port.type) for port in ports.input}
    state = {"state": model.make_state()} if ports.state else {}
    times = []
    for _ in range(WARM_UP + RUNS):
        start = time.perf_counter()
        model.predict(inputs, **state)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UP:])


if __name__ == "__main__":
    if sys.platform != "darwin":
        sys.exit("Core ML runs only on a Mac; copy this script and its models to one")
    for label, name in MODELS.items():
        print(f"{label:7} {median_ms(Path(__file__).parent / name):9.3f} ms  {name}")
