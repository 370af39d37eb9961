"""`eddyline recover`: repairs state that a worker refused."""

from eddyline_worker.config.settings import Connection, Group, OutputTopics, Recover
from eddyline_worker.engine import names
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.recovery.orphans import close_orphaned_episodes
from eddyline_worker.kafka.recovery.repair import recover_topic


def recover(options: Recover, connection: Connection, group: Group, outputs: OutputTopics) -> None:
    admin = connect(connection, group.group)
    offsets = recover_topic(admin, options.topic, options.action, outputs.events_topic)
    if options.action == "start-over":
        close_orphaned_episodes(
            admin, outputs.events_topic, lambda model: names.topic_of(model) == options.topic
        )
    places = ", ".join(f"{partition} at {offset}" for partition, offset in offsets.items())
    models = "new models" if options.action == "start-over" else "the same models"
    print(f"Done. Start the workers: they will read {options.topic} partition {places}, with {models}.")
