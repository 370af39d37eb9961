"""`eddyline explain`: shows an event, and the records behind it."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from eddyline_worker.cli.tables import print_table
from eddyline_worker.config.input_settings import RegistrySettings
from eddyline_worker.config.settings import Connection, Explain, OutputTopics
from eddyline_worker.engine import names
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.explain.assignments import AssignmentsTopic
from eddyline_worker.explain.events import Found, find_episode
from eddyline_worker.explain.records import InputTopic, Record
from eddyline_worker.explain.rows import EpisodeRows
from eddyline_worker.inputs.layout import listing
from eddyline_worker.kafka.client.admin import Admin, connect
from eddyline_worker.kafka.recovery.read_models import find_model
from eddyline_worker.outputs.events import (
    Example,
    Feature,
    PublishedEvent,
    clock_time,
    describe_outcome,
    describe_window,
)
from eddyline_worker.report.episode import needed_fields
from eddyline_worker.report.report import require_extra
from eddyline_worker.telemetry.logs import log, printable

_LONGEST_TEXT = 500
_MOST_FIELDS = 40
_LONGEST_LIST = 16
# An array longer than this is taken for an embedding, whose single values say nothing.
_EMBEDDING_WIDTH = 64


def explain(
    options: Explain, connection: Connection, outputs: OutputTopics, registry: RegistrySettings
) -> None:
    for path in (options.rows, options.report):
        if path and not Path(path).parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if options.report:
        require_extra()
    admin = connect(connection, options.event_id.partition("/")[0])
    episode = find_episode(admin, outputs.events_topic, options.event_id)
    event, for_a_person = episode.started, not options.json and options.rows != "-"
    if for_a_person:
        _show_event(episode)  # first, since the caller may have no right to the input
    inputs = InputTopic(admin, names.topic_of(event.model), registry)
    examples = inputs.read(event.examples)
    if for_a_person:
        _show_examples(event, examples)
    elif options.rows != "-":
        listed = [_as_json(example, record) for example, record in examples.items()]
        events = msgspec.to_builtins({"event": event, "ended": episode.ended})
        print(_encode(events | {"examples": listed}).decode())
    if options.rows or options.report:
        shown = _shown_values(admin, event) if options.report else {}
        learned = names.learned_topic(event.group, names.topic_of(event.model))
        assignments = AssignmentsTopic(
            admin, learned if inputs.is_parallel else outputs.assignments_topic, episode
        )
        rows = EpisodeRows(episode, assignments, inputs, examples, shown)
        if options.rows:
            _write_rows(rows, options.rows)
            if assignments.is_sample:
                log.warning("the model learned only a sample of the topic, so the list has only those rows")
        if options.report:
            from eddyline_worker.report.page import write_episode_page  # its libraries are an extra

            write_episode_page(rows.for_page(), options.report)
            log.info("wrote %s", options.report)


def _show_event(episode: Found) -> None:
    event, ended, _ = episode
    share = f"{event.reference.share:.1%} of the traffic before, {event.current.share:.1%} after"
    lines = [
        f"{event.model}: {event.summary}",
        "",
        f"Episode   {event.severity} {event.kind}, {describe_outcome(ended)}",
        f"Window    {describe_window(event.window)}",
        f"Affected  {event.segment}; {share}" if event.segment else f"Affected  {share}",
    ]
    print(*map(printable, lines), sep="\n", flush=True)


def _show_examples(event: PublishedEvent, examples: dict[Example, Record]) -> None:
    embeddings = {
        name
        for record in examples.values()
        for name, value in record.fields.items()
        if isinstance(value, list) and len(value) > _EMBEDDING_WIDTH
    }
    if features := [f for f in event.features if f.name.rpartition("[")[0] not in embeddings]:
        print()
        print_table(["field", "before", "after"], [_change(event, feature) for feature in features])
    elif event.features:
        print(f"\nThe change is in {listing(sorted(embeddings))}, so read the records below.")
    if not examples:
        print("\nThis event points to no records.")
    for example, record in examples.items():
        row = "" if example.row is None else f" row {example.row}"
        sent = f", sent {clock_time(record.timestamp)}" if record.timestamp else ""
        print(f"\nExample: partition {example.partition} offset {example.offset}{row}{sent}")
        if record.problem:
            print(printable(f"  It cannot be shown: {record.problem}"))
        first = [name for name in needed_fields(event) if name.rpartition("[")[0] not in embeddings]
        first = [name for name in first if name == event.field or record.get(name) is not None]
        texts = [name for name, value in record.fields.items() if embeddings and isinstance(value, str)]
        shown = list(dict.fromkeys([*first, *texts, *record.fields])) if record.fields else []
        width = min(max(map(len, shown[:_MOST_FIELDS]), default=0), 30)
        for name in filter(None, shown[:_MOST_FIELDS]):
            print(printable(f"  {name:{width}}  {_as_text(record.get(name))}"))
        if len(shown) > _MOST_FIELDS:
            print(f"  --json has all {len(record.fields)} fields.")


def _change(event: PublishedEvent, feature: Feature) -> list[str]:
    form = "{:.1%}" if feature.value is not None or event.has_shares else "{:.5g}"
    name = feature.name if feature.value is None else f"{feature.name} = {feature.value}"
    return [name, form.format(feature.before), form.format(feature.after)]


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, list) and len(value) > _LONGEST_LIST:
        return f"({len(value):,} values)"
    text = value if isinstance(value, str) else _encode(value).decode()
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}… ({len(text):,} characters)"


def _as_json(example: Example, record: Record) -> dict[str, Any]:
    return msgspec.structs.asdict(example) | {"record": record.fields or None, "problem": record.problem}


def _write_rows(rows: EpisodeRows, path: str) -> None:
    count = 0
    with nullcontext(sys.stdout.buffer) if path == "-" else Path(path).open("wb") as file:
        for assignment, record in rows.affected():
            file.write(_encode(msgspec.structs.asdict(assignment) | {"record": record.fields}) + b"\n")
            count += 1
    log.info("listed %s affected rows", f"{count:,}")
    if rows.expired:
        log.warning(
            "%s of the episode's rows are no longer in Kafka, so the list is short", f"{rows.expired:,}"
        )


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # JSON can hold half of a surrogate pair, which UTF-8 cannot
        return json.dumps(value, default=str).encode()


def _shown_values(admin: Admin, event: PublishedEvent) -> dict[str, dict[int, str]]:
    """Only the model knows which values are common enough to show. Without it, those that the event names."""
    try:
        model = find_model(admin, event.model).checkpoint.models.by_name.get(event.model)
    except EddylineError:
        return {}
    return {name: model.monitor.shown_values(name) for name in needed_fields(event)} if model else {}
