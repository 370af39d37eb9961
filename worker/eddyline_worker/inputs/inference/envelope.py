"""Finds a topic's envelope by the shape of its first messages, one layer at a time."""

from collections.abc import Sequence

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.config.settings import Scope
from eddyline_worker.inputs.envelopes.steps import lists_records, parse_text
from eddyline_worker.inputs.inference import batches, names, wrappers
from eddyline_worker.inputs.inference.sample import Document, Sample, most
from eddyline_worker.inputs.layout import ROOT, Path, Step, dotted
from eddyline_worker.inputs.limits import MAX_STEPS
from eddyline_worker.inputs.records import lookup, matches, path_in

# Each proposes steps for one kind of layer. The first that has any is tried.
_FINDERS = (
    wrappers.stated_types,
    wrappers.texts,
    batches.responses,
    wrappers.sparse_vectors,
    wrappers.shaped,
    batches.tensors,
    names.pairs,
    batches.tables,
    batches.lists,
    batches.columns,
    wrappers.cells,
    names.named_values,
    wrappers.calendar_digits,
)


def find_envelope(documents: Sequence[Document], settings: InputSettings, scope: Scope = "topic") -> Sample:
    """The sample, opened as far as it can be."""
    sample = Sample(documents, _first_steps([content for _, content in documents], settings), settings, scope)
    tried = set(sample.envelope)
    while steps := _next_steps(sample, tried):
        tried.update(steps)
        if len(tried) > MAX_STEPS:
            break
        opened = Sample(documents, [*sample.envelope, *steps], settings, scope)
        if opened.records and not _loses_a_named_field(sample, opened):
            opened.outer = sample.outer | _beside(sample, steps[0])
            sample = opened
    return sample


def _first_steps(contents: list[object], settings: InputSettings) -> list[Step]:
    """Those that act before a message is an object, and the one that --rows-field asks for."""
    steps = []
    if most(contents, parse_text):
        steps, contents = [Step("text")], list(map(parse_text, contents))
    if most(contents, lists_records) and (pairs := names.as_pairs((), contents)):
        named = {*settings.features, *(condition.field for condition in settings.conditions)}
        steps += [pairs] if named.isdisjoint(map(dotted, (pairs.names, *pairs.values))) else []
    if not settings.rows_field:
        return [*steps, ROOT]
    keys = {key for content in contents if isinstance(content, dict) for key in content}
    return [*steps, ROOT, Step("rows", path_in(keys, settings.rows_field))]


def _next_steps(sample: Sample, tried: set[Step]) -> list[Step]:
    proposals = ([step for step in finder(sample) if step not in tried] for finder in _FINDERS)
    return next(filter(None, proposals), [])


def _loses_a_named_field(before: Sample, after: Sample) -> bool:
    """Settings name fields as their user sees them, so no step may take such a field away."""
    it = before.settings
    named = [*it.features, it.id_field, it.time_field, it.key_field, *(test.field for test in it.conditions)]

    def has(sample: Sample, pattern: str) -> bool:
        return any(matches((pattern,), name) for name in sample.paths)

    return any(has(before, name) and not has(after, name) for name in filter(None, named))


def _beside(sample: Sample, step: Step) -> set[Path]:
    """The fields that stand beside what a step uncovers, and so describe the message rather than a row."""
    if step.kind not in ("rows", "tensors", "columns", "named"):
        return set()
    rows = {row for row, record in enumerate(sample.records) if lookup(record, step.path) is not None}
    uncovered = {step.path, *((*step.path, *key) for key in step.values)}
    return {path for path, found in sample.values.items() if path not in uncovered and rows & found.keys()}
