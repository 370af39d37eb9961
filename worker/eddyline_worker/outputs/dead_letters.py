"""A dead letter: the rejected message, with headers that say where it came from and what is wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from eddyline_worker.inputs.batch import Headers, Reject, headers_of
from eddyline_worker.inputs.limits import MAX_KEY_BYTES

_BYTES_PER_HEADER = 10
# Each bad row has a letter of its own. A message with many is copied only until the copies reach this size.
_MOST_COPIED_BYTES = 1 << 20


class Original(Protocol):
    """The part of a Kafka message that a dead letter repeats."""

    def key(self) -> bytes | None: ...

    def value(self) -> bytes | None: ...

    def headers(self) -> object: ...

    def partition(self) -> int | None: ...

    def offset(self) -> int | None: ...


class DeadLetter(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers


def dead_letters(
    group: str, topic: str, messages: Sequence[Original], rejects: list[Reject], most_bytes: int
) -> Iterator[DeadLetter]:
    copied = Counter[int]()
    for reject in rejects:
        message = messages[reject.source]
        room = most_bytes if copied[reject.source] <= _MOST_COPIED_BYTES else 0
        copied[reject.source] += len(message.value() or b"")
        yield _dead_letter(group, topic, message, reject, room)


def _dead_letter(group: str, topic: str, message: Original, reject: Reject, room: int) -> DeadLetter:
    ours = {
        "reason": reject.reason,
        "detail": reject.detail[:1000],
        "group": group,
        "topic": topic,
        "partition": message.partition(),
        "offset": message.offset(),
        "row": reject.row,
    }
    key, value, theirs = message.key(), message.value(), headers_of(message)
    header_bytes = sum(_BYTES_PER_HEADER + len(name) + len(text or b"") for name, text in theirs)
    if len(key or b"") + len(value or b"") + header_bytes > room:
        # Kafka would never accept the letter. Our headers still point to the whole original.
        ours["truncated-from"] = len(value or b"")
        key, theirs = key and key[:MAX_KEY_BYTES], []
        value = value and value[: max(0, room - len(key or b""))]
    return DeadLetter(
        key, value, theirs + [(f"eddyline.{n}", str(v)) for n, v in ours.items() if v is not None]
    )
