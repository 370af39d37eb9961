"""States that the stream has been in, so that an event can say that it has been seen before."""

from typing import Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3 import snapshot
from eddyline.icd3.scaling import LARGEST, rescale
from eddyline.monitor.diagnosis import Finding
from eddyline.monitor.reference import Profile

REMEMBERED = 32


class Memory:
    def __init__(self, width: int) -> None:
        self.states = np.zeros((0, 2 * width + 1))  # each row: means, deviations, share
        self.went_missing = np.zeros(width, np.bool_)

    def recall(self, finding: Finding) -> bool:
        """Whether the stream has been where this change leads. Both of its ends are then remembered."""
        if finding.kind == "missing":
            seen = bool(self.went_missing[finding.features[0]])
            self.went_missing[finding.features] = True
            return seen
        width = len(self.went_missing)
        known = (Profile(state[:width], state[width:-1], state[-1]) for state in self.states[::-1])
        seen = any(_leads_to(finding, state) for state in known)
        left = finding.after._replace(share=0.0) if finding.kind == "appeared" else finding.before
        reached = finding.before._replace(share=0.0) if finding.kind == "vanished" else finding.after
        self.states = np.vstack([self.states, np.hstack(left), np.hstack(reached)])[-REMEMBERED:]
        return seen

    @classmethod
    def from_state(cls, state: snapshot.State, width: int) -> Self:
        memory = cls(width)
        memory.states = snapshot.array(
            state, "states", np.float64, (None, 2 * width + 1), -2 * LARGEST, 2 * LARGEST
        )
        memory.went_missing = snapshot.array(state, "went_missing", np.bool_, (width,))
        snapshot.require(len(memory.states) <= REMEMBERED, "it remembers too many states")
        return memory


def _leads_to(finding: Finding, known: Profile) -> bool:
    before, after = finding.before, finding.after
    there, here = (rescale(state.mean, before.mean, before.deviation) for state in (known, after))
    # Both means are estimates. This is the squared error of the newer one, taken for each.
    noise = 2 * len(here) / max(int(finding.subject.sum()), 1)
    same_place = there @ there < 2 + len(there) / 10
    match finding.kind:
        case "vanished":
            return bool(same_place and known.share == 0)
        case _ if known.share <= 0:
            return False
        case "appeared":
            return bool((here - there) @ (here - there) < 0.25 * (here @ here) + noise)
        case "shifted":
            return _same_way(here, there, noise)
        case "share":
            ratios = np.log(np.array([[after.share], [known.share]]) / max(before.share, 1e-9) + 1e-9)
            return bool(same_place) and _same_way(ratios[0], ratios[1], 0)
    here, there = (np.log(np.maximum(state.deviation / before.deviation, 0.1)) for state in (after, known))
    return bool(same_place) and _same_way(here, there, noise)


def _same_way(change: Floats, known: Floats, noise: float) -> bool:
    """A window may straddle the change, and so show only a part of it."""
    part = float(change @ known) / (float(known @ known) + 1e-12)
    aside = change - part * known
    return 0.45 < part < 1.8 and bool(aside @ aside < 0.25 * (change @ change) + noise)
