"""More networks that Qualcomm AI Hub has timed, under its names for them."""

from itertools import pairwise

import numpy as np
import onnx
from networks import Layers, encoder

CLASSES = 1000


def classified(net: Layers, x: str, channels: int) -> onnx.ModelProto:
    return net.model(net.dense(net.average(x), channels, CLASSES))


def joined(net: Layers, *parts: str) -> str:
    return net.rounded(net.op("Concat", *parts, axis=1))


def grouped_resnet(
    net: Layers, x: str, channels: int, stages: list[tuple[int, int, int, int]], first_stride: int
) -> onnx.ModelProto:
    """A stage is its depth, its inner and outer widths, and its groups."""
    for stage, (depth, inner, outer, groups) in enumerate(stages):
        for block in range(depth):
            stride = 1 if block else 2 if stage else first_stride
            y = net.conv(net.conv(x, channels, inner, k=1), inner, inner, stride=stride, groups=groups)
            y = net.conv(y, inner, outer, k=1, relu=False)
            if not block:
                x = net.conv(x, channels, outer, k=1, relu=False, stride=stride)
            x, channels = net.rounded(net.op("Relu", net.op("Add", x, y))), outer
    return classified(net, x, channels)


def resnext(net: Layers, depths: tuple[int, ...], width: int) -> onnx.ModelProto:
    x = net.pool(net.conv(net.input(), 3, 64, k=7, stride=2), pads=[1] * 4)
    return grouped_resnet(net, x, 64, [(depth, width << n, 256 << n, 32) for n, depth in enumerate(depths)], 1)


def regnet_x(net: Layers) -> onnx.ModelProto:
    stages = [(depth, width, width, width // 48) for depth, width in ((2, 96), (6, 192), (15, 432), (2, 1008))]
    return grouped_resnet(net, net.conv(net.input(), 3, 32, stride=2), 32, stages, 2)


def densenet(net: Layers, growth: int = 32) -> onnx.ModelProto:
    def activated(x: str, channels: int) -> str:
        return net.rounded(net.op("Relu", net.op("Add", net.op("Mul", x, vector(channels)), vector(channels))))

    def vector(channels: int) -> str | np.ndarray:
        return net.weight(channels, 1, 1)

    x, channels = net.pool(net.conv(net.input(), 3, 64, k=7, stride=2), pads=[1] * 4), 64
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            x, channels = net.conv(activated(x, channels), channels, channels // 2, k=1, relu=False), channels // 2
            x = net.rounded(net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]))
        for _ in range(depth):
            y = net.conv(activated(x, channels), channels, 4 * growth, k=1)
            x, channels = joined(net, x, net.conv(y, 4 * growth, growth, relu=False)), channels + growth
    return classified(net, activated(x, channels), channels)


def googlenet(net: Layers) -> onnx.ModelProto:
    stages = (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    )
    x = net.pool(net.conv(net.input(), 3, 64, k=7, stride=2), ceil_mode=1)
    x, channels = net.conv(net.conv(x, 64, 64, k=1), 64, 192), 192
    for window, stage in zip((3, 3, 2), stages, strict=True):
        x = net.pool(x, window, ceil_mode=1)
        for direct, *narrowed, projected in stage:
            pairs = narrowed[:2], narrowed[2:]
            towers = [net.conv(net.conv(x, channels, inner, k=1), inner, outer) for inner, outer in pairs]
            pooled = net.rounded(net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4))
            x = joined(net, net.conv(x, channels, direct, k=1), *towers, net.conv(pooled, channels, projected, k=1))
            channels = direct + narrowed[1] + narrowed[3] + projected
    return classified(net, x, channels)


def inverted_residuals(net: Layers, stem: int, stages: list[tuple[int, ...]], gated: bool) -> onnx.ModelProto:
    """A stage is its expansion, kernel, stride, width and depth. `gated` adds SiLU, and squeeze and excitation."""

    def conv(x: str, cin: int, cout: int, **options) -> str:
        y = net.conv(x, cin, cout, relu=not gated, **options)
        return net.op("Mul", y, net.op("Sigmoid", y)) if gated else y

    x, channels = conv(net.input(), 3, stem, stride=2), stem
    for expansion, k, stride, outer, depth in stages:
        for block in range(depth):
            inner, squeezed = channels * expansion, channels // 4
            y = conv(x, channels, inner, k=1) if expansion > 1 else x
            y = conv(y, inner, inner, k=k, stride=1 if block else stride, groups=inner)
            if gated:
                gate = conv(net.op("GlobalAveragePool", y), inner, squeezed, k=1)
                y = net.op("Mul", y, net.op("Sigmoid", net.conv(gate, squeezed, inner, k=1, relu=False)))
            y = net.conv(y, inner, outer, k=1, relu=False)
            x, channels = net.rounded(net.op("Add", x, y)) if block else y, outer
    return classified(net, conv(x, channels, 1280, k=1), 1280)


