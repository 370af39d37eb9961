"""Finds a topic's envelope by the shape of its first messages, one layer at a time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from eddyline.non_features import is_output, is_private, why_not_a_measurement, why_not_categories
from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.inputs.envelopes.steps import is_tensor, lists_records, parse_text, unwrapped, with_types
from eddyline_worker.inputs.inference.sample import Document, Sample
from eddyline_worker.inputs.inference.shapes import numbers_of, shape_of
from eddyline_worker.inputs.layout import ROOT, Field, Keys, Path, Step, dotted
from eddyline_worker.inputs.limits import MAX_FEATURES, MAX_STEPS, MAX_WATCHED
from eddyline_worker.inputs.records import flatten, lookup, matches, path_in, within_limits
from eddyline_worker.inputs.values import Moment, as_number

EMBEDDING_LENGTH = 32  # numbers that stand beside an array this long describe it, and are not part of it

# A list under one of these keys is a batch, even beside a measurement. Another may be an order's items.
_BATCH_KEY = re.compile(
    r"instances|inputs|records|rows|readings|samples|batch|data|events|observations", re.I
)
_COLUMNS_KEY = re.compile(r"columns|cols|fields|headers?|.*names", re.I)
_VALUE_KEY = re.compile(r"v[sb]?|_?val(ue)?|reading|as_?(double|int)|metric_?value", re.I)
# Keys that hold the name of a measurement, the surest first. Those in the last group may hold a device's.
_NAME_KEYS = (
    re.compile(r"_field|series|variable|metric(_?name)?|__name__", re.I),
    re.compile(r"n|name|key|field|measurement|measure|parameter|param|property|signal|tag_?name", re.I),
    re.compile(r"k|tag|type|kind|label|channel|sensor(_?(type|name))?", re.I),
)
_SIZE_KEYS = ("size", "dim", "dims", "dimension", "dimensions", "length")


def find_envelope(documents: Sequence[Document], settings: InputSettings) -> tuple[Sample, set[Path]]:
    """The sample in its envelope, and the fields that describe a whole message rather than one row."""
    sample = Sample(documents, _first_steps([content for _, content in documents], settings), settings)
    tried: set[Step] = set()
    outer: set[Path] = set()
    while steps := _next_steps(sample, tried):
        tried.update(steps)
        opened = Sample(documents, [*sample.envelope, *steps], settings)
        if len(tried) > MAX_STEPS - 4:
            break
        if opened.records and not _loses_a_named_field(sample, opened):
            for step in steps if steps[0].kind in ("rows", "tensors", "columns", "named") else ():
                rows = {
                    row for row, record in enumerate(sample.records) if lookup(record, step.path) is not None
                }
                outer |= {
                    path for path, found in sample.values.items() if path != step.path and rows & found.keys()
                }
            sample = opened
    return sample, outer


def _first_steps(contents: list[Any], settings: InputSettings) -> list[Step]:
    """Those that act before a message is an object, and the one that --rows-field asks for."""
    steps = []
    if _most(contents, parse_text):
        steps, contents = [Step("text")], list(map(parse_text, contents))
    pairs = _as_pairs((), list(filter(lists_records, contents)))
    if pairs and not any(matches(settings.features, key) for (key,) in pairs.values):
        named = {condition.field for condition in settings.conditions}
        steps += [pairs] if dotted(pairs.names) not in named and _most(contents, lists_records) else []
    if not settings.rows_field:
        return [*steps, ROOT]
    keys = {key for content in contents if isinstance(content, dict) for key in content}
    return [*steps, ROOT, Step("rows", path_in(keys, settings.rows_field))]


def _next_steps(sample: Sample, tried: set[Step]) -> list[Step]:
    body, ignored = sample.body, sample.settings.ignore
    fields = {
        path: list(found.values())
        for path, found in sample.values.items()
        if found and path[: len(body)] == body and not matches(ignored, dotted(path))
    }
    lists = {
        path: values
        for path, values in fields.items()
        if _most(values, _is_list) and len(values) > (sample.messages > 1)
    }
    finders = (
        _types(sample),
        (Step("text", path) for path, values in fields.items() if _most(values, parse_text)),
        _responses(sample, fields),
        _sparse_vectors(sample, lists),
        (
            Step("tensors", path, body)
            for path, values in lists.items()
            if _holds_tensors(sample, path, values)
        ),
        filter(None, (_as_pairs(path, values) for path, values in lists.items())),
        _tables(sample, lists),
        _batches(sample, fields, lists),
        _columns(sample, lists),
        (
            Step("cells", path, length=len(values[-1]))
            for path, values in lists.items()
            if _has_mixed_cells(values)
        ),
        _named_values(sample, fields),
    )
    return next(filter(None, ([step for step in found if step not in tried] for found in finders)), [])


def _loses_a_named_field(before: Sample, after: Sample) -> bool:
    """Settings name fields as their user sees them, so no step may take such a field away."""
    it = before.settings
    names = [*it.features, it.id_field, it.time_field, it.key_field, *(test.field for test in it.conditions)]
    return any(
        any(matches((name,), path) for path in before.paths)
        > any(matches((name,), path) for path in after.paths)
        for name in filter(None, names)
    )


def _most(values: Sequence[Any], test: Callable[[Any], object]) -> bool:
    some = values[:: 1 + len(values) // 50]
    return 2 * sum(bool(test(value)) for value in some) > len(some)


def _is_list(value: object) -> bool:
    return isinstance(value, list)


def _has_numbers(value: Any, depth: int = 12) -> bool:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value[:64]
        return depth > 0 and any(_has_numbers(item, depth - 1) for item in items)
    return value is not None and as_number(value, Field(("",))) is not None


def _types(sample: Sample) -> Iterator[Step]:
    """Types that the message states: in Kafka Connect's schema, or around each value."""
    records, body = sample.records[:: 1 + len(sample.records) // 100], sample.body
    for record in (
        records if body[:1] == ("payload",) and Step("connect", ("schema",)) not in sample.envelope else ()
    ):
        typed = record | {"payload": with_types(record.get("payload"), record.get("schema"))}
        schema = repr(record.get("schema"))
        if "connect.data.Decimal" in schema or any(
            isinstance(v, Moment) and path[: len(body)] == body for path, v in flatten(typed)
        ):
            yield Step("connect", ("schema",))
            return
    if any(unwrapped(record) != record for record in records):
        yield Step("typed")


def _responses(sample: Sample, fields: dict[Path, list[Any]]) -> Iterator[Step]:
    """A topic that logs a model's requests may also have its responses, which hold no inputs."""
    outputs = [
        path
        for path in fields
        if is_output(dotted(path)) and not matches(sample.settings.features, dotted(path))
    ]
    for path in outputs:
        rows = sample.values[path].keys()
        apart = [
            it
            for it in fields
            if it not in outputs and rows.isdisjoint(sample.values[it]) and _most(fields[it], _has_numbers)
        ]
        request = max(apart, key=lambda it: len(fields[it]), default=None)
        if request and len(fields[request]) + len(rows) >= 0.9 * len(sample.records):
            yield Step("skip", path, names=request)
            return


def sparse_values(path: Path, paths: Iterable[Path]) -> Path | None:
    """Where the values are, if this field holds the indices of a sparse vector."""
    stem = re.sub(r"(indices|indexes|idx)$", "", path[-1], flags=re.I)
    keys = (
        {f"{stem}{word}".lower() for word in ("values", "vals", "weights", "data")}
        if stem != path[-1]
        else set()
    )
    return (
        next((it for it in paths if it[:-1] == path[:-1] and it[-1].lower() in keys), None) if keys else None
    )


def _sparse_vectors(sample: Sample, lists: dict[Path, list[Any]]) -> Iterator[Step]:
    for path in lists:
        for size_path in ((*path[:-1], key) for key in _SIZE_KEYS):
            sizes = list(sample.values.get(size_path, {}).values())
            is_fixed = sizes and type(sizes[0]) is int and sizes.count(sizes[0]) == len(sizes)
            if is_fixed and 0 < sizes[0] <= MAX_FEATURES and (values := sparse_values(path, lists)):
                yield Step("sparse", path, names=size_path, values=(values,), length=sizes[0])


def _holds_tensors(sample: Sample, path: Path, values: list[Any]) -> bool:
    is_answer = is_output(path[-1]) and (*path[:-1], "inputs") in sample.paths.values()
    opened = any(step.kind == "tensors" for step in sample.envelope)
    return not (is_answer or opened) and _most(
        values, lambda items: lists_records(items) and is_tensor(items[0])
    )


def _as_pairs(path: Keys, lists: list[Any]) -> Step | None:
    """Lists of objects that each have a name and a value, and no other measurement."""
    lists = [
        items for items in lists if isinstance(items, list) and all(isinstance(item, dict) for item in items)
    ]
    items = list(chain.from_iterable(items[:MAX_WATCHED] for items in lists[:200]))
    keys = Counter(key for item in items for key in item)
    values = sorted(filter(_VALUE_KEY.fullmatch, keys))
    others = ((key, value) for item in items for key, value in item.items() if key not in values)
    if 2 * sum(keys[key] for key in values) <= len(items) or any(
        isinstance(value, list | dict)
        or (type(value) is float and not re.search("^b?t$|time|^ts$|^b[vs]$", key, re.I))
        for key, value in others
    ):
        return None
    for key in (key for pattern in _NAME_KEYS for key in sorted(keys) if pattern.fullmatch(key)):
        names = [item.get(key) for item in items]
        is_one_series = len(set(map(str, names))) == 1 and 2 * len(items) > 3 * len(lists[:200])
        if _are_names(names) and not is_one_series:
            return Step("pairs", path, names=(key,), values=tuple((key,) for key in values))
    return None


def _are_names(names: list[Any]) -> bool:
    """They will become the names of fields, so they must recur and must not be private."""
    texts = [name for name in names if isinstance(name, str)]
    recur = len(set(texts)) <= min(MAX_WATCHED, len(texts) // 2) and 2 * len(texts) > len(names)
    return recur and not any(map(is_private, set(texts))) and why_not_categories("label", texts) is None


def _tables(sample: Sample, lists: dict[Path, list[Any]]) -> Iterator[Step]:
    """Column names beside rows, or beside one row."""
    for names in (path for path in lists if _COLUMNS_KEY.fullmatch(path[-1])):
        header = lists[names][-1]
        if not (isinstance(header, list) and header and all(isinstance(name, str) for name in header)):
            continue
        siblings = [
            path for path in lists if path != names and path[:-1] == names[:-1] and path[-1] != "index"
        ]
        for path in sorted(siblings, key=lambda path: not lists_records(lists[path][-1])):
            rows = [value[0] if lists_records(value) else value for value in lists[path]]
            if _most(rows, lambda row: _is_list(row) and len(row) == len(header) and _has_numbers(row)):  # noqa: B023
                yield Step("rows", path, sample.body, names)
                return


def _batches(sample: Sample, fields: dict[Path, list[Any]], lists: dict[Path, list[Any]]) -> Iterator[Step]:
    """The list of records that holds a message's numbers."""
    found = [
        path
        for path, values in lists.items()
        if _most(values, lambda it: lists_records(it) and _has_numbers(it))
    ]
    if (features := sample.settings.features) and all(
        it in sample.paths and sample.paths[it] not in found for it in features
    ):
        return
    found = [path for path in found if not is_output(path[-1])] or found
    for path in sorted(found, key=lambda path: not _BATCH_KEY.fullmatch(path[-1])):
        rows, first = sample.values[path], next(filter(lists_records, lists[path]))[0]
        vectors = [first] if isinstance(first, list) else [value for _, value in flatten(first)]
        is_embedding = any(
            _is_list(it) and len(it) >= EMBEDDING_LENGTH and _has_numbers(it) for it in vectors
        )
        beside = [it for it in fields if it != path and not rows.keys().isdisjoint(sample.values[it])]
        has_vector = any(it[len(sample.body) :][:1] == ("features",) for it in beside)
        is_named = _BATCH_KEY.fullmatch(path[-1]) and not has_vector
        if (
            is_named
            or is_embedding
            or not any(it in found or _is_measured(sample, it, rows) for it in beside)
        ):
            yield Step("rows", path, sample.body)
            return


def _is_measured(sample: Sample, path: Path, lists: dict[int, Any]) -> bool:
    """Whether a field beside a list is a measurement, and not a setting, an id or the list's length."""
    found = {row: value for row, value in sample.values[path].items() if row in lists}
    field = shape_of(path, found.values(), sample.settings)
    if isinstance(field, str) or not field.is_number or field.length:
        return isinstance(field, Field) and bool(field.length)
    numbers = numbers_of(field, found.values())
    is_length = all(_is_list(lists[row]) and value == len(lists[row]) for row, value in found.items())
    numbers = numbers[~np.isnan(numbers)]
    return len(np.unique(numbers)) > 1 and not is_length and not why_not_a_measurement(path[-1], numbers)


def _columns(sample: Sample, lists: dict[Path, list[Any]]) -> Iterator[Step]:
    """Lists in one object whose length varies from message to message, but not from list to list."""
    groups = defaultdict(list)
    for path, values in lists.items():
        lengths = tuple(len(value) if _is_list(value) else -1 for value in values)
        if Counter(lengths).most_common(1)[0][1] < 0.9 * len(lengths):
            groups[path[:-1], lengths].append(path)
    for (holder, _), paths in groups.items():
        is_sparse = any(sparse_values(path, paths) for path in paths)
        alone = not any(
            _is_measured(sample, it, sample.values[paths[0]]) for it in sample.values if it not in paths
        )
        if len(paths) > 1 and alone and not is_sparse and any(_has_numbers(lists[path]) for path in paths):
            yield Step("columns", holder, values=tuple(path[-1:] for path in paths))
            return


def _has_mixed_cells(lists: list[Any]) -> bool:
    """Arrays of one length in which some places hold numbers and others hold text."""
    length = len(lists[-1]) if _is_list(lists[-1]) else 0
    alike = [
        items
        for items in lists[-50:]
        if _is_list(items) and len(items) == length and not lists_records(items)
    ]
    if length > MAX_FEATURES or len(alike) <= 0.8 * len(lists[-50:]):
        return False
    places = ([item for item in place if item is not None] for place in zip(*alike, strict=True))
    return {_most(place, _has_numbers) for place in places if place} == {True, False}


def _named_values(sample: Sample, fields: dict[Path, list[Any]]) -> Iterator[Step]:
    """Records that each hold one measurement under a name, or one set of them as in Telegraf."""
    if any(step.kind == "named" for step in sample.envelope):
        return
    body, taken = sample.body, (sample.settings.key_field, sample.settings.id_field)
    sets = {path[: len(body) + 1] for path in fields if len(path) == len(body) + 2 and path[-2] == "fields"}
    values = [path for path in fields if _VALUE_KEY.fullmatch(path[-1]) and _most(fields[path], _has_numbers)]
    values = [path for path in values if not _is_list(fields[path][0]) and len(path) == len(body) + 1]
    for rank, pattern in enumerate(_NAME_KEYS):
        for path in (
            it for it in fields if pattern.fullmatch(it[-1]) and dotted(it) not in taken and (sets or values)
        ):
            names = {row: name for row, name in sample.values[path].items() if isinstance(name, str)}
            if not (
                sample.is_common(path)
                and _are_names(fields[path])
                and within_limits((*body, max(names.values(), key=len)))
            ):
                continue
            held = defaultdict(set)
            for it in (it for it in fields if it[:-1] in sets):
                for name in {names[row] for row in sample.values[it] if row in names}:
                    held[name].add(it)
            if len({frozenset(paths) for paths in held.values()}) > 1:
                yield Step("named", path, body, values=tuple(sets))
                return
            is_sure = rank == 0 or (rank == 1 and len(set(names.values())) > 1)
            if values and (is_sure or _sets_apart(names, sample.values[values[0]])):
                yield Step("named", path, body, values=tuple(values))
                return


def _sets_apart(names: dict[int, str], values: dict[int, Any]) -> bool:
    """Whether a value's name explains nearly all of its size, so that these are different quantities."""
    rows = [row for row in names if row in values]
    numbers = np.arcsinh(np.nan_to_num(numbers_of(Field(("",)), [values[row] for row in rows])))
    groups = np.unique([names[row] for row in rows], return_inverse=True)[1]
    means = np.bincount(groups, numbers) / np.bincount(groups)
    return bool(rows) and bool(np.var(numbers - means[groups]) < 0.1 * np.var(numbers))
