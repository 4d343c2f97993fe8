"""A residual sum and RMSNorm, then a matrix product."""

import numpy as np


def rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def add_rmsnorm_matmul(x, z, gamma, w):
    return (rms(x + z) * gamma) @ w
