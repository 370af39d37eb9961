"""Closes the episodes of models whose state was lost, so that their alerts do not fire for ever."""

from collections.abc import Callable

import msgspec

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import scan
from eddyline_worker.outputs.events import decode_event
from eddyline_worker.telemetry.logs import log


def close_orphaned_episodes(admin: Admin, events_topic: str, is_gone: Callable[[str], bool]) -> None:
    """Call once the models are deleted. That is done either way, so a failure here is only a warning."""
    try:
        closing = _closing_events(admin, events_topic, is_gone)
        publisher = Publisher(admin.clients, events_topic)
        publisher.send(closing)
        publisher.flush()
    except (EddylineError, TryLaterError) as error:
        log.warning("the dropped models' open episodes may have no closing event: %s", error)


def _closing_events(admin: Admin, topic: str, is_gone: Callable[[str], bool]) -> list[tuple[bytes, bytes]]:
    ends = admin.stable_ends(topic, range(admin.require(topic).partitions))
    still_open: dict[tuple[str, int], bytes] = {}
    last_numbers: dict[str, int] = {}  # by the part of the id that names the epoch
    for message in scan(admin.clients, topic, {partition: range(end) for partition, end in ends.items()}):
        event = decode_event(message.value())
        epoch_id, _, number = event.id.rpartition("/") if event else ("", "", "")
        if event and number.isdecimal() and event.group == admin.clients.group and is_gone(event.model):
            last_numbers[epoch_id] = int(number)
            still_open[epoch_id, event.episode] = message.value() or b""
            if event.status != "started":
                del still_open[epoch_id, event.episode]
    records = []
    for (epoch_id, _), value in still_open.items():
        started = msgspec.json.decode(value)
        last_numbers[epoch_id] += 1
        closing = {
            "id": f"{epoch_id}/{last_numbers[epoch_id]}",
            "status": "dropped",
            "examples": [],
            "summary": f"no longer watched: {started['summary']}",
        }
        records.append((started["model"].encode(), msgspec.json.encode(started | closing)))
    return records
