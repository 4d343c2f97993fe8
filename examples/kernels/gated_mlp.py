"""A feed-forward layer gated by SiLU."""

import numpy as np


def gated_mlp(x, gate, up, down):
    g = x @ gate
    return (g / (1 + np.exp(-g)) * (x @ up)) @ down
