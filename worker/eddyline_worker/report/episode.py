"""What the page shows of one episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline_worker.outputs.events import Example, PublishedEvent
from eddyline_worker.report.rows import Affected, Rows, segment_field
from eddyline_worker.report.views import Comparison

MOST_FIELDS = 3
# Rows kept of each period, for the affected rows and as many again for the others.
SAMPLE_ROWS = 1500
BEFORE, DURING, AFTER = range(3)


def blamed_fields(event: PublishedEvent) -> list[str]:
    return list(dict.fromkeys(feature.name for feature in event.features))[:MOST_FIELDS]


def needed_fields(event: PublishedEvent) -> list[str]:
    return list(dict.fromkeys([*blamed_fields(event), segment_field(event)]))


class Trace:
    """A sample of the rows around an episode, whose size does not grow with its length."""

    def __init__(self, event: PublishedEvent, rows: Rows, counters: Mapping[str, str]) -> None:
        """`rows` lead up to the event. `counters` has what each counter's rate is per."""
        self.counters = counters
        self.affected = Affected.of(event, rows)
        self.first_seq, self.found_seq = event.window.first_seq, event.window.last_seq
        self.last_seq: int | None = None  # until the episode ends
        self.rows = self._sample(rows.with_rates(counters))

    def add(self, rows: Rows) -> None:
        self.rows = self._sample(Rows.joined([self.rows, rows.with_rates(self.counters)]))

    def periods(self, rows: Rows) -> Ints:
        ended = self.last_seq is not None and rows.seqs > self.last_seq
        return (rows.seqs >= self.first_seq).astype(np.int64) + ended

    def _sample(self, rows: Rows) -> Rows:
        groups = 2 * self.periods(rows) + self.affected.among(rows)
        # A row's rank is a hash of its seq, so early and late rows have the same chance.
        ranks = rows.seqs.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        ranks = (ranks ^ (ranks >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        order = np.argsort(ranks)
        kept = [order[groups[order] == group][:SAMPLE_ROWS] for group in range(2 * AFTER + 2)]
        chosen = np.concatenate(kept)
        return rows.take(chosen[np.argsort(rows.seqs[chosen])])


class ExampleTable(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


@dataclass(eq=False)
class Episode:
    started: PublishedEvent
    ended: PublishedEvent | None = None
    # The rest is kept only for an episode that is drawn.
    trace: Trace | None = None
    reference: dict[str, Floats] = field(default_factory=dict)  # each blamed field's values in the reference
    comparison: Comparison | None = None
    examples: ExampleTable | None = None

    def end(self, event: PublishedEvent) -> None:
        self.ended = event
        if self.trace:
            self.trace.last_seq = event.window.last_seq


def example_table(found: dict[Example, Rows]) -> ExampleTable | None:
    """Each example comes with its one row."""
    if not found:
        return None
    examples, rows = list(found), Rows.joined(list(found.values()))
    has_ids = any(example.id is not None for example in examples)
    cells = [
        [f"{example.offset:,}", *[str(example.id)] * has_ids, *(f.text(row) for f in rows.fields.values())]
        for row, example in enumerate(examples)
    ]
    return ExampleTable(["offset", *["id"] * has_ids, *rows.fields], cells)
