"""Numbers and changes in words."""

import math

# From this ratio, a change is also given as a multiple, since it may be a change of unit.
NOTABLE_RATIO = 8.0


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"


def percents(a: float, b: float) -> tuple[str, str]:
    """Both shares, with enough digits to tell them apart."""
    options = [(percent(a), percent(b)), *((f"{a:.{n}%}", f"{b:.{n}%}") for n in (1, 2, 3))]
    return next((pair for pair in options if pair[0] != pair[1]), options[-1])


def number(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.6g}"


def numbers(a: float, b: float) -> tuple[str, str]:
    """Both numbers, with just enough digits to tell them apart."""
    size = max(abs(a), abs(b))
    digits = next((n for n in range(3, 12) if abs(a - b) * 10 ** (n - 2) >= size), 3)
    first, second = (f"{x:.{max(digits, len(f'{abs(x):.0f}')) if size < 1e12 else digits}g}" for x in (a, b))
    return first, second


def moved(subject: str, before: float, after: float) -> str:
    old, new = numbers(before, after)
    return f"{subject} {'rose' if after > before else 'fell'} from {old} to {new}"


def multiple(before: float, after: float, deviation: float) -> str:
    """Words to follow `moved`, or none. A ratio means nothing for a feature that is centred near zero."""
    if before * after <= 0 or abs(before) < deviation / 4:
        return ""
    ratio = max(after / before, before / after)
    if not NOTABLE_RATIO <= ratio < 1e15:
        return ""
    power = 10.0 ** round(math.log10(ratio))
    rounded = power if 0.85 < ratio / power < 1.2 else float(f"{ratio:.1g}")
    return f", about {rounded:,.0f} times {'larger' if abs(after) > abs(before) else 'smaller'}"


def rough(value: float, width: float) -> str:
    """With no more digits than a range of this width makes worth having."""
    decimals = 1 - math.floor(math.log10(width)) if width > 0 else 6
    return number(round(value, min(decimals, 300)) + 0.0)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.2g} s" if seconds < 100 else f"{seconds:.0f} s"


def rates(a: float, b: float) -> tuple[str, str, str]:
    """Two rates a second, in a unit of time that suits them, and that unit."""
    units = (("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400))
    unit, size = next((pair for pair in units if max(a, b) * pair[1] >= 10), units[-1])
    return *numbers(a * size, b * size), unit


def listed(names: list[str], most: int = 5) -> str:
    shown = names[:most] + [f"{len(names) - most} more"] * (len(names) > most)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
