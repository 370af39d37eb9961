"""The message that a drift event is published as."""

from typing import Any

from eddyline_worker.engine.models import ModelEvent
from eddyline_worker.engine.refs import origin

SCHEMA = 1  # of assignments and events

EventMessage = dict[str, Any]


def event_message(group: str, model_event: ModelEvent) -> EventMessage:
    model, epoch, event = model_event
    fields = event.to_dict()
    fields.pop("number", None)
    fields["examples"] = [origin(ref) for ref in event.examples]
    identity = f"{group}/{model}/{epoch}/{event.number}"
    return {"schema": SCHEMA, "id": identity, "group": group, "model": model, "epoch": epoch} | fields


def describe_event(message: EventMessage) -> str:
    """One line for a person."""
    rows = f"rows {message['window']['first_seq']}-{message['window']['last_seq']}"
    return f"{message['model']}  {message['status']} {message['kind']}  {message['summary']}  ({rows})"
