"""A monitor's settings: those that shape its state, and those that may change at any time."""

import math
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Annotated

from eddyline.icd3.concepts import VARIANTS
from eddyline.storage import Bounds

MOST_ROWS = 10_000_000


@dataclass(frozen=True)
class Settings:
    chunk_size: int
    reference_size: int
    variant: str
    chunk_seconds: float | None

    def __post_init__(self) -> None:
        for name, least in (("chunk_size", 2), ("reference_size", 20)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= MOST_ROWS:
                raise ValueError(
                    f"{name} must be a whole number from {least} to {MOST_ROWS:,}, not {value!r}"
                )
            object.__setattr__(self, name, int(value))
        if self.variant not in VARIANTS:
            raise ValueError(f"variant must be 'default' or 'paper', not {self.variant!r}")
        if self.chunk_seconds is not None:
            object.__setattr__(self, "chunk_seconds", positive("chunk_seconds", self.chunk_seconds))

    @property
    def rows_held(self) -> int:
        """Enough to relearn from, and to explain an event by."""
        return max(self.reference_size, 4 * self.chunk_size)


@dataclass
class Policy:
    false_event_rate: Annotated[float, Bounds(5e-324, 1e308)]
    adopt_after: Annotated[float, Bounds(0)]  # seconds of record time
    pinned: bool = False

    @property
    def adoption(self) -> float:
        """How long a change must hold before it is adopted unasked."""
        return math.inf if self.pinned else self.adopt_after


def as_duration(adopt_after: object) -> float:
    seconds = adopt_after.total_seconds() if isinstance(adopt_after, timedelta) else adopt_after
    return math.inf if seconds == math.inf else positive("adopt_after", seconds)


def positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return float(value)
