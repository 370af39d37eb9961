"""Tells a bad record from a change of schema, by whether such records keep coming."""

import zlib
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from eddyline.storage import Bounds, Count
from eddyline_worker.inputs.batch import Batch

# A model's level rises by 1 with each message of misfits, and falls by this with each sound one. So it climbs
# only while over a fifth of the rows are misfits, and one message cannot raise it far.
RELIEF = 0.25
# Above the first of these they are taken in, with the feature missing. The second is the highest level.
TOLERATED, HIGHEST = 10.0, 30.0
MAX_KEYS = 5000


@dataclass
class Misfits:
    levels: dict[Count, Annotated[float, Bounds(0, HIGHEST)]] = field(
        default_factory=dict
    )  # by a key's checksum

    def sift(self, batch: Batch, by_key: bool) -> Batch:
        """The batch without the misfits that are rejected. Those are added to its rejects."""
        if not (batch.misfits or self.levels):
            return batch
        rejected, sizes = [], np.bincount(batch.sources)[batch.sources].tolist()
        for row, key in enumerate(batch.keys):
            owner = zlib.crc32(key or b"") if by_key else 0
            level = self.levels.pop(owner, 0.0) + (1 if row in batch.misfits else -RELIEF) / sizes[row]
            if level > 0 and len(self.levels) < MAX_KEYS:
                self.levels[owner] = min(level, HIGHEST)
            if row in batch.misfits and level <= TOLERATED:
                rejected.append(row)
        batch.rejects += [batch.misfits[row] for row in rejected]
        return batch.take(np.delete(np.arange(len(batch)), rejected)) if rejected else batch