def efficientnet_b0(net: Layers) -> onnx.ModelProto:
    early = [(1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3)]
    return inverted_residuals(net, 32, [*early, (6, 5, 1, 112, 3), (6, 5, 2, 192, 4), (6, 3, 1, 320, 1)], gated=True)


def mnasnet05(net: Layers) -> onnx.ModelProto:
    early = [(1, 3, 1, 8, 1), (3, 3, 2, 16, 3), (3, 5, 2, 24, 3), (6, 5, 2, 40, 3)]
    return inverted_residuals(net, 16, [*early, (6, 3, 1, 48, 2), (6, 5, 2, 96, 4), (6, 3, 1, 160, 1)], gated=False)


def shufflenet_v2(net: Layers, widths: tuple[int, ...] = (24, 48, 96, 192)) -> onnx.ModelProto:
    def separable(x: str, cin: int, cout: int, stride: int) -> str:
        return net.conv(net.conv(x, cin, cin, relu=False, stride=stride, groups=cin), cin, cout, k=1)

    def moved(kind: str, x: str, *operands: list[int], **attributes) -> str:
        return net.rounded(net.op(kind, x, *map(np.array, operands), **attributes))

    x, size = net.pool(net.conv(net.input(), 3, widths[0], stride=2), pads=[1] * 4), 56
    for (channels, outer), depth in zip(pairwise(widths), (4, 8, 4), strict=True):
        half, size = outer // 2, size // 2
        for block in range(depth):
            if block:
                kept, y = (moved("Slice", x, [start], [start + half], [1]) for start in (0, half))
                y = separable(net.conv(y, half, half, k=1), half, half, 1)
            else:
                kept, y = separable(x, channels, half, 2), separable(net.conv(x, channels, half, k=1), half, half, 2)
            x = moved("Reshape", joined(net, kept, y), [1, 2, half, size, size])
            x = moved("Reshape", moved("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, outer, size, size])
    return classified(net, net.conv(x, widths[-1], 1024, k=1), 1024)


def convnext(net: Layers, width: int, depths: tuple[int, ...]) -> onnx.ModelProto:
    def channels_last(x: str, channels: int) -> str:
        return net.norm(net.op("Transpose", x, perm=[0, 2, 3, 1]), channels)

    def channels_first(x: str) -> str:
        return net.op("Transpose", x, perm=[0, 3, 1, 2])

    x = channels_first(channels_last(net.conv(net.input(), 3, width, k=4, relu=False, stride=4, pad=0), width))
    for stage, depth in enumerate(depths):
        if stage:
            x = net.conv(channels_first(channels_last(x, width)), width, 2 * width, k=2, relu=False, stride=2, pad=0)
            width *= 2
        for _ in range(depth):
            y = channels_last(net.conv(x, width, width, k=7, relu=False, groups=width), width)
            y = net.dense(net.op("Gelu", net.dense(y, width, 4 * width)), 4 * width, width)
            x = net.op("Add", x, net.op("Mul", channels_first(y), net.weight(width, 1, 1)))
    return net.model(net.dense(net.norm(net.average(x), width), width, CLASSES))


def masked_language_model(net: Layers, depth: int, tokens: int = 384, width: int = 768) -> onnx.ModelProto:
    """It takes embeddings. Every token gets its logits, and a maximum stands for the choice of one token's."""
    x = net.norm(net.op("Gelu", net.dense(encoder(net, net.input(), tokens, depth), width, width)), width)
    return net.model(net.op("ReduceMax", net.dense(x, width, 30522), np.array([1])), (1, tokens, width))


FITTED = {
    "densenet121": densenet,
    "googlenet": googlenet,
    "resnext50": lambda net: resnext(net, (3, 4, 6, 3), 128),
    "efficientnet_b0": efficientnet_b0,
    "convnext_tiny": lambda net: convnext(net, 96, (3, 3, 9, 3)),
    "bert_base_uncased_hf": lambda net: masked_language_model(net, 12),
}
"""These join the eight of the table in the fit that the chips' files hold."""

UNSEEN = {
    "resnext101": lambda net: resnext(net, (3, 4, 23, 3), 256),
    "regnet": regnet_x,
    "mnasnet05": mnasnet05,
    "shufflenet_v2": shufflenet_v2,
    "convnext_base": lambda net: convnext(net, 128, (3, 3, 27, 3)),
    "distil_bert_base_uncased_hf": lambda net: masked_language_model(net, 6),
}
"""These shaped neither the speeds nor the form of the model."""
