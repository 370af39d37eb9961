"""`eddyline reset`, `pin` and `accept`: send commands to the models' owners, and wait for the answers."""

import sys
import time
import uuid
from collections import defaultdict
from functools import partial

import msgspec

from eddyline_worker.config.settings import Connection, Group, OutputTopics, Steer
from eddyline_worker.engine import names, steering
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.inputs.layout import listing
from eddyline_worker.kafka.client.admin import Admin, connect
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import follow
from eddyline_worker.kafka.client.topics import ensure_command_topic
from eddyline_worker.kafka.recovery.orphans import close_orphaned_episodes
from eddyline_worker.kafka.recovery.read_models import Match, find_model, match_models
from eddyline_worker.kafka.recovery.repair import drop_unreadable_model
from eddyline_worker.telemetry.logs import printable


class StillQueuedError(EddylineError):
    exit_code = 3


def steer(
    action: steering.Action, options: Steer, connection: Connection, group: Group, outputs: OutputTopics
) -> None:
    admin = connect(connection, group.group)
    matches = match_models(admin, options.model)
    damaged = [match for match in matches if match.damage]
    if damaged and action != "reset":
        raise EddylineError(f"{damaged[0].model} is damaged ({damaged[0].damage}), so it can only be reset")
    if action == "reset" and len(matches) > 1 and not options.yes:
        _confirm_reset([match.model for match in matches])
    for match in damaged:
        drop_unreadable_model(admin, find_model(admin, match.model), match.model)
        print(
            printable(
                f"reset took effect on {match.model}: it was damaged, and is dropped. Start the workers."
            )
        )
    if damaged:
        close_orphaned_episodes(admin, outputs.events_topic, {match.model for match in damaged}.__contains__)
    if sound := [match for match in matches if not match.damage]:
        _report(action, _command(admin, action, sound, options.wait), options.wait)


def _confirm_reset(models: list[str]) -> None:
    what = f"all that {len(models):,} models have learned: {listing(models)}"
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"give --yes to drop {what}")
    print(f"This drops {what}\nGo on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise EddylineError("nothing was reset")


def _command(
    admin: Admin, action: steering.Action, matches: list[Match], wait: float
) -> dict[str, steering.Answer | None]:
    """Each model's answer, or None if there was none in time."""
    by_topic: dict[str, dict[str, steering.Command]] = defaultdict(dict)
    for match in matches:
        command = steering.Command(uuid.uuid4().hex, action, match.model, match.epoch, match.shard)
        by_topic[names.topic_of(match.model)][command.id] = command
    sent = [(*_publish(admin, topic, commands), commands) for topic, commands in by_topic.items()]
    answers: dict[str, steering.Answer | None] = dict.fromkeys(match.model for match in matches)
    deadline = time.monotonic() + wait
    for topic, before, waiting in sent:
        # One topic may use up the wait, and the answers that the others have by then still count.
        for message in follow(admin.clients, topic, before, max(deadline - time.monotonic(), min(wait, 1))):
            answer = steering.decode(message.value())
            if isinstance(answer, steering.Answer) and answer.id in waiting:
                answers[waiting.pop(answer.id).model] = answer
                if not waiting:
                    break
    return answers


def _publish(
    admin: Admin, input_topic: str, commands: dict[str, steering.Command]
) -> tuple[str, dict[int, int]]:
    """The command topic, and its end before the commands."""
    topic = ensure_command_topic(admin, input_topic)
    before = admin.ends(topic, [0])
    publisher = Publisher(admin.clients, topic, partition=0)
    publisher.send((command.id.encode(), msgspec.json.encode(command)) for command in commands.values())
    publisher.flush()
    return topic, before


def _report(action: steering.Action, answers: dict[str, steering.Answer | None], wait: float) -> None:
    applied = {model: answer for model, answer in answers.items() if answer and answer.applied}
    refused = {model: answer for model, answer in answers.items() if answer and not answer.applied}
    for model, answer in applied.items():
        print(printable(f"{action} took effect on {model} {answer.detail}"))
    if len(answers) > 1:
        print(f"{action} took effect on {len(applied):,} of {len(answers):,} models")
    problems = [
        f"{action} did not take effect on {listing([*refused])}: {a.detail}" for a in refused.values()
    ][:1]
    if queued := [model for model, answer in answers.items() if answer is None]:
        problems.append(
            f"no worker answered in {wait:g} s, so {action} has not taken effect yet; it stays queued, "
            f"and is applied once when a worker has {listing(queued)}"
        )
    if problems:
        raise (EddylineError if refused else StillQueuedError)("; ".join(problems))


reset = partial(steer, "reset")
pin = partial(steer, "pin")
accept = partial(steer, "accept")
