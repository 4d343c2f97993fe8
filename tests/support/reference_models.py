"""The reference models of `benchmarks/models.py`, made on first use and kept in its cache."""

import runpy
from functools import cache

import numpy as np
from filelock import FileLock

from support.needs import ROOT, missing

NEEDS_TORCH = ("resnet50", "resnet50-qdq", "vit", "smollm-prefill", "smollm-decode")


@cache
def reference_model(name, script="models.py"):
    """The model's path, its sample, and onnxruntime's outputs for that."""
    maker = runpy.run_path(str(ROOT / "benchmarks" / script))
    folder = maker["default_folder"]()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / f"{name}.lock"):  # tests run in several processes
            path = maker["build"](folder, name)
    except ImportError as error:
        missing(f"making {name} needs {error.name or 'another package'}; run with `uv run --group torch`")
    except OSError as error:
        missing(f"making {name} needs a download from huggingface.co: {error}")
    return path, dict(np.load(path.with_suffix(".inputs.npz"))), dict(np.load(path.with_suffix(".expected.npz")))
