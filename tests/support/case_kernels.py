"""NumPy kernels that are hard for `npu superopt`."""

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def scores(q, k):
    return q @ np.swapaxes(k, -1, -2) / np.sqrt(q.shape[-1])


def attention(q, k, v):
    return softmax(scores(q, k)) @ v


def causal(q, k, v):
    visible = np.tril(np.ones((q.shape[-2], k.shape[-2]), bool))
    return softmax(np.where(visible, scores(q, k), -np.inf)) @ v


def window(q, k, v):
    age = np.arange(q.shape[-2])[:, None] - np.arange(k.shape[-2])
    return softmax(scores(q, k) + np.where((age >= 0) & (age < 256), 0, -1e9).astype(np.float32)) @ v


def gqa_repeated(q, k, v):
    """Batch, head, token, depth."""
    share = q.shape[1] // k.shape[1]
    return attention(q, np.repeat(k, share, axis=1), np.repeat(v, share, axis=1))


def gqa_grouped(q, k, v):
    """The same function as gqa_repeated."""
    return attention(q.reshape(q.shape[0], k.shape[1], -1, q.shape[3]), k, v).reshape(q.shape)


def gqa_tokens_first(q, k, v):
    """Batch, token, head, depth."""
    batch, tokens, _, depth = q.shape
    s = np.einsum("bqgrd,bkgd->bgrqk", q.reshape(batch, tokens, k.shape[2], -1, depth), k) / np.sqrt(depth)
    return np.einsum("bgrqk,bkgd->bqgrd", softmax(s), v).reshape(q.shape)


def cross_entropy(logits, labels):
    """labels is a column of integers."""
    top = logits.max(-1, keepdims=True)
    return np.log(np.exp(logits - top).sum(-1, keepdims=True)) + top - np.take_along_axis(logits, labels, -1)


def short_convolution(x, w):
    padded = np.pad(x, ((0, 0), (3, 0)))
    return sum(padded[:, i : i + x.shape[1]] * w[:, i : i + 1] for i in range(4))


def recurrence(a, b):
    y, state = np.zeros_like(b), 0
    for t in range(a.shape[1]):
        state = a[:, t] * state + b[:, t]
        y[:, t] = state
    return y


def router(x, w):
    p = softmax(x @ w)
    best = np.argsort(-p, -1)[:, :2]
    return np.take_along_axis(p, best, -1), best


def second_moment(v, g):
    return 0.999 * v + 0.001 * g * g


def relu_backward(dy, x):
    return dy * (x > 0)


def two_centrings(x):
    return x - x.mean(0, keepdims=True), x - x.mean(1, keepdims=True)


def embedding(table, ids):
    return table[ids]


def cache_write(cache, new, at):
    cache[:, at] = new
    return cache


def rotary(x, cos, sin):
    a, b = np.split(x, 2, -1)
    return x * cos + np.concatenate([-b, a], -1) * sin
