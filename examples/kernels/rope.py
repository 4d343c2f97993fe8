"""Rotary position embedding, which turns the two halves of each row."""

import numpy as np


def rope(x, cos, sin):
    a, b = np.split(x, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)
