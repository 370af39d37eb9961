"""The messages that Eddyline publishes, besides assignments."""

from typing import Any

import msgspec

from eddyline.monitor import Event
from eddyline_worker.vectors import origin

SCHEMA = 1

_encoder = msgspec.json.Encoder()


def event_message(group: str, model: str, epoch: int, event: Event) -> dict[str, Any]:
    fields = event.to_dict()
    fields.pop("number", None)
    fields["examples"] = [origin(ref) for ref in event.examples]
    identity = f"{group}/{model}/{epoch}/{event.number}"
    return {"schema": SCHEMA, "id": identity, "group": group, "model": model, "epoch": epoch} | fields


def encode(message: object) -> bytes:
    return _encoder.encode(message)


def describe_event(message: dict[str, Any]) -> str:
    """One line for a person."""
    rows = f"rows {message['window']['first_seq']}-{message['window']['last_seq']}"
    return f"{message['model']}  {message['status']} {message['kind']}  {message['summary']}  ({rows})"
