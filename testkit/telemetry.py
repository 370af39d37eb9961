"""Streams with times: a plant's sensors, and a service that follows the day and the week."""

import numpy as np
from scipy.signal import lfilter

DAY = 86_400
MONDAY = 1_767_571_200
SENSORS = ["temp", "vib", "flow", "amps"]


def sensors(rows, seconds=60, correlation=0.9, seed=0):
    """Rows and their times. The means are 70, 3, 100 and 20, and the deviations 1, 0.1, 2 and 0.5."""
    shocks = np.random.default_rng(seed).normal(size=(rows, 4)) * np.sqrt(1 - correlation**2)
    X = [70, 3, 100, 20] + lfilter([1], [1, -correlation], shocks, axis=0) * [1, 0.1, 2, 0.5]
    return X, MONDAY + seconds * np.arange(rows, dtype=float)


class Service:
    """Four clusters of six features, whose mix and means follow the day and the week. The last has 5%."""

    def __init__(self, seed=0):
        setup = np.random.default_rng(seed)
        self.centres, self.lag = setup.normal(size=(4, 6)) * 6, setup.random() * DAY
        self.rng = np.random.default_rng(0)

    def rows(self, times):
        """The rows at these times, and each one's cluster."""
        phase, weekend = 2 * np.pi * (times + self.lag) / DAY, (times - MONDAY) // DAY % 7 >= 5
        mix = np.column_stack(
            [
                6 + 3 * np.sin(phase),
                3 - 1.5 * np.sin(phase) + 2 * weekend,
                np.ones(len(times)),
                0.5 + 0.2 * np.cos(phase),
            ]
        )
        clusters = (self.rng.random(len(times))[:, None] * mix.sum(1, keepdims=True) > mix.cumsum(1)).sum(1)
        X = self.centres[clusters] + self.rng.normal(size=(len(times), 6))
        X[:, 0] += 0.6 * np.sin(phase)
        X[:, 1] += 0.4 * np.cos(phase) + 0.5 * weekend
        return X, clusters


def story(events):
    """Each event's status, kind and first feature."""
    return [(e.status, e.kind, e.features[0]["name"] if e.features else None) for e in events]


def started(events):
    return [event for event in events if event.status == "started"]
