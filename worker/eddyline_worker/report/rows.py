"""A model's rows as the pages show them, and which of them an episode is about."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.table import code_of
from eddyline_worker.outputs.events import PublishedEvent
from eddyline_worker.report.views import NAMED_AXES_WIDTH, centre_and_scale

OTHER, MISSING = "other", "missing"
WHOLE_SHARE = 0.995
_MOVING_KINDS = ("shifted", "spread", "out_of_range", "stuck", "changed")


class FieldValues(NamedTuple):
    values: Floats  # NaN is null
    # None for a number. A category's values are codes, and only those in here may be shown.
    texts: dict[int, str] | None = None

    def text(self, row: int) -> str:
        value = float(self.values[row])
        if np.isnan(value):
            return MISSING
        return f"{value:.10g}" if self.texts is None else self.texts.get(int(value), OTHER)


class Rows(NamedTuple):
    seqs: Ints
    times: Floats  # NaN where there is none
    clusters: Ints  # -1 where there is none
    distances: Floats  # from a new group's examples; NaN for any other episode
    fields: dict[str, FieldValues]

    def take(self, chosen: Ints | Mask) -> Self:
        fields = {name: field._replace(values=field.values[chosen]) for name, field in self.fields.items()}
        return type(self)(
            self.seqs[chosen], self.times[chosen], self.clusters[chosen], self.distances[chosen], fields
        )

    def with_rates(self, counters: Mapping[str, str]) -> Self:
        """Each counter as its rise per second or per row, which is what its events are about."""
        rows = self.take(np.argsort(self.seqs))
        for name in counters.keys() & rows.fields.keys():
            steps = np.diff(rows.times if counters[name] == "second" else rows.seqs * 1.0, prepend=np.nan)
            rises = np.diff(rows.fields[name].values, prepend=np.nan)
            rows.fields[name] = FieldValues(rises / np.where((steps > 0) & (rises >= 0), steps, np.nan))
        return rows

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> Self:
        """A field that has changed its type keeps its first, so that its other values are null."""
        fields = {}
        for name in dict.fromkeys(name for part in parts for name in part.fields):
            own = [part.fields.get(name) for part in parts]
            is_number = next(field for field in own if field).texts is None
            own = [field if field and (field.texts is None) == is_number else None for field in own]
            values = [
                f.values if f else np.full(len(p.seqs), np.nan) for f, p in zip(own, parts, strict=True)
            ]
            texts = {code: text for field in own if field for code, text in (field.texts or {}).items()}
            fields[name] = FieldValues(np.concatenate(values), None if is_number else texts)
        seqs, times, clusters, distances = (
            np.concatenate(column) for column in zip(*(p[:4] for p in parts), strict=True)
        )
        return cls(seqs, times, clusters, distances, fields)


def segment_field(event: PublishedEvent) -> str:
    """The field of a segment such as `carrier = FL`. Other segments give a name that no field has."""
    return (event.segment or "").partition(" = ")[0]


class NewGroup(NamedTuple):
    """Where the examples of an `appeared` event lie. Its rows have no cluster to be told by."""

    centre: Floats
    usual_centre: Floats
    scale: Floats

    @classmethod
    def of(cls, examples: Floats, usual: Floats) -> Self | None:
        if not (examples.size and usual.size):
            return None
        return cls(centre_and_scale(examples)[0], *centre_and_scale(usual))

    def distances(self, features: Floats) -> Floats:
        """Only their order has a meaning."""
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (features - self.centre) / self.scale
            # Wide rows are all about as far apart, but a group of them still leans one way.
            is_wide = len(self.centre) > NAMED_AXES_WIDTH
            return np.asarray(
                np.nansum(
                    offsets * ((self.usual_centre - self.centre) / self.scale if is_wide else offsets), axis=1
                )
            )


class Affected(NamedTuple):
    """The part of the traffic that an episode is about. With nothing set, it is all of it."""

    segment: tuple[str, int] | None = None  # a field, and its value's code
    clusters: Sequence[int] = ()
    # Rows that drift may found a cluster of their own, and ids only rise.
    last_known_cluster: float = math.inf
    radius: float | None = None  # of a new group

    @classmethod
    def of(cls, event: PublishedEvent, rows: Rows) -> Self:
        """`rows` lead up to the event."""
        name, _, text = (event.segment or "").partition(" = ")
        if name in rows.fields and (rows.fields[name].values == code_of(text)).any():
            return cls(segment=(name, code_of(text)))
        is_earlier = rows.seqs < event.window.first_seq
        if event.kind == "appeared":
            window = rows.distances[
                ~is_earlier & (rows.seqs <= event.window.last_seq) & ~np.isnan(rows.distances)
            ]
            return cls(
                radius=float(np.quantile(window, event.current.share, method="lower"))
                if len(window)
                else None
            )
        if min(event.reference.share, event.current.share) > WHOLE_SHARE:
            return cls()
        clusters = event.clusters or ([] if event.cluster is None else [event.cluster])
        if event.kind not in _MOVING_KINDS or not is_earlier.any():
            return cls(clusters=clusters)
        return cls(clusters=clusters, last_known_cluster=int(rows.clusters[is_earlier].max()))

    @property
    def is_everything(self) -> bool:
        return not (self.segment or self.clusters) and self.radius is None

    def among(self, rows: Rows) -> Mask:
        if self.segment:
            field = rows.fields.get(self.segment[0])
            return field.values == self.segment[1] if field else np.zeros(len(rows.seqs), np.bool_)
        if self.radius is not None:
            return rows.distances <= self.radius
        if self.clusters:
            return np.isin(rows.clusters, self.clusters) | (rows.clusters > self.last_known_cluster)
        return np.ones(len(rows.seqs), np.bool_)
