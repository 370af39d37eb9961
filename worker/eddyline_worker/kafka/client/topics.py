"""Creates the topics that the worker writes to, and checks those made beforehand."""

from dataclasses import dataclass

from eddyline_worker.config.settings import ModelShape, OutputTopics
from eddyline_worker.engine import names
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.kafka.client.admin import Admin, TopicInfo
from eddyline_worker.telemetry.logs import log

# Room for a key, our headers and Kafka's framing.
_MARGIN = 8 << 10
_SMALLEST_LIMIT = 64 << 10
_ASSUMED_LIMIT = 1_000_000
_LONGEST_NAME = 249

# Only closed segments are compacted, so these keep the topic near the size of the live state.
_SNAPSHOT_TUNING = {
    "segment.bytes": str(64 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.2",
    "delete.retention.ms": "3600000",
}
_DELETE = {"cleanup.policy": "delete"}
# Far more than the samples that can be waiting for the owner.
_PARALLEL_TUNING = _DELETE | {"retention.bytes": str(4 << 30), "segment.bytes": str(128 << 20)}


@dataclass(frozen=True)
class Topics:
    outputs: OutputTopics
    found: dict[str, TopicInfo]  # inputs, outputs and snapshots, as they were at the start
    limits: dict[str, int]  # the most bytes that we put in one message

    @property
    def assignment_partitions(self) -> int:
        return self.found[self.outputs.assignments_topic].partitions


def prepare(admin: Admin, inputs: tuple[str, ...], outputs: OutputTopics, shape: ModelShape) -> Topics:
    group = admin.clients.group
    _check_names(group, inputs, outputs)
    found = {topic: admin.require(topic) for topic in inputs}
    widest = max(info.partitions for info in found.values())
    limits: dict[str, int] = {}

    def add(topic: str, partitions: int, compacted: bool, preferred: dict[str, str]) -> None:
        found[topic] = admin.ensure(
            topic, partitions, {"cleanup.policy": "compact"} if compacted else {}, preferred
        )
        limits[topic] = _check(topic, admin.config(topic), compacted)

    for topic in inputs:
        shards = found[topic].partitions if shape.splits_partitions else 1
        add(names.snapshot_topic(group, topic), shards, True, _SNAPSHOT_TUNING)
        for name in (names.sample_topic, names.version_topic, names.learned_topic) if shape.parallel else ():
            add(name(group, topic), 1, False, _PARALLEL_TUNING)
    add(outputs.assignments_topic, widest, False, _DELETE)
    add(outputs.events_topic, 1, False, _DELETE)
    # A dead letter is the input plus headers, so it needs more room than the input did.
    add(outputs.dead_letters_topic, 1, False, _DELETE | {"max.message.bytes": str(4 << 20)})
    for topic in inputs:
        try:
            ensure_command_topic(admin, topic)
        except EddylineError as error:
            log.warning("reset, pin and accept will not work yet: %s", error)
    return Topics(outputs, found, limits)


def ensure_command_topic(admin: Admin, topic: str) -> str:
    name = names.command_topic(admin.clients.group, topic)
    admin.ensure(name, 1, {}, _DELETE)
    return name


def _check_names(group: str, inputs: tuple[str, ...], outputs: OutputTopics) -> None:
    every = [*inputs, *outputs.names]
    for topic in every:
        if every.count(topic) > 1:
            raise UsageError(f"the topic {topic} is named twice among the inputs and outputs")
    if any(len(names.snapshot_topic(group, topic)) > _LONGEST_NAME for topic in inputs):
        raise UsageError("--group and --topic together are too long for the snapshot topic's name")


def _check(topic: str, config: dict[str, str], compacted: bool) -> int:
    """The most bytes to put in one message. A managed service may leave either setting out."""
    policy = config.get("cleanup.policy", "compact" if compacted else "delete")
    limit = int(config.get("max.message.bytes", _ASSUMED_LIMIT))
    alter = f"run: kafka-configs.sh --bootstrap-server BROKERS --alter --topic {topic} --add-config"
    if (policy != "compact") if compacted else ("compact" in policy):
        harm = "delete the models" if compacted else "drop messages"
        wanted = "compact" if compacted else "delete"
        raise EddylineError(
            f"{topic} has cleanup.policy={policy}, so Kafka would {harm}; {alter} cleanup.policy={wanted}"
        )
    if limit < _SMALLEST_LIMIT:
        raise EddylineError(f"{topic} takes only {limit} bytes a message; {alter} max.message.bytes=1048588")
    return limit - _MARGIN
