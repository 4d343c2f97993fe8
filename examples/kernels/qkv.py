"""RMSNorm, then the three projections of attention."""

import numpy as np


def rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def qkv(x, wq, wk, wv):
    h = rms(x)
    return h @ wq, h @ wk, h @ wv
