"""`eddyline reset`, `pin` and `accept`: send a command to a model's owner, and wait for the answer."""

import uuid
from functools import partial

import msgspec

from eddyline_worker.config.settings import Connection, Group, Steer
from eddyline_worker.engine import steering
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import follow
from eddyline_worker.kafka.client.topics import ensure_command_topic
from eddyline_worker.kafka.recovery.read_models import find_model
from eddyline_worker.kafka.recovery.repair import drop_unreadable_model
from eddyline_worker.telemetry.logs import printable


class StillQueuedError(EddylineError):
    exit_code = 3


def steer(action: steering.Action, options: Steer, connection: Connection, group: Group) -> None:
    admin = connect(connection, group.group)
    found = manifest, checkpoint, _, unreadable = find_model(admin, options.model)
    if options.model in unreadable:
        if action != "reset":
            raise EddylineError(
                f"{options.model} is damaged ({unreadable[options.model]}), so it can only be reset"
            )
        drop_unreadable_model(admin, found, options.model)
        print(
            printable(
                f"reset took effect on {options.model}: it was damaged, and is dropped. Start the workers."
            )
        )
        return
    epoch = checkpoint.models.by_name[options.model].epoch
    command = steering.Command(uuid.uuid4().hex, action, options.model, epoch, checkpoint.shard)
    topic = ensure_command_topic(admin, manifest.topic)
    before = admin.ends(topic, [0])
    publisher = Publisher(admin.clients, topic, partition=0)
    publisher.send([(command.id.encode(), msgspec.json.encode(command))])
    publisher.flush()
    for message in follow(admin.clients, topic, before, options.wait):
        answer = steering.decode(message.value())
        if isinstance(answer, steering.Answer) and answer.id == command.id:
            if not answer.applied:
                raise EddylineError(f"{action} did not take effect on {options.model}: {answer.detail}")
            print(printable(f"{action} took effect on {options.model} {answer.detail}"))
            return
    raise StillQueuedError(
        f"no worker answered in {options.wait:g} s, so {action} has not taken effect yet; it stays queued, "
        f"and is applied once when a worker has {options.model}"
    )


reset = partial(steer, "reset")
pin = partial(steer, "pin")
accept = partial(steer, "accept")
