"""Proposes the steps for data that comes as names and values, so that quantities are not pooled."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eddyline.non_features import is_private, why_not_a_measurement, why_not_categories
from eddyline_worker.inputs.envelopes.steps import TIME_KEY, lists_records
from eddyline_worker.inputs.inference.sample import Sample, most
from eddyline_worker.inputs.inference.shapes import has_numbers, numbers_of
from eddyline_worker.inputs.layout import Field, Keys, Path, Step
from eddyline_worker.inputs.limits import MAX_WATCHED

_MOST_KEYS = 32  # of an object that holds one value
_VALUE_KEY = re.compile(
    r"v[sb]?|_?val(ue)?|value\[1\]|reading|state|payload|as_?(double|int)|(metric|sensor|tag|num\w*)_?value",
    re.I,
)
_NOTE_KEY = re.compile(r"q|quality|status(_?code)?|flags|table|alias", re.I)
_UNIT_KEY = re.compile(r"u|units?|uom|unit_of_measure(ment)?", re.I)
# These keys surely hold the name of a quantity, and the second kind does if it has several values.
SURE_KEY = re.compile(r"_field|series|variable|metric(_?name)?|__name__", re.I)
_LIKELY_KEY = re.compile(r"[nk]|name|key|field|measure(ment)?|param(eter)?|property|signal|tag_?name", re.I)


def pairs(sample: Sample) -> Iterator[Step]:
    return filter(None, (as_pairs(path, lists) for path, lists in sample.lists.items()))


def as_pairs(path: Keys, lists: Sequence[Any]) -> Step | None:
    """For lists of objects that each have a name and a value, and no other measurement."""
    lists = [items[:MAX_WATCHED] for items in lists[:200] if lists_records(items)]
    items = [item for items in lists for item in items if isinstance(item, dict)]
    keys = sorted({key for item in items for key in item}, key=_by_likelihood)
    value_keys = list(filter(_VALUE_KEY.fullmatch, keys))
    values = [next((item[key] for key in value_keys if key in item), None) for item in items]
    if not most(values, lambda value: value is not None):
        return None
    others = {key: [item.get(key) for item in items] for key in keys[:_MOST_KEYS] if key not in value_keys}
    if any(_is_measured(key, found) or {list, dict} & set(map(type, found)) for key, found in others.items()):
        return None
    units = {str(item[key]) for item in items for key in item if _UNIT_KEY.fullmatch(key)}
    for key, names in others.items():
        is_attribute = _LIKELY_KEY.fullmatch(key) and not any(map(has_numbers, values))
        if _are_names(names) and (is_attribute or _are_quantities(key, names, values, len(units))):
            return Step("pairs", path, names=(key,), values=tuple((key,) for key in value_keys))
    return None


def named_values(sample: Sample) -> Iterator[Step]:
    """Records that each hold one measurement under a name, or one set of them as in Telegraf."""
    body, own = sample.body, sample.own
    members = [path for path in own if path[:-1] == (*body, "fields")]
    values = [path for path in own if _VALUE_KEY.fullmatch(path[-1]) and path not in sample.lists]
    values = [path for path in values if most(own[path], has_numbers)]
    # Of several, each must be in records of its own. Otherwise they are ordinary fields.
    by_row = {row: value for path in values for row, value in sample.values[path].items()}
    others = (
        _is_measured(path[-1], own[path]) or (path in sample.lists and has_numbers(own[path]))
        for path in own
        if path not in values
    )
    if values and (len(by_row) < sum(len(own[path]) for path in values) or any(others)):
        values = []
    is_done = any(it.kind == "named" or (it.kind == "pairs" and not it.path) for it in sample.envelope)
    if is_done or not (members or values):
        return
    units = {str(unit) for path in own if _UNIT_KEY.fullmatch(path[-1]) for unit in own[path]}
    for path in sorted(own, key=lambda it: _by_likelihood(it[-1])):
        names = [sample.values[path].get(row) for row in range(len(sample.records))]
        if not _are_names(names) or (sample.scope == "key" and sample.is_the_key(path)):
            continue
        if members and _LIKELY_KEY.fullmatch(path[-1]) and _differ_in_fields(sample, names, members):
            yield Step("named", path, body, values=((*body, "fields"),))
            return
        is_near = all(it[:-1] in (body, path[:-1]) or it[-2].lower() == "value" for it in values)
        numbers = list(map(by_row.get, range(len(names))))
        if values and is_near and _are_quantities(path[-1], names, numbers, len(units)):
            yield Step("named", path, body, values=tuple(values))
            return


def _is_measured(key: str, values: list[Any]) -> bool:
    """If a field beside the value is, the value is only one measurement among others."""
    numbers = numbers_of(Field((key,)), [value for value in values if type(value) in (int, float)])
    numbers = numbers[~np.isnan(numbers)]
    is_about_the_value = TIME_KEY.fullmatch(key) or _NOTE_KEY.fullmatch(key)
    return len(set(numbers)) > 1 and not is_about_the_value and not why_not_a_measurement(key, numbers)


def _by_likelihood(key: str) -> tuple[bool, bool, bool, str]:
    return not SURE_KEY.fullmatch(key), not _LIKELY_KEY.fullmatch(key), bool(_UNIT_KEY.fullmatch(key)), key


def _are_names(names: list[Any]) -> bool:
    """They will become the names of fields, so they must recur and must not be private."""
    texts = [name for name in names if isinstance(name, str)]
    recur = 2 * len(texts) > len(names) and len(set(texts)) <= min(MAX_WATCHED, len(texts) // 2)
    return recur and not any(map(is_private, set(texts))) and why_not_categories("text", texts) is None


def _differ_in_fields(sample: Sample, names: list[Any], members: list[Path]) -> bool:
    held = defaultdict(set)
    for path in members:
        for row in sample.values[path]:
            held[str(names[row])].add(path)
    return len(set(map(frozenset, held.values()))) > 1


def _are_quantities(key: str, names: list[Any], values: list[Any], units: int) -> bool:
    """Rather than devices that all measure one quantity. Failing a telling key, their sizes must differ."""
    distinct, groups = np.unique(list(map(str, names)), return_inverse=True)
    if SURE_KEY.fullmatch(key) or (len(distinct) > 1 and _LIKELY_KEY.fullmatch(key)):
        return True
    sizes = np.arcsinh(numbers_of(Field(("",)), values))  # like a logarithm, but defined at and below zero
    groups, sizes = groups[~np.isnan(sizes)], sizes[~np.isnan(sizes)]
    if len(set(groups)) < 2:
        return False
    means = (np.bincount(groups, sizes) / np.maximum(np.bincount(groups), 1))[groups]
    return bool(np.var(sizes - means) < 0.1 * np.var(sizes) and (units > 1 or np.ptp(means) > np.log(5)))
