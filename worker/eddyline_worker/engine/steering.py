"""An operator's commands to a live model, and the worker's answers. Both go through the command topic."""

from typing import Literal

import msgspec

Action = Literal["reset", "pin", "accept"]


class Command(msgspec.Struct, tag="command"):
    id: str
    action: Action
    model: str
    epoch: int  # so that a late command cannot reach the model's successor
    shard: int


class Answer(msgspec.Struct, tag="answer"):
    id: str
    applied: bool
    detail: str


def decode(value: bytes | None) -> Command | Answer | None:
    try:
        message: Command | Answer = msgspec.json.decode(value or b"", type=Command | Answer)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return message
