"""LayerNorm with a gain and a bias."""

import numpy as np


def rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def layernorm(x, gamma, beta):
    return rms(x - np.mean(x, axis=-1, keepdims=True)) * gamma + beta
