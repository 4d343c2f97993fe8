"""A feed-forward layer. The ReLU cannot move past either product."""

import numpy as np


def relu_mlp(x, w1, w2):
    return np.maximum(x @ w1, 0) @ w2
