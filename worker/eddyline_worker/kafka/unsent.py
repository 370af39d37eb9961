"""What a shard has done and Kafka has yet to commit. It may take several transactions."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from eddyline_worker.engine.effects import Effects
from eddyline_worker.kafka.outbox import Outbox, Outgoing


class Instalment(NamedTuple):
    """A shard's part of one transaction."""

    outbox: Outbox
    uploads: int  # how many of the uploads it holds
    is_last: bool


@dataclass
class Unsent:
    effects: Effects
    uploads: deque[Outgoing]  # parts of snapshots and journal entries, which mean nothing until `last`
    last: Outbox  # the outputs, the new offsets, and the records that switch to the new state
    # The offsets and head from before. Every transaction needs offsets, since only they are fenced.
    unchanged: Outbox

    def next_instalment(self, room: float) -> Instalment:
        """Everything if it fits, or else as many uploads as do. Never nothing."""
        parts: list[Outgoing] = []
        for part in self.uploads:
            room -= part.size
            if parts and room < 0:
                break
            parts.append(part)
        is_last = not parts or room >= self.last.size
        rest = self.last if is_last else self.unchanged
        return Instalment(replace(rest, records=parts + rest.records), len(parts), is_last)

    def uploaded(self, count: int) -> None:
        for _ in range(count):
            self.uploads.popleft()
