"""Works out a topic's layout from its first messages."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from eddyline.non_features import may_be_a_counter
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.config.settings import Scope
from eddyline_worker.inputs.batch import BadInput, Message
from eddyline_worker.inputs.formats.documents import DocumentReader, split_frame
from eddyline_worker.inputs.inference.choose import Choice
from eddyline_worker.inputs.inference.envelope import find_envelope
from eddyline_worker.inputs.inference.sample import Document, Sample, Unsettled
from eddyline_worker.inputs.inference.shapes import numbers_of, too_wide
from eddyline_worker.inputs.layout import USUAL_IDS, Field, Layout, Path, dotted, listing
from eddyline_worker.inputs.limits import MAX_FEATURES
from eddyline_worker.inputs.values import as_seconds

SAMPLE_SIZE = 500
SAMPLE_BYTES = 64 << 20  # a sample of large messages has fewer of them
FEWEST_MESSAGES = 3  # so that the majority can outvote one odd message


def infer_layout(
    messages: Sequence[Message],
    settings: InputSettings,
    registry: RegistrySettings,
    scope: Scope = "topic",
    more_may_come: bool = True,
) -> Layout:
    """Raises Unsettled, with the reason, while the messages show no layout."""
    sample = take_sample(messages, settings, registry, scope)
    id_path = sample.find(settings.id_field, "--id-field") if settings.id_field else _usual_id(sample)
    time_path = _time_path(sample, settings.time_field) if settings.time_field else None
    key_path = sample.find(settings.key_field, "--key-field") if settings.key_field else None
    choice = Choice(sample, {id_path, time_path})
    if (width := sum(field.width for field in choice.features)) > MAX_FEATURES:
        raise too_wide(width)
    if more_may_come:
        _check_evidence(sample, choice.features or choice.watched)
    has_registry = registry.registry_url is not None and settings.format != "float32"
    payloads = ((it, it.value()) for it in sample.sources if has_registry)
    frames = [
        frame for it, data in payloads if isinstance(data, bytes) and (frame := split_frame(it, data)[0])
    ]
    return Layout(
        fields=tuple(choice.features),
        watched=tuple(choice.watched),
        empty=tuple(choice.empty),
        envelope=sample.envelope,
        id_path=id_path,
        time_path=time_path,
        key_path=key_path,
        filter_paths=tuple(map(sample.filter_path, settings.conditions)),
        needs_registry=2 * len(frames) > len(sample.sources),
        known_schema=frames[-1].hex() if frames else None,
        left_out=tuple(sorted((dotted(path), why) for path, why in choice.left_out.items())),
    )


def take_sample(
    messages: Sequence[Message], settings: InputSettings, registry: RegistrySettings, scope: Scope = "topic"
) -> Sample:
    """Raises Unsettled if the messages have no record to learn from."""
    reader, documents, faults = DocumentReader(settings, registry), [], Counter[str]()
    wanted = list(filter(reader.wants, messages))
    for message in wanted:
        try:
            documents.append(Document(message, reader.read(message)))
        except BadInput as bad:
            faults[bad.detail] += 1
    sample = find_envelope(documents, settings, scope)
    if (messages and not wanted) or (sample.paths and not sample.records):
        raise Unsettled(f"no record passes --filter {listing(settings.filter)}", may_pass=True)
    if not sample.records:
        why = next(iter((faults + sample.faults).most_common(1)), ["there are none, or only tombstones"])[0]
        raise Unsettled(f"no message can be read: {why}", may_pass=True)
    if not sample.paths:
        raise Unsettled(f"the records have no fields, or too many for the limit of {MAX_FEATURES} features")
    for condition in settings.conditions:
        sample.filter_path(condition)
    return sample


def _usual_id(sample: Sample) -> Path:
    """`id`, looked for even if the sample has none, because later messages may."""
    candidates = [(*root, name) for root in (sample.body, ()) for name in USUAL_IDS]
    return next((path for path in candidates if path in sample.values), ("id",))


def _time_path(sample: Sample, name: str) -> Path:
    path = sample.find(name, "--time-field")
    given = [as_seconds(value) for value in sample.values.get(path, {}).values()]
    if 2 * sum(map(math.isfinite, given)) <= len(given):
        raise Unsettled(f"--time-field {listing([name])} holds neither ISO 8601 times nor times since 1970")
    return path


def _check_evidence(sample: Sample, fields: list[Field]) -> None:
    support = min(sample.messages, max(len(sample.fields[field.path]) for field in fields))
    if support < FEWEST_MESSAGES:
        raise Unsettled(f"{FEWEST_MESSAGES} messages must agree on the features; {support} so far")
    for field in fields:
        if field.is_number and not field.length and field.name not in sample.settings.features:
            numbers = numbers_of(field, sample.values[field.path].values())
            if sample.is_common(field.path) and may_be_a_counter(numbers[~np.isnan(numbers)]):
                raise Unsettled(f"a few more messages will show whether {listing([field.name])} is a counter")
