"""Works out a topic's layout from its first messages."""

import math
from collections.abc import Sequence

from eddyline.non_features import may_be_a_counter
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.inputs.batch import Message
from eddyline_worker.inputs.choose import choose
from eddyline_worker.inputs.layout import BARE, USUAL_IDS, Field, Layout, Path, dotted, listing
from eddyline_worker.inputs.limits import MAX_FEATURES
from eddyline_worker.inputs.sample import Sample, Unsettled, too_wide
from eddyline_worker.inputs.values import as_seconds

SAMPLE_SIZE = 500
SAMPLE_BYTES = 64 << 20  # a sample of large messages has fewer of them
FEWEST_MESSAGES = 3  # so that the majority can outvote one odd message
MOST_LEFT_OUT = 200  # the layout is stored in one Kafka message


def infer_layout(
    messages: Sequence[Message], settings: InputSettings, registry: RegistrySettings, *, final: bool
) -> Layout | None:
    """The layout, or None while the evidence is too thin. `final` says that no more is arriving for now."""
    if len(messages) < SAMPLE_SIZE and not final:
        return None
    try:
        return settle(messages, settings, registry)
    except Unsettled:
        return None


def explain_wait(messages: Sequence[Message], settings: InputSettings, registry: RegistrySettings) -> str:
    """One line that says why `infer_layout` gives None."""
    try:
        settle(messages, settings, registry)
    except Unsettled as unsettled:
        return str(unsettled)
    return f"reading up to {SAMPLE_SIZE} messages to choose the features; {len(messages)} so far"


def settle(
    messages: Sequence[Message],
    settings: InputSettings,
    registry: RegistrySettings,
    more_may_come: bool = True,
) -> Layout:
    """The layout. Raises Unsettled, with the reason, if there is none."""
    sample = Sample(messages, settings, registry)
    id_path = sample.find(settings.id_field, "--id-field") if settings.id_field else _usual_id(sample)
    time_path = _time_path(sample, settings.time_field) if settings.time_field else None
    fields, left_out = choose(sample, settings, set(filter(None, (id_path, time_path, *sample.filter_paths))))
    if (width := sum(field.width for field in fields)) > MAX_FEATURES:
        raise too_wide(width)
    if more_may_come:
        _check_evidence(sample, fields, settings.features)
    return Layout(
        fields=tuple(fields),
        id_path=id_path,
        time_path=time_path,
        filter_paths=sample.filter_paths,
        needs_registry=2 * sample.framed > sample.messages,
        known_schema=sample.known_schema,
        bare=2 * sample.bare_arrays > sample.messages and [field.path for field in fields] == [BARE],
        left_out=tuple(sorted((dotted(path), why) for path, why in left_out.items()))[:MOST_LEFT_OUT],
    )


def _usual_id(sample: Sample) -> Path:
    """`id`, looked for even if the sample has none, because later messages may."""
    candidates = [(*root, name) for root in (sample.body(), ()) for name in USUAL_IDS]
    return next((path for path in candidates if path in sample.values), ("id",))


def _time_path(sample: Sample, name: str) -> Path:
    path = sample.find(name, "--time-field")
    given = [as_seconds(value) for value in sample.values[path] if value is not None]
    if 2 * sum(map(math.isfinite, given)) <= len(given):
        raise Unsettled(f"--time-field {listing([name])} holds neither ISO 8601 times nor times since 1970")
    return path


def _check_evidence(sample: Sample, fields: list[Field], named: tuple[str, ...]) -> None:
    support = min(sample.messages, max(len(sample.values[field.path]) for field in fields))
    if support < FEWEST_MESSAGES:
        raise Unsettled(f"{FEWEST_MESSAGES} messages must agree on the features; {support} so far")
    for field in fields:
        if field.label not in named and may_be_a_counter(sample.numbers(field.path)):
            raise Unsettled(f"a few more messages will show whether {listing([field.label])} is a counter")
