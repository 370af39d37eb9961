"""A topic's first messages, opened with an envelope and laid out field by field."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import median_high
from typing import Any, NamedTuple

from eddyline_worker.config.filters import Condition
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import Scope
from eddyline_worker.inputs.batch import BadInput, Message
from eddyline_worker.inputs.envelopes.steps import is_change_event, is_deletion, open_envelope
from eddyline_worker.inputs.layout import Keys, Path, Step, dotted, listing
from eddyline_worker.inputs.limits import MAX_FEATURES
from eddyline_worker.inputs.records import Record, flatten, lookup, matches, natural_order, within_limits
from eddyline_worker.inputs.values import as_key, as_seconds

MOST_RECORDS = 5000  # 500 messages that each hold a large batch need not all be studied
MOST_FIELDS = 4 * MAX_FEATURES


class Unsettled(Exception):
    """The sample does not show a layout. The message says why."""

    def __init__(self, why: str, may_pass: bool = False) -> None:
        super().__init__(why)
        self.may_pass = may_pass  # the sample had no records at all, so the rest of a file is worth a look


class Document(NamedTuple):
    message: Message
    content: object


class Sample:
    """The records that pass the filter. A test on a field that the envelope has not uncovered passes all."""

    def __init__(
        self, documents: Sequence[Document], envelope: Sequence[Step], settings: InputSettings, scope: Scope
    ) -> None:
        self.documents, self.envelope, self.settings = documents, tuple(envelope), settings
        self.scope = scope
        self.outer: set[Path] = set()  # the fields that describe a whole message rather than one row
        self.faults: Counter[str] = Counter()
        batches = self._open()
        self.fields = _by_field([record for _, records in batches for record in records])  # before the filter
        self.paths = {dotted(path): path for path in self.fields}
        for condition in settings.conditions:
            if path := self.paths.get(condition.field):
                batches = [
                    (it, [r for r in records if condition.passes(lookup(r, path))]) for it, records in batches
                ]
        batches = [batch for batch in batches if batch[1]]
        self.messages = len(batches)
        # One large batch must not outvote the rest.
        usual = median_high(len(records) for _, records in batches) if batches else 0
        self.records = [record for _, records in batches for record in records[:usual]]
        self.sources = [message for message, records in batches for _ in records[:usual]]
        if settings.conditions or len(self.records) < sum(len(records) for _, records in batches):
            self.fields = _by_field(self.records)

    def _open(self) -> list[tuple[Message, list[Record]]]:
        batches: list[tuple[Message, list[Record]]] = []
        total = 0
        for message, content in self.documents:
            try:
                records, _ = open_envelope(content, self.envelope)
            except BadInput as bad:
                self.faults[bad.detail] += 1
                continue
            if records := [record for record in records[:MOST_RECORDS] if not is_deletion(record)]:
                batches.append((message, records))
            total += len(records)
            if len(batches) >= 10 and total >= MOST_RECORDS:
                break
        return batches

    @cached_property
    def values(self) -> dict[Path, dict[int, Any]]:
        """Each field's values by record, less nulls. Sorted, so that the order in a message never matters."""
        return {
            path: {row: value for row, value in self.fields[path].items() if value is not None}
            for path in sorted(self.fields, key=natural_order)
        }

    @cached_property
    def body(self) -> Keys:
        """The object that holds the user's own fields. Whatever is beside it describes the message."""
        return Counter(map(_body, self.records)).most_common(1)[0][0] if self.records else ()

    @cached_property
    def own(self) -> dict[Path, list[Any]]:
        """The values of the fields in the body, less those that are empty or ignored."""
        paths = [path for path, found in self.values.items() if found and path[: len(self.body)] == self.body]
        return {
            it: [*self.values[it].values()] for it in paths if not matches(self.settings.ignore, dotted(it))
        }

    @cached_property
    def lists(self) -> dict[Path, list[list[Any]]]:
        """Those of them that are mostly lists. One odd message among others decides nothing."""
        paths = [path for path, values in self.own.items() if most(values, lambda it: isinstance(it, list))]
        lists = {path: [it for it in self.own[path] if isinstance(it, list)] for path in paths}
        return {path: found for path, found in lists.items() if len(found) > (self.messages > 1)}

    @cached_property
    def times(self) -> list[float]:
        if path := self.paths.get(self.settings.time_field or "."):
            return [as_seconds(lookup(record, path)) for record in self.records]
        return [message.timestamp()[1] for message in self.sources]

    def key(self, row: int) -> object:
        path = self.paths.get(self.settings.key_field or ".")
        return as_key(lookup(self.records[row], path)) if path else self.sources[row].key()

    def is_the_key(self, path: Path) -> bool:
        return self.is_common(path) and all(
            self.key(row) == as_key(it) for row, it in self.values[path].items()
        )

    def find(self, name: str, setting: str) -> Path:
        if name not in self.paths:
            raise self.no_match(name, setting)
        return self.paths[name]

    def filter_path(self, condition: Condition) -> Path:
        # `debug!=true` is worth having even though no message has that field yet.
        path = tuple(condition.field.split("."))
        if condition.field not in self.paths and condition.negated and within_limits(path):
            return path
        return self.find(condition.field, "--filter")

    def no_match(self, name: str, setting: str) -> Unsettled:
        known = listing(list(self.paths), most=20)
        return Unsettled(f"{setting} {listing([name])} matches nothing; the fields are {known}")

    def is_common(self, path: Path) -> bool:
        return 2 * len(self.values[path]) > len(self.records)


def most(values: Sequence[Any], test: Callable[[Any], object]) -> bool:
    """Judged on about 50 of them. The odd stride keeps clear of kinds that take turns."""
    some = values[:: len(values) // 50 | 1]
    return 2 * sum(bool(test(value)) for value in some) > len(some)


def _body(record: Record) -> Keys:
    """For Debezium, Kafka Connect and CloudEvents."""
    if is_change_event(record.get("payload")):
        return ("payload", "after")
    if is_change_event(record):
        return ("after",)
    if "specversion" in record:
        return ("data_base64",) if "data_base64" in record else ("data",)
    return ("payload",) if record.keys() == {"schema", "payload"} else ()


def _by_field(records: list[Record]) -> dict[Path, dict[int, Any]]:
    values: dict[Path, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(records):
        fields = list(flatten(record))
        for path, value in fields if len(fields) <= MOST_FIELDS else ():
            values[path][row] = value
    return {path: found for path, found in values.items() if within_limits(path)}
