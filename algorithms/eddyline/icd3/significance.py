"""How rare a statistic is by chance, as -log p. The figures hold far into the tail, where p underflows."""

import math

from eddyline.compiled import kernel, step


@kernel
def normal_tail(squared: float) -> float:
    """For a standard normal this far from zero, squared, on either side."""
    return 0.5 * (squared + math.log1p(squared * math.pi / 2))


@kernel
def chi_square_tail(value: float, freedom: float) -> float:
    if not value > freedom > 0:
        return 0.0
    return normal_tail(max(value - freedom - freedom * math.log(value / freedom), 0.0))


@step
def student_to_normal(squared: float, freedom: float) -> float:
    """Turn Student's t, squared, into the squared normal deviate that is as rare."""
    ratio = squared / freedom
    if 0 < ratio < 0.01:  # as most are, and there the series is right to seven digits
        return squared * (1 - ratio * (1 / 2 - ratio * (1 / 3)))
    return freedom * math.log1p(ratio) if squared > 0 else 0.0


@step
def _deviance(count: float, expected: float) -> float:
    return 2 * count * math.log(count / expected) if count > 0 and expected > 0 else 0.0


@kernel
def rate_test(
    hits: float, rows: float, usual: float, of: float, correlation_time: float, freedom: float, wander: float
) -> float:
    """A G-test of two rates. The result is negated if the first is the lower.

    `wander` is the variance of the true rate, which no number of rows averages away.
    """
    if rows < 1 or of < 1:
        return 0.0
    rate = (hits + usual) / (rows + of)
    deviance = _deviance(hits, rows * rate) + _deviance(rows - hits, rows * (1 - rate))
    deviance += _deviance(usual, of * rate) + _deviance(of - usual, of * (1 - rate))
    dispersion = correlation_time + wander / max(rate * (1 - rate), 1e-12) * rows * of / (rows + of)
    return math.copysign(normal_tail(student_to_normal(deviance / dispersion, freedom)), hits / rows - rate)
