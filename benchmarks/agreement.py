"""How closely a program's outputs agree with a reference's."""

from collections.abc import Mapping

import numpy as np


def worst_db(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """Signal to error of the worst output, in decibels. It is NaN if any output holds one."""
    pairs = [(actual[name], expected[name].astype(np.float64)) for name in expected]
    with np.errstate(divide="ignore"):
        return float(20 * np.log10(np.min([np.linalg.norm(right) / np.linalg.norm(x - right) for x, right in pairs])))
