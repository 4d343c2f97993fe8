"""Models that coremltools itself converts from PyTorch, imported and compared with PyTorch.

Usage: python benchmarks/coreml_from_torch.py FOLDER [NAME ...]. It needs the `torch` group and the `coreml` extra.
"""

import sys
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from agreement import worst_db
from torch.nn import functional

from npu.compiler.frontends.models import import_model
from npu.dialects import nn
from npu.dialects.ir import entry, input_names, output_names


def resnet18():
    import timm

    return timm.create_model("resnet18", pretrained=True), [{"image": torch.randn(1, 3, 224, 224)}]


class MiniLm(torch.nn.Module):
    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, ids, mask):
        bias = (1.0 - mask[:, None, None, :].float()) * -1e4
        return self.bert.encoder(self.bert.embeddings(ids, torch.zeros_like(ids)), bias)[0]


def minilm():
    ids, mask = torch.randint(1000, 20000, (1, 64), dtype=torch.int32), (torch.arange(64) < 50)[None].int()
    return MiniLm(), [{"ids": ids, "mask": mask}]


class Llama(torch.nn.Module):
    """Transformers' layers with random weights, and a KV cache that is Core ML state. The mask's width places it."""

    def __init__(self, context=32, **sizes):
        from transformers import LlamaConfig, LlamaForCausalLM

        super().__init__()
        config = LlamaConfig(num_hidden_layers=2, vocab_size=512, **sizes)
        self.llama = LlamaForCausalLM(config)
        shape = (2, 1, config.num_key_value_heads, context, config.head_dim)
        self.register_buffer("keys", torch.zeros(shape))
        self.register_buffer("values", torch.zeros(shape))

    def update(self, keys, values, layer, *_, **__):
        begin = self.end - keys.shape[2]
        self.keys[layer, :, :, begin : self.end] = keys
        self.values[layer, :, :, begin : self.end] = values
        return self.keys[layer, :, :, : self.end], self.values[layer, :, :, : self.end]

    def forward(self, ids, positions, mask):
        model, self.end = self.llama.model, mask.shape[-1]
        x = model.embed_tokens(ids)
        angles = model.rotary_emb(x, positions)
        for layer in model.layers:
            x = layer(x, attention_mask=mask, position_embeddings=angles, past_key_values=self)
        return self.llama.lm_head(model.norm(x))


def llama():
    """A prompt of five tokens, and then three more, one at a time."""
    steps = [
        {
            "ids": torch.randint(0, 512, (1, end - begin), dtype=torch.int32),
            "positions": torch.arange(begin, end, dtype=torch.int32)[None],
            "mask": torch.full((end, end), -torch.inf).triu(1)[None, None, begin:],
        }
        for begin, end in ((0, 5), (5, 6), (6, 7), (7, 8))
    ]
    return Llama(hidden_size=128, intermediate_size=256, num_attention_heads=4, num_key_value_heads=2), steps


class Assorted(torch.nn.Module):
    """Ops that coremltools cannot evaluate off a Mac, so that PyTorch is their only witness."""

    def __init__(self):
        super().__init__()
        layers = torch.nn
        self.layers = layers.ModuleList(
            [
                layers.Conv2d(8, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2),
                layers.ConvTranspose2d(8, 6, (3, 4), 2, 1, (1, 0), 2),
                layers.ConvTranspose2d(8, 4, 2, 2),
                layers.MaxPool2d(3, 2, 1, ceil_mode=True),
                layers.AvgPool2d(3, 2, 1),
                layers.AvgPool2d(3, 2, 1, count_include_pad=False),
                layers.Upsample(scale_factor=2),
                layers.Upsample(scale_factor=2, mode="bilinear"),
                layers.Upsample((13, 17), mode="bilinear", align_corners=True),
                layers.PixelShuffle(2),
                layers.PixelUnshuffle(2),
                layers.InstanceNorm2d(8, affine=True),
                layers.GroupNorm(2, 8),
                layers.BatchNorm2d(8),
                layers.LocalResponseNorm(3, 0.5),
                layers.ReflectionPad2d((1, 2, 0, 3)),
                layers.PReLU(8),
                layers.SiLU(),
                layers.Hardswish(),
                layers.ReLU6(),
            ]
        )

    def forward(self, x):
        return *(layer(x) for layer in self.layers), functional.normalize(x), x.flip(1, 3), x.tril(1)


def assorted():
    return Assorted(), [{"x": torch.randn(1, 8, 10, 12)}]


MODELS = {maker.__name__: maker for maker in (resnet18, minilm, llama, assorted)}


def convert(model, steps, path):
    """A size that differs between the steps is flexible, and the model's own buffers are its state."""
    inputs = []
    for name, first in steps[0].items():
        axes = zip(*(step[name].shape for step in steps), strict=True)
        shape = [ct.RangeDim(1, max(sizes), sizes[0]) if len(set(sizes)) > 1 else sizes[0] for sizes in axes]
        inputs.append(ct.TensorType(name, shape, first.numpy().dtype.type))
    buffers = dict(model.named_buffers(recurse=False))
    states = [ct.StateType(ct.TensorType(shape=x.shape, dtype=np.float16), name) for name, x in buffers.items()]
    traced = torch.jit.trace(model, tuple(steps[0].values()), check_trace=False)
    target = ct.target.iOS18
    ct.convert(traced, inputs=inputs, states=states, minimum_deployment_target=target, skip_model_load=True).save(path)
    for buffer in buffers.values():
        buffer.zero_()


@torch.no_grad()
def worst_decibels(name, folder):
    """Over every output of every step. Our state is carried from step to step apart from PyTorch's."""
    torch.manual_seed(0)
    model, steps = MODELS[name]()
    path = Path(folder) / f"{name}.mlpackage"
    convert(model.eval(), steps, str(path))
    state = {name: x.numpy().astype(np.float16) for name, x in model.named_buffers(recurse=False)}
    scores = []
    for step in steps:
        arrays = {name: x.numpy() for name, x in step.items()} | state
        function = entry(import_model(path, inputs=arrays).module)
        results = nn.run_block(function.body.block, [arrays[name] for name in input_names(function)])
        wanted = model(*step.values())
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        scores.append(worst_db(dict(enumerate(results)), {place: x.numpy() for place, x in enumerate(wanted)}))
        state = {name: results[output_names(function).index(f"{name}_updated")] for name in state}
    return np.min(scores)


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        print(f"{name:10} {worst_decibels(name, sys.argv[1]):5.1f} dB")
