"""`eddyline events`: follows the drift events."""

from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Message

from eddyline_worker.config.settings import Connection, Follow, OutputTopics
from eddyline_worker.kafka.client.admin import Admin, connect
from eddyline_worker.kafka.client.scan import follow, scan
from eddyline_worker.outputs.events import decode_event, describe_event
from eddyline_worker.telemetry.logs import log, printable


def events(options: Follow, connection: Connection, outputs: OutputTopics) -> None:
    admin = connect(connection)
    with closing(_read(admin, outputs.events_topic, options.follow)) as stream:
        for message in stream:
            if (event := decode_event(message.value())) is None:
                log.warning("the message at offset %s is not a drift event", message.offset())
                continue
            if options.group and event.group != options.group:
                continue
            fields = msgspec.json.decode(message.value() or b"")
            when = datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC)
            readable = f"{when:%Y-%m-%d %H:%M:%SZ}  {printable(f'{describe_event(fields)}  {event.id}')}"
            print(msgspec.json.encode(fields).decode() if options.json else readable, flush=True)


def _read(admin: Admin, topic: str, for_ever: bool) -> Generator[Message, None, None]:
    partitions = range(admin.require(topic).partitions)
    if for_ever:
        yield from follow(admin.clients, topic, dict.fromkeys(partitions, OFFSET_BEGINNING))
    else:
        for partition, end in admin.stable_ends(topic, partitions).items():
            yield from scan(admin.clients, topic, {partition: range(end)})
