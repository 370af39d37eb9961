"""The course of an open episode: has the data come back, or settled somewhere new?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3 import snapshot
from eddyline.monitor.tallies import HISTORY, WINDOWS

# Surprises. An episode starts at about 15 and ends far lower, so that a marginal drift does not flap.
ALIKE = 3.0
MOVING = 6.0
UNLIKE = 12.0

MOST_PERIODS = 8  # data that never settles is adopted all the same

# For an episode's concepts: the surprise between each of several tallies and one other.
Gap = Callable[[Floats, Floats], Floats]


@dataclass
class Course:
    home: Floats | None  # what it departed from, if that was another episode and not the baseline
    away: Floats  # its own chunks
    periods: Floats  # its last whole period, and the one under way
    period: int  # in chunks; it has settled once two periods in a row look alike
    age: int = 0
    settled: bool = False

    @classmethod
    def begin(cls, home: Floats | None, window: Floats, period: int) -> Self:
        return cls(home, window.copy(), np.zeros((2, *window.shape)), period)

    @property
    def is_overdue(self) -> bool:
        return self.age >= MOST_PERIODS * self.period

    def advance(self, chunk: Floats, gap: Gap) -> None:
        self.age += 1
        self.away += chunk
        self.periods[1] += chunk
        if self.age % self.period == 0:
            still = self.age > self.period and gap(self.periods[1:], self.periods[0])[0] < MOVING
            self.settled = bool(still)
            self.periods = np.stack([self.periods[1], np.zeros_like(chunk)])

    def has_reverted(self, windows: Floats, departures: Floats, gap: Gap) -> bool:
        """A window must look like home and unlike the episode. Merely holding few rows is not enough.

        `departures` are the windows' surprises against the baseline.
        """
        recent = windows[: sum(chunks <= self.age for chunks in WINDOWS)]
        alike = departures[: len(recent)] < ALIKE
        if self.home is not None:
            alike |= gap(recent, self.home) < ALIKE
        if self.age >= HISTORY and alike[-1]:
            return True
        return any(gap((self.away - window)[None], window)[0] > UNLIKE for window in recent[alike])

    @classmethod
    def from_state(cls, state: snapshot.State, shape: tuple[int, ...]) -> Self:
        return cls(
            None if state["home"] is None else snapshot.array(state, "home", np.float64, shape, -1e18, 1e18),
            snapshot.array(state, "away", np.float64, shape, -1e18, 1e18),
            snapshot.array(state, "periods", np.float64, (2, *shape), -1e18, 1e18),
            snapshot.integer(state, "period", 1),
            snapshot.integer(state, "age"),
            bool(state["settled"]),
        )


def part_way(chunk: Floats, lately: Floats, usual: Floats) -> Floats:
    """For each concept, the tally between its recent and its usual one that is nearest to the chunk's."""
    now, start, end = (tally / np.maximum(tally[:, :1], 1) for tally in (chunk, lately, usual))
    line = end - start
    part = np.clip(((now - start) * line).sum(axis=1) / ((line * line).sum(axis=1) + 1e-12), 0, 1)
    share, recent_share, usual_share = (
        tally[:, 0] / max(tally[:, 0].sum(), 1) for tally in (chunk, lately, usual)
    )
    share = np.clip(share, np.minimum(recent_share, usual_share), np.maximum(recent_share, usual_share))
    blend = np.where(lately[:, :1] >= 1, start + part[:, None] * line, end)
    nearest: Floats = blend * (share * lately[:, 0].sum())[:, None]
    return nearest
