"""The networks of `torch_networks.py` as Flax's users write them. Images have their channels last."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn


def conv(x, outputs, size, stride=1, groups=1):
    x = nn.Conv(outputs, (size, size), stride, size // 2, feature_group_count=groups, use_bias=False)(x)
    return nn.BatchNorm(use_running_average=True)(x)


def head(x):
    return nn.Dense(1000)(x.mean((1, 2)))


def resnet18(x):
    x = nn.max_pool(nn.relu(conv(x, 64, 7, 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        y = conv(nn.relu(conv(x, width, 3, stride)), width, 3)
        x = nn.relu(y + (conv(x, width, 1, stride) if stride > 1 else x))
    return head(x)


def mlp(x):
    return nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)), approximate=False))


def encoder(x):
    x = x + nn.MultiHeadDotProductAttention(8)(nn.LayerNorm()(x))
    return x + mlp(x)


def turned(x):
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(0, x.shape[-1], 2) / x.shape[-1])
    angles, (low, high) = jnp.concatenate([angles, angles], -1), jnp.split(x, 2, -1)
    return x * jnp.cos(angles) + jnp.concatenate([-high, low], -1) * jnp.sin(angles)


def decoder(x):
    y = nn.RMSNorm()(x)
    q, k, v = (nn.DenseGeneral((heads, 64))(y) for heads in (8, 2, 2))
    x = x + nn.DenseGeneral(512, (-2, -1))(jax.nn.dot_product_attention(turned(q), turned(k), v, is_causal=True))
    y = nn.RMSNorm()(x)
    gate, up = (nn.Dense(1408, use_bias=False)(y) for _ in range(2))
    return x + nn.Dense(512, use_bias=False)(nn.silu(gate) * up)


def mobilenet(x):
    x = nn.relu6(conv(x, 16, 3, 2))
    for width in (24, 24, 32, 32, 64, 64):
        wide, stride = 6 * x.shape[-1], 1 + (width > x.shape[-1])
        y = conv(nn.relu6(conv(nn.relu6(conv(x, wide, 1)), wide, 3, stride, wide)), width, 1)
        x = y if stride > 1 else x + y
    return head(x)


def convnext(x):
    x = nn.Conv(96, (4, 4), 4)(x)
    for _ in range(2):
        x = x + mlp(nn.Conv(96, (7, 7), feature_group_count=96)(x))
    return head(x)


def postnorm(x):
    x = nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(6)(x))
    return nn.LayerNorm()(x + nn.Dense(384)(nn.relu(nn.Dense(1536)(x))))


def build(name, x):
    """The network as a function of its input alone. No two weights are equal, or an exporter would merge them."""

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return globals()[name](x)

    def drawn(leaf):
        fan_in = leaf.size // leaf.shape[-1]
        values = rng.uniform(0.5, 1, leaf.shape) if fan_in == 1 else rng.normal(0, fan_in**-0.5, leaf.shape)
        return values.astype(leaf.dtype)

    rng = np.random.default_rng(0)
    weights = jax.tree.map(drawn, jax.eval_shape(Network().init, jax.random.key(0), x))
    return jax.jit(lambda x: Network().apply(weights, x))
