"""A matrix product, then a residual sum and RMSNorm."""

import numpy as np


def rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def matmul_add_rmsnorm(x, w, z, gamma):
    return rms(x @ w + z) * gamma
