"""Proposes the steps that turn a message into several rows, or into none."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from eddyline.non_features import is_output, why_not_a_measurement
from eddyline_worker.inputs.envelopes.steps import is_tensor, lists_records, parse_text
from eddyline_worker.inputs.inference.sample import Sample, most
from eddyline_worker.inputs.inference.shapes import EMBEDDING_LENGTH, has_numbers, numbers_of, shape_of
from eddyline_worker.inputs.inference.wrappers import sparse_values
from eddyline_worker.inputs.layout import BARE, Path, Step, dotted
from eddyline_worker.inputs.records import flatten, matches

# A list under one of these keys is a batch, even beside a measurement. Another may be an order's items.
_BATCH_KEY = re.compile(
    r"instances|inputs|records|rows|readings|samples|batch|data|events|observations", re.I
)
_COLUMNS_KEY = re.compile(r"columns|cols|fields|headers?|.*names", re.I)


def responses(sample: Sample) -> Iterator[Step]:
    """A topic that logs a model's requests may also have its responses, which hold no inputs."""
    outputs = [path for path in sample.own if is_output(dotted(path))]
    for path in outputs:
        rows = sample.values[path].keys()
        apart = [it for it in sample.own if it not in outputs and rows.isdisjoint(sample.values[it])]
        requests = [it for it in apart if len(sample.own[it]) + len(rows) >= 0.9 * len(sample.records)]
        request = next((it for it in requests if most(sample.own[it], has_numbers)), None)
        if request and not matches(sample.settings.features, dotted(path)):
            yield Step("skip", path, names=request)
            return


def tensors(sample: Sample) -> Iterator[Step]:
    found = [path for path, lists in sample.lists.items() if most(lists, lambda it: it and is_tensor(it[0]))]
    if found and not any(step.kind == "tensors" for step in sample.envelope):
        yield Step("tensors", min(found, key=lambda path: is_output(path[-1])), sample.body)


def tables(sample: Sample) -> Iterator[Step]:
    """Column names beside rows, or beside one row."""
    for names, headers in sample.lists.items():
        header = headers[-1]
        if not (_COLUMNS_KEY.fullmatch(names[-1]) and set(map(type, header)) == {str}):
            continue
        siblings = [it for it in sample.lists if it != names and it[:-1] == names[:-1] and it[-1] != "index"]
        for path in sorted(siblings, key=lambda it: not lists_records(sample.lists[it][-1])):
            rows = [value[0] if lists_records(value) else value for value in sample.lists[path]]
            fits = [type(row) is list and len(row) == len(header) and has_numbers(row) for row in rows]
            if most(fits, bool):
                yield Step("rows", path, sample.body, names)
                return


def lists(sample: Sample) -> Iterator[Step]:
    """The list of records that holds a message's numbers."""
    # Opening a list that each row has inherited would multiply the rows.
    taken = sample.outer | {step.path for step in sample.envelope if step.kind == "pairs"}
    found = [path for path, it in sample.lists.items() if most(it, lists_records) and most(it, has_numbers)]
    found = [path for path in found if path not in taken]
    features, array = sample.settings.features, (*sample.body, *BARE)
    if features and all(name in sample.paths and sample.paths[name] not in found for name in features):
        return
    if array in found and any(step.kind == "rows" and step.path for step in sample.envelope):
        yield Step("flat", array)  # a row that is a matrix, such as an image
        return
    found = [path for path in found if not is_output(path[-1])] or found
    for path in sorted(found, key=lambda it: not _BATCH_KEY.fullmatch(it[-1])):
        if step := _opening(sample, path, found):
            yield step
            return


def _opening(sample: Sample, path: Path, found: list[Path]) -> Step | None:
    def first(path: Path) -> Any:
        return next(filter(lists_records, sample.lists[path]))[0]

    def lengths(path: Path) -> list[int]:
        return list(map(len, sample.lists[path]))

    matrices = [it for it in found if it[:-1] == path[:-1] and isinstance(first(it), list)]
    if path in matrices and len(matrices) > 1 and all(lengths(it) == lengths(path) for it in matrices):
        return Step(
            "columns", path[:-1], values=tuple(it[-1:] for it in matrices)
        )  # a model's several inputs
    values = [first(path)] if path in matrices else [parse_text(it) or it for _, it in flatten(first(path))]
    is_embedding = any(type(it) is list and len(it) >= EMBEDDING_LENGTH and has_numbers(it) for it in values)
    rows, array = sample.values[path].keys(), (*sample.body, *BARE)
    beside = [it for it in sample.own if it != path and rows & sample.values[it].keys()]
    is_named = _BATCH_KEY.fullmatch(path[-1]) and not any(it[: len(array)] == array for it in beside)
    is_shaped = any(step.kind == "shaped" and step.into == path for step in sample.envelope)
    is_batch = is_named or is_embedding or (is_shaped and len(set(lengths(path))) > 1)
    if is_batch or not any(it in found or _is_measured(sample, it, path) for it in beside):
        return Step("rows", path, sample.body)
    return Step("flat", path) if is_shaped else None


def columns(sample: Sample) -> Iterator[Step]:
    """Lists in one object whose length varies from message to message, but not from list to list.

    A file may also be one such message.
    """
    groups = defaultdict(list)
    for path, found in sample.lists.items():
        lengths = tuple(map(len, found))
        if Counter(lengths).most_common(1)[0][1] < 0.9 * len(lengths) or len(sample.records) == 1:
            groups[path[:-1], lengths].append(path)
    for (holder, _), paths in groups.items():
        is_table = len(paths) > 1 and not any(sparse_values(path, paths) for path in paths)
        is_table = is_table and any(has_numbers(sample.lists[path]) for path in paths)
        if is_table and not any(_is_measured(sample, it, paths[0]) for it in sample.own if it not in paths):
            yield Step("columns", holder, values=tuple(path[-1:] for path in paths))
            return


def _is_measured(sample: Sample, path: Path, list_path: Path) -> bool:
    """Whether a field beside a list is a measurement, and not a setting, an id or the list's length."""
    lists = {row: value for row, value in sample.values[list_path].items() if isinstance(value, list)}
    found = {row: value for row, value in sample.values[path].items() if row in lists}
    field = shape_of(path, found.values(), sample.settings)
    if isinstance(field, str) or not field.is_number:
        return False
    numbers = numbers_of(field, found.values())
    numbers = numbers[~np.isnan(numbers)]
    varies = len(np.unique(numbers)) > 1 and any(value != len(lists[row]) for row, value in found.items())
    return bool(field.length) or (varies and not why_not_a_measurement(path[-1], numbers))
