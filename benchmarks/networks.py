"""The eight networks that Qualcomm AI Hub has timed, as ONNX with random weights. Only their shapes matter."""

import numpy as np
import onnx
from models import Net
from onnx import TensorProto, helper

IMAGE = (1, 3, 224, 224)
STEP, WEIGHT_STEP, ZERO = np.float32(0.05), np.float32(2**-10), np.uint8(128)


class Layers(Net):
    """Layers in fp32, or with 8-bit weights and activations between QuantizeLinear and DequantizeLinear."""

    def __init__(self, quantized: bool):
        super().__init__()
        self.quantized = quantized

    def input(self) -> str:
        return self.op("DequantizeLinear", "x", STEP, ZERO) if self.quantized else "x"

    def rounded(self, x: str) -> str:
        if not self.quantized:
            return x
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, STEP, ZERO), STEP, ZERO)

    def weight(self, *shape: int, dtype=np.int8, step=WEIGHT_STEP) -> str | np.ndarray:
        values = self.rng.integers(-127, 128, shape, dtype)
        return self.op("DequantizeLinear", values, step) if self.quantized else values.astype(np.float32) * step

    def bias(self, size: int) -> str | np.ndarray:
        return self.weight(size, dtype=np.int32, step=STEP * WEIGHT_STEP)

    def conv(self, x, cin, cout, k=3, relu=True, stride=1, groups=1, pad=None) -> str:
        pads = [k // 2 if pad is None else pad] * 4
        filters = self.weight(cout, cin // groups, k, k)
        y = self.op("Conv", x, filters, self.bias(cout), pads=pads, strides=[stride] * 2, group=groups)
        return self.rounded(self.op("Relu", y) if relu else y)

    def dense(self, x: str, cin: int, cout: int) -> str:
        return self.rounded(self.op("Add", self.op("MatMul", x, self.weight(cin, cout)), self.bias(cout)))

    def pool(self, x: str, k: int = 3, **attributes) -> str:
        return self.rounded(self.op("MaxPool", x, kernel_shape=[k, k], strides=[2, 2], **attributes))

    def average(self, x: str) -> str:
        return self.rounded(self.op("Flatten", self.rounded(self.op("GlobalAveragePool", x))))

    def norm(self, x: str, size: int) -> str:
        return self.op("LayerNormalization", x, self.weight(size), self.weight(size))

    def model(self, y: str, shape: tuple[int, ...] = IMAGE) -> onnx.ModelProto:
        source = helper.make_tensor_value_info("x", TensorProto.UINT8 if self.quantized else TensorProto.FLOAT, shape)
        result = onnx.ValueInfoProto(name=self.op("QuantizeLinear", y, STEP, ZERO) if self.quantized else y)
        graph = helper.make_graph(self.nodes, "network", [source], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def resnet(net: Layers, depths: tuple[int, ...], bottleneck_width: int = 0) -> onnx.ModelProto:
    """Without a bottleneck, a block is two 3x3 convolutions."""
    x, channels = net.pool(net.conv(net.input(), 3, 64, k=7, stride=2), pads=[1] * 4), 64
    for stage, depth in enumerate(depths):
        inner, outer = bottleneck_width << stage, (256 if bottleneck_width else 64) << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck_width:
                y = net.conv(net.conv(x, channels, inner, k=1), inner, inner, stride=stride)
                y = net.conv(y, inner, outer, k=1, relu=False)
            else:
                y = net.conv(net.conv(x, channels, outer, stride=stride), outer, outer, relu=False)
            if channels != outer:
                x = net.conv(x, channels, outer, k=1, relu=False, stride=stride)
            x, channels = net.rounded(net.op("Relu", net.op("Add", x, y))), outer
    return net.model(net.dense(net.average(x), channels, 1000))


def mobilenet_v2(net: Layers) -> onnx.ModelProto:
    x, channels = net.conv(net.input(), 3, 32, stride=2), 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expansion, outer, depth, first_stride in stages:
        for block in range(depth):
            inner = channels * expansion
            y = net.conv(x, channels, inner, k=1) if expansion > 1 else x
            y = net.conv(y, inner, inner, stride=1 if block else first_stride, groups=inner)
            y = net.conv(y, inner, outer, k=1, relu=False)
            x, channels = net.rounded(net.op("Add", x, y)) if block else y, outer
    return net.model(net.dense(net.average(net.conv(x, channels, 1280, k=1)), 1280, 1000))


def squeezenet(net: Layers) -> onnx.ModelProto:
    x, channels = net.conv(net.input(), 3, 64, stride=2, pad=0), 64
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        x = net.pool(x, ceil_mode=1)
        for inner in stage:
            y = net.conv(x, channels, inner, k=1)
            halves = [net.conv(y, inner, 4 * inner, k=k) for k in (1, 3)]
            x, channels = net.rounded(net.op("Concat", *halves, axis=1)), 8 * inner
    return net.model(net.average(net.conv(x, channels, 1000, k=1)))


def encoder(net: Layers, x: str, tokens: int, depth: int, width: int = 768, heads: int = 12) -> str:
    def reshape(x: str, *shape: int) -> str:
        return net.op("Reshape", x, np.array(shape))

    def by_head(x: str, *order: int) -> str:
        return net.op("Transpose", reshape(net.dense(x, width, width), 1, tokens, heads, -1), perm=order)

    x = net.op("Add", x, net.weight(1, tokens, width))
    for _ in range(depth):
        y = net.norm(x, width)
        queries = net.op("Mul", by_head(y, 0, 2, 1, 3), np.float32((width // heads) ** -0.5))
        weights = net.op("Softmax", net.op("MatMul", queries, by_head(y, 0, 2, 3, 1)))
        y = net.op("Transpose", net.op("MatMul", weights, by_head(y, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = net.op("Add", x, net.dense(reshape(y, 1, tokens, width), width, width))
        y = net.op("Gelu", net.dense(net.norm(x, width), width, 4 * width))
        x = net.op("Add", x, net.dense(y, 4 * width, width))
    return net.norm(x, width)


def vit(net: Layers, width: int = 768) -> onnx.ModelProto:
    patches = net.conv(net.input(), 3, width, k=16, relu=False, stride=16, pad=0)
    patches = net.op("Transpose", net.op("Reshape", patches, np.array([1, width, -1])), perm=[0, 2, 1])
    x = encoder(net, net.op("Concat", net.weight(1, 1, width), patches, axis=1), tokens=197, depth=12)
    return net.model(net.dense(net.op("Gather", x, np.array(0), axis=1), width, 1000))


def unet(net: Layers) -> onnx.ModelProto:
    """The classic form, which upsamples by transposed convolutions."""
    x, channels, skips = net.input(), 3, []
    for level in range(5):
        if level:
            skips.append(x)
            x = net.pool(x, k=2)
        x, channels = net.conv(net.conv(x, channels, 64 << level), 64 << level, 64 << level), 64 << level
    for skip in reversed(skips):
        half = channels // 2
        x = net.rounded(net.op("ConvTranspose", x, net.weight(channels, half, 2, 2), net.bias(half), strides=[2, 2]))
        x = net.rounded(net.op("Concat", skip, x, axis=1))
        x, channels = net.conv(net.conv(x, channels, half), half, half), half
    return net.model(net.conv(x, channels, 2, k=1, relu=False), (1, 3, 640, 1280))


NETWORKS = {
    "resnet18": lambda net: resnet(net, (2, 2, 2, 2)),
    "resnet50": lambda net: resnet(net, (3, 4, 6, 3), 64),
    "resnet101": lambda net: resnet(net, (3, 4, 23, 3), 64),
    "wideresnet50": lambda net: resnet(net, (3, 4, 6, 3), 128),
    "mobilenet_v2": mobilenet_v2,
    "squeezenet1_1": squeezenet,
    "vit_b_16": vit,
    "unet_segmentation": unet,
}
