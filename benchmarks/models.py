"""Makes the reference models: pretrained networks exported to ONNX as users export them, and three networks with
random weights (conv-stack, gated, unet) whose activations are far larger than any VTCM.

    uv run --group torch python benchmarks/models.py [--folder DIR] [NAME ...]

Each model becomes NAME.onnx, with NAME.inputs.npz (one sample) and NAME.expected.npz (onnxruntime's outputs for it).
The folder is $NPU_OPT_MODELS, or else ~/.cache/npu-opt/models, and models already there are kept. Only resnet50*,
vit and smollm-* need the `torch` dependency group.
"""

import argparse
import os
import shutil
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def picture(seed: int, size: int = 224) -> np.ndarray:
    """A normalised image with the smooth structure of a photograph, not white noise."""
    rng = np.random.default_rng(seed)
    octaves = [rng.normal(size=(1, 3, n, n)) for n in (2, 7, 28, 112)]
    image = sum(np.kron(o, np.ones((size // o.shape[-1],) * 2)) / (i + 1) for i, o in enumerate(octaves))
    return image.astype(np.float32)


def tokens(length: int, vocabulary: int = 30000) -> np.ndarray:
    return np.random.default_rng(length).integers(1000, vocabulary, (1, length), dtype=np.int64)


def trace(model, forward, inputs: dict, outputs: list[str], path: Path, dynamo: bool = True) -> dict:
    """Export forward(model, *inputs) with PyTorch's current exporter, or its older one."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *args):
            return forward(self.model, *args)

    args = tuple(torch.from_numpy(value) for value in inputs.values())
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(), args, path, input_names=list(inputs), output_names=outputs, dynamo=dynamo, verbose=False
        )
    return inputs


def classifier(repo: str, path: Path, dynamo: bool) -> dict:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(repo)
    return trace(model, lambda m, x: m(x).logits, {"pixel_values": picture(0)}, ["logits"], path, dynamo)


def resnet50(path: Path) -> dict:
    return classifier("microsoft/resnet-50", path, dynamo=False)


def vit(path: Path) -> dict:
    return classifier("google/vit-base-patch16-224", path, dynamo=True)


def resnet50_qdq(path: Path) -> dict:
    """Static int8 quantisation in QuantizeLinear/DequantizeLinear form, the usual NPU input."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Pictures(CalibrationDataReader):
        samples = iter({"pixel_values": picture(seed)} for seed in range(8))

        def get_next(self):
            return next(self.samples, None)

    source = build(path.parent, "resnet50")
    quantize_static(source, path, Pictures(), per_channel=True, activation_type=QuantType.QUInt8)
    return {"pixel_values": picture(0)}


def minilm(path: Path, length: int = 128) -> dict:
    """Published as ONNX with symbolic batch and sequence sizes; the sample is 1 x length."""
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    ids = tokens(length)
    mask = np.ones_like(ids)
    mask[:, -28:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def minilm_512(path: Path) -> dict:
    return minilm(path, 512)


class Net:
    """A small builder of image networks with random weights; the input is named x."""

    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def op(self, kind: str, *inputs, **attributes) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        names = [i if isinstance(i, str) else self.constant(i) for i in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, cin: int, cout: int, k: int = 3, relu: bool = True) -> str:
        weight = self.rng.normal(0, (2 / (k * k * cin)) ** 0.5, (cout, cin, k, k)).astype(np.float32)
        y = self.op("Conv", x, weight, pads=[k // 2] * 4)
        return self.op("Relu", y) if relu else y

    def save(self, y: str, height: int, width: int, path: Path) -> dict:
        x = np.ascontiguousarray(picture(0, 672)[:, :, :height, :width])
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)
        result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.stem, [source], [result], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return {"x": x}


def conv_stack(path: Path) -> dict:
    """Purely local: depth-first tiling can keep every activation on chip."""
    net = Net()
    x = net.conv("x", 3, 64)
    for _ in range(7):
        x = net.conv(x, 64, 64)
    return net.save(net.conv(x, 64, 3, relu=False), 256, 256, path)


def gated(path: Path) -> dict:
    """One large tensor must outlive its own global mean: spill it or compute it twice."""
    net = Net()
    x = net.conv(net.conv("x", 3, 64), 64, 64)
    x = net.op("Mul", x, net.op("Sigmoid", net.op("GlobalAveragePool", x)))
    return net.save(net.conv(x, 64, 3, relu=False), 256, 256, path)


def unet(path: Path, widths=(32, 64, 128, 256), height: int = 384, width: int = 384) -> dict:
    """Long skip connections that end in concatenations."""
    net, x, channels, skips = Net(), "x", 3, []
    for level, c in enumerate(widths):
        if level:
            skips.append((x, channels))
            x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        x, channels = net.conv(net.conv(x, channels, c), c, c), c
    for skip, c in reversed(skips):
        x = net.op("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode="nearest")
        x, channels = net.conv(net.conv(net.op("Concat", skip, x, axis=1), channels + c, c), c, c), c
    return net.save(net.conv(x, channels, 2, k=1, relu=False), height, width, path)


def load_llm():
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32, attn_implementation="eager")


def smollm_prefill(path: Path) -> dict:
    def forward(m, ids):
        return m(ids, use_cache=False, logits_to_keep=1).logits

    return trace(load_llm(), forward, {"input_ids": tokens(128)}, ["logits"], path)


def smollm_decode(path: Path, past: int = 511) -> dict:
    """One new token against a KV cache that a real prompt filled."""
    import torch
    from transformers import DynamicCache

    model, ids = load_llm(), tokens(past + 1)
    with torch.no_grad():
        filled = model(torch.from_numpy(ids[:, :past]), use_cache=True).past_key_values
    inputs = {"input_ids": ids[:, past:]}
    for i, layer in enumerate(filled.layers):
        inputs[f"past_key_values.{i}.key"] = layer.keys.contiguous().numpy()
        inputs[f"past_key_values.{i}.value"] = layer.values.contiguous().numpy()

    def forward(m, token, *flat):
        cache = DynamicCache()
        for i in range(len(flat) // 2):
            cache.update(flat[2 * i], flat[2 * i + 1], i)
        logits = m(token, past_key_values=cache, use_cache=True).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    outputs = ["logits"] + [name.replace("past_key_values", "present") for name in list(inputs)[1:]]
    return trace(model, forward, inputs, outputs, path)


MAKERS = minilm, minilm_512, conv_stack, gated, unet, resnet50, resnet50_qdq, vit, smollm_prefill, smollm_decode
MODELS = {make.__name__.replace("_", "-"): make for make in MAKERS}


def default_folder() -> Path:
    return Path(os.environ.get("NPU_OPT_MODELS") or Path.home() / ".cache" / "npu-opt" / "models")


def build(folder: Path | None, name: str) -> Path:
    """The path of a model in `folder`, or in the default one. It is made first if it is not there."""
    folder = folder or default_folder()
    path, expected = folder / f"{name}.onnx", folder / f"{name}.expected.npz"
    if expected.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    inputs = MODELS[name](path)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    runner = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = dict(zip([output.name for output in runner.get_outputs()], runner.run(None, inputs), strict=True))
    np.savez(folder / f"{name}.inputs.npz", **inputs)
    # The expected outputs mark the model as complete, so they appear last and whole.
    partial = expected.with_suffix(".partial.npz")
    np.savez(partial, **outputs)
    partial.replace(expected)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--folder", type=Path, help=f"default: {default_folder()}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(MODELS)}")
    for name in arguments.names or MODELS:
        print(build(arguments.folder, name), flush=True)


if __name__ == "__main__":
    main()
