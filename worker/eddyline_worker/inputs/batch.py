"""The batch that decoding gives, whether the input was messages or a file."""

import gc
import operator
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.table import Others

T = TypeVar("T")
RecordId = str | int | None
Headers = list[tuple[str, str | bytes | None]]

Reason = Literal[
    "not_json",
    "not_float32",
    "bad_schema",
    "too_large",
    "wrong_shape",
    "wrong_length",
    "not_numbers",
    "not_finite",
    "missing",
    "bad_key",
    "too_many_models",
]


class HasHeaders(Protocol):
    def headers(self) -> object: ...


class Message(HasHeaders, Protocol):
    """The part of a Kafka message that decoding reads."""

    def value(self) -> str | bytes | None: ...

    def key(self) -> str | bytes | None: ...

    def topic(self) -> str | None: ...

    def partition(self) -> int | None: ...

    def timestamp(self) -> tuple[int, int]: ...


def headers_of(message: HasHeaders) -> Headers:
    """The headers, less any whose name is not UTF-8. Always read a message's headers through this.

    For such a name, confluent-kafka keeps a pair with a null pointer in it, which crashes whoever reads it.
    It also leaves an exception set, which Python notices only when the method is called from C.
    """
    try:
        headers = operator.call(message.headers)
    except SystemError:
        headers = cast(Headers, message.headers())  # the message's own list, so the repair lasts
        headers[:] = [pair for pair in headers if len(gc.get_referents(pair)) == 2]
    if not headers:
        return []
    return (
        list(headers.items()) if isinstance(headers, dict) else headers if isinstance(headers, list) else []
    )


class Payload(NamedTuple):
    """A row of a file, standing in for a Kafka message."""

    data: bytes

    def value(self) -> bytes:
        return self.data

    def key(self) -> None:
        return None

    def headers(self) -> None:
        return None

    def topic(self) -> None:
        return None

    def partition(self) -> None:
        return None

    def timestamp(self) -> tuple[int, int]:
        return 0, 0


class BadInput(Exception):
    """Raised where the fault is found, and turned into a Reject."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class Reject(NamedTuple):
    """Input that can never be valid."""

    source: int  # which message of the batch
    reason: Reason  # one of a few fixed words, because it becomes a metric label
    detail: str  # names the cause, and never quotes a value
    row: int | None = None  # set when only this row of the message is at fault


@dataclass
class Batch:
    """The rows that some messages hold, in order, and what became of the other messages."""

    messages: int  # how many were decoded
    values: Floats  # (rows, features); NaN is a missing value, and nothing is infinite
    others: Others  # the fields that are only watched
    sources: Ints  # which message each row came from
    rows: list[int | None]  # its place in a message that holds several
    ids: list[RecordId]
    times: Floats  # seconds since 1970; NaN where there is none
    keys: list[bytes | None]
    partitions: Ints
    offsets: Ints
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # "tombstone" and "filtered"
    # By row: those with a feature of the wrong type, or with new numbers in the place of all features. Such
    # features are NaN. The engine rejects these rows unless they keep coming, which is a change of schema.
    misfits: dict[int, Reject] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Floats, sources: Ints | None = None, messages: int | None = None) -> Self:
        """Rows with no id, time or key. By default each came from a message of its own."""
        count = len(values)
        sources = np.arange(count) if sources is None else sources
        return cls(
            messages=count if messages is None else messages,
            values=values,
            others=Others.none(count),
            sources=sources,
            rows=[None] * count,
            ids=[None] * count,
            times=np.full(count, np.nan),
            keys=[None] * count,
            partitions=np.zeros(count, np.int64),
            offsets=sources,
        )

    @classmethod
    def empty(cls) -> Self:
        return cls.of(np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.sources)

    def locate(
        self, partitions: Ints, offsets: Ints, timestamps: Floats, keys: list[bytes | None] | None
    ) -> None:
        """Take each message's place in Kafka, its key if given, and its timestamp where a row has none."""
        sources = self.sources
        self.partitions, self.offsets = partitions[sources], offsets[sources]
        self.times = np.where(np.isnan(self.times), timestamps[sources], self.times)
        if keys is not None:
            self.keys = keys if np.array_equal(sources, np.arange(len(keys))) else pick(keys, sources)

    def take(self, chosen: Ints) -> Self:
        """Only these rows, with the same rejects and skips."""
        kept = enumerate(chosen.tolist() if self.misfits else ())
        return replace(
            self,
            values=self.values[chosen],
            others=self.others.take(chosen),
            misfits={new: self.misfits[old] for new, old in kept if old in self.misfits},
            sources=self.sources[chosen],
            rows=pick(self.rows, chosen),
            ids=pick(self.ids, chosen),
            times=self.times[chosen],
            keys=pick(self.keys, chosen),
            partitions=self.partitions[chosen],
            offsets=self.offsets[chosen],
        )


def pick(items: list[T], chosen: Ints) -> list[T]:
    return [items[index] for index in chosen.tolist()]
