"""Proposes the steps that uncover a value inside one record."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from eddyline.non_features import are_calendar_digits, why_not_a_measurement
from eddyline_worker.inputs.envelopes.steps import (
    TENSOR_KEYS,
    converters,
    lists_records,
    parse_text,
    unwrapped,
)
from eddyline_worker.inputs.inference.sample import Sample, most
from eddyline_worker.inputs.inference.shapes import EMBEDDING_LENGTH, SHAPE_KEYS, has_numbers, numbers_of
from eddyline_worker.inputs.layout import CONNECT, Field, Path, Step
from eddyline_worker.inputs.limits import MAX_FEATURES

_SIZE_KEYS = ("size", "dim", "dims", "dimension", "dimensions", "length")


def stated_types(sample: Sample) -> Iterator[Step]:
    """Types that the message states: in Kafka Connect's schema, or around each value."""
    records, body = sample.records[:: 1 + len(sample.records) // 100], sample.body
    stated = (path for record in records for path, _ in converters(record.get("schema")))
    if body[:1] == ("payload",) and any(path[: len(body)] == body for path in stated):
        yield CONNECT
    if any(unwrapped(record) != record for record in records):
        yield Step("typed")


def texts(sample: Sample) -> Iterator[Step]:
    for path, values in sample.own.items():
        if most(values, parse_text) and most(values, has_numbers):
            yield Step("text", path)


def sparse_values(path: Path, paths: Iterable[Path]) -> Path | None:
    """Where the values are, if this field holds the indices of a sparse vector."""
    if not (match := re.fullmatch(r"(.*)(indices|indexes|idx)", path[-1].lower())):
        return None
    keys = {match[1] + word for word in ("values", "vals", "weights", "data")}
    return next((it for it in paths if it[:-1] == path[:-1] and it[-1].lower() in keys), None)


def sparse_vectors(sample: Sample) -> Iterator[Step]:
    for path in sample.lists:
        for size_path in ((*path[:-1], key) for key in _SIZE_KEYS):
            sizes = sample.own.get(size_path, [])
            is_fixed = sizes and type(sizes[0]) is int and sizes.count(sizes[0]) == len(sizes)
            if is_fixed and 0 < sizes[0] <= MAX_FEATURES and (values := sparse_values(path, sample.lists)):
                into = path[:-1] if path[:-1] != sample.body else values
                yield Step("sparse", path, into, size_path, (values,), sizes[0])


def shaped(sample: Sample) -> Iterator[Step]:
    """Values beside their shape. They take the place of an object that holds nothing else but their type."""
    for path in sample.lists:
        holder = path[:-1]
        shape = next((it for key in SHAPE_KEYS if (it := (*holder, key)) in sample.lists), None)
        if shape and path[-1] in TENSOR_KEYS:
            rest = {it[len(holder)] for it in sample.own if it[: len(holder)] == holder and it != holder}
            is_alone = holder != sample.body and rest <= {path[-1], shape[-1], "dtype", "datatype"}
            yield Step("shaped", path, holder if is_alone else path, shape)


def cells(sample: Sample) -> Iterator[Step]:
    """Arrays of one length in which some places hold measurements, and others text or a time."""
    for path, lists in sample.lists.items():
        length = len(lists[len(lists) // 2])
        alike = [items for items in lists if len(items) == length and not lists_records(items)][:100]
        if length > MAX_FEATURES or len(alike) <= 0.8 * min(len(lists), 100):
            continue
        places = [[item for item in place if item is not None] for place in zip(*alike, strict=True)]
        may_have_times = length < EMBEDDING_LENGTH and not sample.settings.features
        kinds = {most(it, has_numbers) and not (may_have_times and are_times(it)) for it in places if it}
        if len(kinds) == 2:
            yield Step("cells", path, length=length)


def are_times(values: list[object]) -> bool:
    numbers = np.nan_to_num(numbers_of(Field(("",)), values))
    return why_not_a_measurement("value", numbers) == "timestamp"


def calendar_digits(sample: Sample) -> Iterator[Step]:
    """A time field such as 20240131, which would otherwise be a count of seconds."""
    if path := sample.paths.get(sample.settings.time_field or "."):
        numbers = numbers_of(Field(path), sample.values.get(path, {}).values())
        if len(numbers) and are_calendar_digits(numbers):
            yield Step("date", path)
