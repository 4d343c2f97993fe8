"""A batched matrix product, then softmax."""

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def matmul_softmax(a, b):
    return softmax(a @ b)
