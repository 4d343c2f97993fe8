"""RMSNorm, then a matrix product."""

import numpy as np


def rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def rmsnorm_matmul(x, w):
    return rms(x) @ w
