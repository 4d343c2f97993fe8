"""Compiles the same networks from ONNX, from torch-mlir's linalg and TOSA, and from JAX's StableHLO.

    uv run --group torch --group frameworks --extra mlir python benchmarks/frameworks.py [--folder DIR] [NAME ...]

Each line has the error against the framework's own result, what was recognised, and our program's DRAM traffic beside
that of the ONNX export. Exports already in the folder are kept, and then the frameworks are not needed.
"""

import argparse
import time
from pathlib import Path

import numpy as np

NETWORKS = ("resnet18", "encoder", "decoder")
HELD_OUT = ("mobilenet", "convnext", "postnorm")
"""The conversion was written without these."""
FORMATS = {"onnx": "torch", "linalg.mlir": "torch", "tosa.mlir": "torch", "stablehlo.mlir": "jax"}
COMPOSITES = ("softmax", "layer_norm", "rms_norm", "gelu")


def export(name: str, folder: Path) -> None:
    import jax_networks
    import torch
    import torch_networks
    from torch_mlir import fx

    network, x = torch_networks.build(name)
    torch.onnx.export(network, (x,), folder / f"{name}.onnx", input_names=["input0"], verbose=False)
    for suffix, dialect in ("linalg", "linalg-on-tensors"), ("tosa", "tosa"):
        (folder / f"{name}.{suffix}.mlir").write_text(str(fx.export_and_import(network, x, output_type=dialect)))
    np.savez(folder / f"{name}.torch.npz", x=x.numpy(), y=network(x).numpy())

    x = (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).numpy()
    function = jax_networks.build(name, x)
    (folder / f"{name}.stablehlo.mlir").write_text(function.lower(x).as_text())
    np.savez(folder / f"{name}.jax.npz", x=x, y=function(x))


def measure(name: str, suffix: str, folder: Path, vtcm: str | None = None) -> dict:
    from npu.compiler import compile

    sample, started = np.load(folder / f"{name}.{FORMATS[suffix]}.npz"), time.process_time()
    program = compile(folder / f"{name}.{suffix}", "sm8650", vtcm=vtcm)
    seconds = time.process_time() - started
    (result,) = program.run({"input0": sample["x"]}).values()
    return {
        "error": float(np.linalg.norm(result - sample["y"]) / np.linalg.norm(sample["y"])),
        "found": recognised(folder / f"{name}.{suffix}"),
        "bytes": program.report["dram_read_bytes"] + program.report["dram_write_bytes"],
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NETWORKS + HELD_OUT, metavar="NAME")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/npu-opt/frameworks")
    parser.add_argument("--vtcm")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        if not (args.folder / f"{name}.jax.npz").exists():
            export(name, args.folder)


if __name__ == "__main__":
    main()
