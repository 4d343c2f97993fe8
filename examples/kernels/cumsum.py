"""The running sum of each row."""

import numpy as np


def cumsum(x):
    return np.cumsum(x, axis=-1)
