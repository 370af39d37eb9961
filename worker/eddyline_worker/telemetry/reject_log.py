"""Logs a shard's rejects: a stray one as a warning, and a lasting run of them as an error."""

import logging

from eddyline.arrays import Ints
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.telemetry.logs import log_throttled

_LASTING = 100  # rejects in batches that each had no more good rows than rejects


class RejectLog:
    def __init__(self, topic: str, destination: str) -> None:
        self._topic, self._destination = topic, destination
        self._in_a_row = 0

    def add(self, batch: Batch, partitions: Ints, offsets: Ints) -> None:
        """`partitions` and `offsets` have an entry for each message."""
        self._in_a_row = 0 if len(batch) > len(batch.rejects) else self._in_a_row + len(batch.rejects)
        for reason, reject in {reject.reason: reject for reject in batch.rejects}.items():
            lasting = self._in_a_row >= _LASTING or reason == "too_many_models"
            where = f"partition {partitions[reject.source]} offset {offsets[reject.source]}"
            what = "records keep going" if lasting else "a record went"
            log_throttled(
                f"{self._topic} {reason} {lasting}",
                logging.ERROR if lasting else logging.WARNING,
                f"{self._topic}: {what} to {self._destination} as {reason} ({where}): {reject.detail}",
            )
