"""Grouped-query attention: several heads of `q` share one of `k` and `v`."""

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def attention(q, k, v):
    heads, length, width = q.shape
    groups = q.reshape(len(k), heads // len(k), length, width)
    scores = groups @ np.swapaxes(k, -1, -2)[:, None] / np.sqrt(width)
    return (softmax(scores) @ v[:, None]).reshape(heads, length, -1)
