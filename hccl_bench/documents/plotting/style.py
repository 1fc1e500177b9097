"""The colours and the axis marks of plots. They need none of the libraries that draw."""

import math

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")


def ratio_marks(bottom: float, top: float) -> dict[float, str]:
    """Returns the labels for an axis of logarithms of ratios, on which twice and half are equally far from 1."""
    span = top - bottom
    if span > 2:
        marks = [2.0 ** (power * math.ceil(span / 5)) for power in range(-20, 21)]
    elif span > 0.9:
        marks = [0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7]
    else:
        marks = [step / (10 if span > 0.4 else 20) for step in range(1, 60)]
    return {math.log(mark): f"{mark:.3g}" for mark in marks if bottom <= math.log(mark) <= top}
