"""The device times that Qualcomm AI Hub publishes, and the networks that they are of, with random weights.

The times are Qualcomm's (BSD-3-Clause), and are read from its wheel:

    pip download --no-deps qai-hub-models==0.65.0
"""

import argparse
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import further_networks
import networks
import onnx
import yaml

NETWORKS = {
    "vit" if name == "vit_b_16" else name: network
    for name, network in (networks.NETWORKS | further_networks.FITTED | further_networks.UNSEEN).items()
}
"""By the wheel's names."""
FLOAT_ONLY = ("vit", "efficientnet_b0", "convnext_tiny", "convnext_base", "bert_base_uncased_hf")
FLOAT_ONLY += ("distil_bert_base_uncased_hf",)
"""Our builders do not quantize norms, softmaxes or gates."""
DEVICES = {
    "Dragonwing RB3 Gen 2 Vision Kit": "qcm6490",
    "Dragonwing IQ-9075 EVK": "qcs9100",
    "SA8255P ADP": "sa8255",
    "SA8295P ADP": "sa8295",
    "Samsung Galaxy S22 5G": "sm8450",
    "QCS8550 (Proxy)": "sm8550",
    "Samsung Galaxy S24": "sm8650",
    "Samsung Galaxy S25": "sm8750",
    "Samsung Galaxy S26": "sm8850",
}
"""Each is filed under the chip that has its SoC id in the wheel's table of chipsets."""


class Timing(NamedTuple):
    network: str
    precision: str
    """`float` or `w8a8`."""
    chip: str
    seconds: float


def wheel(text: str) -> Path:
    """The type of an argument that names the wheel."""
    if not zipfile.is_zipfile(text):
        raise argparse.ArgumentTypeError(f"{text} is no wheel; run `pip download --no-deps qai-hub-models==0.65.0`")
    return Path(text)


def timings(path: Path) -> Iterator[Timing]:
    """Of what `build` can make, under Qualcomm's own runtime, with every layer on the NPU."""
    with zipfile.ZipFile(path) as files:
        for network in NETWORKS:
            precisions = yaml.safe_load(files.read(f"qai_hub_models/models/{network}/perf.yaml"))["precisions"]
            for precision in ("float",) if network in FLOAT_ONLY else ("float", "w8a8"):
                for component in precisions.get(precision, {}).get("components", {}).values():
                    for device, chip in DEVICES.items():
                        run = component["performance_metrics"].get(device, {}).get("qnn_dlc", {})
                        if (layers := run.get("layer_counts")) and layers.get("npu") == layers["total"]:
                            yield Timing(network, precision, chip, run["inference_time_milliseconds"] / 1e3)


def build(network: str, precision: str) -> onnx.ModelProto:
    return NETWORKS[network](networks.Layers(quantized=precision == "w8a8"))
