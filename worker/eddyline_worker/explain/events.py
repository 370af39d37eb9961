"""Finds an event's episode on the events topic."""

from typing import NamedTuple

from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.scan import scan
from eddyline_worker.outputs.events import PublishedEvent, decode_event


class Found(NamedTuple):
    started: PublishedEvent  # or, if that has expired, the closing event, which repeats its figures
    ended: PublishedEvent | None
    published_at: float  # of `started`, by the worker's clock


def find_episode(admin: Admin, topic: str, event_id: str) -> Found:
    """The id may be that of either of the episode's events."""
    epoch_id = event_id.rpartition("/")[0]
    key = epoch_id.partition("/")[2].rpartition("/")[0].encode(errors="replace")
    ends = admin.stable_ends(topic, range(admin.require(topic).partitions))
    open_episodes: dict[int, Found] = {}
    found = None
    for message in scan(admin.clients, topic, {partition: range(end) for partition, end in ends.items()}):
        event = decode_event(message.value()) if message.key() in (key, None) else None
        if event is None or event.id.rpartition("/")[0] != epoch_id:
            continue
        episode = Found(event, None, message.timestamp()[1] / 1000)
        if event.status == "started":
            open_episodes[event.episode] = episode
        else:
            episode = open_episodes.pop(event.episode, episode)._replace(ended=event)
        if event_id in (event.id, episode.started.id):
            found = episode
    if found is None:
        raise EddylineError(
            f"{topic} has no event {event_id}; it may have expired. `eddyline events` lists the ids"
        )
    return found
