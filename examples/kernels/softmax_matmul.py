"""Softmax, then a matrix product."""

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def softmax_matmul(x, w):
    return softmax(x) @ w
