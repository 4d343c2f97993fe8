"""GELU, in its exact form."""

import math

import numpy as np

erf = np.frompyfunc(math.erf, 1, 1)  # NumPy has none of its own; scipy.special.erf is traced too.


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2
