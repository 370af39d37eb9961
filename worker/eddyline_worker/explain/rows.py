"""The rows around an episode: each assignment with its record."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.table import code_of, encode_categories
from eddyline_worker.explain.assignments import Assignment, AssignmentsTopic
from eddyline_worker.explain.events import Found
from eddyline_worker.explain.records import GONE, InputTopic, Record
from eddyline_worker.inputs.values import as_number, as_seconds
from eddyline_worker.outputs.events import Example, PublishedEvent
from eddyline_worker.report.episode import Episode, Trace, example_table, needed_fields
from eddyline_worker.report.rows import Affected, FieldValues, NewGroup, Rows, segment_field

_ROWS_AT_ONCE = 2000
# Rows that are read on each side of the event's window. A key's lie far apart on the topic.
_CONTEXT_ROWS, _KEY_CONTEXT_ROWS = 8000, 1000


class Labelled(NamedTuple):
    assignment: Assignment
    record: Record


class EpisodeRows:
    def __init__(
        self,
        episode: Found,
        assignments: AssignmentsTopic,
        inputs: InputTopic,
        examples: dict[Example, Record],
        shown: dict[str, dict[int, str]],
    ) -> None:
        """`shown` has the values of each category that a page may show."""
        self._started, self._ended, _ = episode
        self._assignments, self._inputs, self._shown = assignments, inputs, shown
        self._examples = {example: record for example, record in examples.items() if record.fields}
        self._context = _KEY_CONTEXT_ROWS if "/key/" in self._started.model else _CONTEXT_ROWS
        self._new_group: NewGroup | None = None
        self._lead_up = self._read_lead_up()
        self.expired = 0  # rows that the last listing could not read

    def affected(self) -> Iterator[Labelled]:
        """From the start of the episode to its end, or to the present."""
        event = self._started
        affected = Affected.of(event, self._lead_up)
        first, last = event.window.first_seq, self._ended.window.last_seq if self._ended else None
        readable, latest = 0, event.window.last_seq
        for batch in self._batches(first, last):
            rows = self._as_rows(batch)
            readable += sum(record is not GONE for _, record in batch)
            latest = max(latest, int(rows.seqs.max()))
            chosen = affected.among(rows) & _shows_the_change(event, batch, rows)
            yield from (
                row for row, is_chosen in zip(batch, chosen, strict=True) if is_chosen and row.record.fields
            )
        self.expired = (latest if last is None else last) - first + 1 - readable

    def for_page(self) -> Episode:
        event = self._started
        episode = Episode(event, trace=(trace := Trace(event, self._lead_up, self._inputs.counters)))
        if self._ended:
            episode.end(self._ended)
        for batch in self._batches(event.window.last_seq + 1, event.window.last_seq + self._context):
            trace.add(self._as_rows(batch))
        unlabelled = Assignment(0, 0, 0, None, None)
        rows = {example: self._as_rows([Labelled(unlabelled, r)]) for example, r in self._examples.items()}
        episode.examples = example_table(rows)
        return episode

    def _read_lead_up(self) -> Rows:
        window, parts = self._started.window, [self._as_rows([])]
        # If the started event has expired, the window is that of the whole episode.
        last = min(window.last_seq, window.first_seq + 4 * _CONTEXT_ROWS)
        for batch in self._batches(max(window.first_seq - self._context, 0), last):
            batch = [row for row in batch if row.record.fields]
            if self._started.kind == "appeared" and self._examples and not self._new_group:
                usual = self._features([row.record for row in batch])
                self._new_group = NewGroup.of(self._features(list(self._examples.values())), usual)
            parts.append(self._as_rows(batch))
        return Rows.joined(parts)

    def _features(self, records: list[Record]) -> Floats:
        return self._inputs.features(records, like=next(iter(self._examples.values())))

    def _batches(self, first_seq: int, last_seq: int | None) -> Iterator[list[Labelled]]:
        assignments = self._assignments.between(first_seq, last_seq)
        while batch := list(islice(assignments, _ROWS_AT_ONCE)):
            records = self._inputs.read(assignment.place for assignment in batch)
            yield [Labelled(assignment, records[assignment.place]) for assignment in batch]

    def _as_rows(self, batch: list[Labelled]) -> Rows:
        fields = {}
        for name in needed_fields(self._started):
            values = [record.get(name) for _, record in batch]
            if any(value is not None for value in values):
                fields[name] = self._as_field(name, values)
        return Rows(
            np.array([assignment.seq for assignment, _ in batch], np.int64),
            np.array([self._time_of(record) for _, record in batch], np.float64),
            np.array([-1 if a.cluster is None else a.cluster for a, _ in batch], np.int64),
            self._new_group.distances(self._features([r for _, r in batch]))
            if self._new_group
            else np.full(len(batch), np.nan),
            fields,
        )

    def _as_field(self, name: str, values: list[Any]) -> FieldValues:
        event, numbers = self._started, [as_number(value) for value in values]
        if event.kind == "schema":  # a new field may be one that is not to be shown
            return FieldValues(
                np.array([math.nan if value is None else 0.0 for value in values]), {0: "present"}
            )
        named = [feature.value for feature in event.features if feature.name == name and feature.value]
        is_numeric = any(number is not None and not math.isnan(number) for number in numbers)
        # A category's values may be numbers, such as status codes. So may those in a cluster's description.
        if name == segment_field(event) and (event.cluster is None or not is_numeric):
            named.append((event.segment or "").partition(" = ")[2])
        if is_numeric and not (named or self._shown.get(name)):
            return FieldValues(np.array([math.nan if number is None else number for number in numbers]))
        codes = encode_categories(list(_plain(values)), {})
        return FieldValues(codes, self._shown.get(name, {}) | {code_of(text): text for text in named})

    def _time_of(self, record: Record) -> float:
        own = as_seconds(record.get(self._inputs.time_field)) if self._inputs.time_field else math.nan
        return record.timestamp or math.nan if math.isnan(own) else own


def _plain(values: list[Any]) -> Iterable[Any]:
    return (str(value) if isinstance(value, list | dict) else value for value in values)


def _shows_the_change(event: PublishedEvent, batch: list[Labelled], rows: Rows) -> Mask:
    """Where a single row can tell: it lacks the missing field, or has the new value."""
    if event.kind == "missing" and event.features and event.features[0].after > event.features[0].before:
        values = [[record.get(feature.name) for feature in event.features] for _, record in batch]
        return np.array([any(value in (None, "") or value != value for value in row) for row in values], bool)
    if (
        event.kind == "new_value"
        and event.features
        and event.features[0].value
        and event.field in rows.fields
    ):
        codes = [code_of(f.value) for f in event.features if f.name == event.field and f.value]
        return np.isin(rows.fields[event.field].values, codes)
    return np.ones(len(batch), np.bool_)
