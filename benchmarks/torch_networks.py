"""The PyTorch side of `frameworks.py`: each network, with the shape of its input. Images have their channels first."""

import torch
from torch import nn
from torch.nn import functional as F


def conv(inputs, outputs, size, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, *layers, shortcut=None):
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x):
        return self.layers(x) + self.shortcut(x)


class Permute(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, x):
        return x.permute(self.order)


def head(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)


def resnet18():
    layers, before = [conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // before
        body = conv(before, width, 3, stride), nn.ReLU(), conv(width, width, 3)
        layers += [Residual(*body, shortcut=conv(before, width, 1, stride) if stride > 1 else None), nn.ReLU()]
        before = width
    return nn.Sequential(*layers, *head(512)), (1, 3, 224, 224)


class Attention(nn.Module):
    def __init__(self, width, heads, groups, causal=False, rotary=False):
        super().__init__()
        self.depth, self.causal, self.rotary = width // heads, causal, rotary
        self.q, self.k, self.v, self.out = (nn.Linear(width, n * self.depth) for n in (heads, groups, groups, heads))

    def turned(self, x):
        angles = torch.arange(x.shape[-2])[:, None] * 1e4 ** (-torch.arange(0, self.depth, 2) / self.depth)
        angles, (low, high) = torch.cat([angles, angles], -1), x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (-1, self.depth)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        if self.rotary:
            q, k = self.turned(q), self.turned(k)
        if k.shape != q.shape:
            k, v = (y.repeat_interleave(q.shape[1] // y.shape[1], 1) for y in (k, v))
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2))


def encoder():
    mlp = nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)
    block = Residual(nn.LayerNorm(512), Attention(512, 8, 8)), Residual(nn.LayerNorm(512), *mlp)
    return nn.Sequential(*block), (1, 512, 512)


class SwiGlu(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


def decoder():
    attention = Residual(nn.RMSNorm(512, 1e-6), Attention(512, 8, 2, causal=True, rotary=True))
    return nn.Sequential(attention, Residual(nn.RMSNorm(512, 1e-6), SwiGlu(512, 1408))), (1, 512, 512)


def mobilenet():
    layers, before = [conv(3, 16, 3, 2), nn.ReLU6()], 16
    for width in (24, 24, 32, 32, 64, 64):
        wide, stride = 6 * before, 1 + (width > before)
        body = conv(before, wide, 1), nn.ReLU6(), conv(wide, wide, 3, stride, wide), nn.ReLU6(), conv(wide, width, 1)
        layers += body if stride > 1 else [Residual(*body)]
        before = width
    return nn.Sequential(*layers, *head(64)), (1, 3, 224, 224)


def convnext():
    def block():
        mlp = nn.LayerNorm(96), nn.Linear(96, 384), nn.GELU(), nn.Linear(384, 96)
        return Residual(nn.Conv2d(96, 96, 7, padding=3, groups=96), Permute(0, 2, 3, 1), *mlp, Permute(0, 3, 1, 2))

    return nn.Sequential(nn.Conv2d(3, 96, 4, 4), block(), block(), *head(96)), (1, 3, 224, 224)


def postnorm():
    layer = nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True)
    return layer, (2, 256, 384)


def build(name):
    """The network and a sample. No two weights are equal, or an exporter would merge them."""
    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    network, shape = globals()[name]()
    for tensor in network.requires_grad_(False).state_dict().values():
        if tensor.ndim == 1:
            tensor += 0.1 * torch.rand_like(tensor)
    return network.eval(), torch.randn(shape)
