"""Gives each layer a type, for the least guessed time within a budget of error.

Squared errors are taken to add up. So for a price of error, the best types follow by dynamic programming along the
layers, with a cost wherever the type changes. The least price that keeps the budget is found by bisection.
"""

from collections.abc import Sequence

import numpy as np

from npu.compiler.quantizing.layers import Effect, Layer

W8A8, W8A16, FP16 = TYPES = "w8a8", "w8a16", "fp16"
_TIMES = np.array([0.3, 0.5, 1.0])
"""Beside fp16, as typical of Qualcomm's simulator. They only guide the search: its results are priced by that."""
_CONVERSION = 1.0
"""For an element, in units of a layer's work. A guess."""
_FINER = 2.0**-8
"""The error of 16 bits, beside that of 8."""
_LOG_PRICES, _BISECTIONS = (-10.0, 30.0), 30


def mixed(
    layers: Sequence[Layer], effects: Sequence[Effect], allowed: Sequence[Sequence[str]], budget: float
) -> list[str]:
    """`allowed` has the types that each layer may get, always with fp16 among them."""
    of_results, of_weights = np.minimum(np.array(effects), 1e3).T ** 2
    squares = np.stack([of_results + of_weights, of_results * _FINER**2 + of_weights, 0 * of_weights], 1)
    is_allowed = np.array([[kind in kinds for kind in TYPES] for kinds in allowed])
    times = np.where(is_allowed, np.outer([layer.work for layer in layers], _TIMES), np.inf)
    (low, high), best = _LOG_PRICES, [TYPES.index(FP16)] * len(layers)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        choice = _cheapest(times + 10**middle * squares, [layer.entering * _CONVERSION for layer in layers])
        if squares[range(len(layers)), choice].sum() <= budget**2:
            high, best = middle, choice
        else:
            low = middle
    return [TYPES[at] for at in best]


def _cheapest(costs: np.ndarray, conversions: Sequence[float]) -> list[int]:
    totals, sources, differs = np.zeros(len(TYPES)), [], 1 - np.eye(len(TYPES))
    for own, conversion in zip(costs, conversions, strict=True):
        ways = totals + conversion * differs
        sources.append(ways.argmin(1))
        totals = ways.min(1) + own
    path = [int(totals.argmin())]
    for source in sources[:0:-1]:
        path.append(int(source[path[-1]]))
    return path[::-1]
