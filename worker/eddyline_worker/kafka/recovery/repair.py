"""Repairs state that a worker refused, in one transaction. The group's workers must be stopped."""

import time
from contextlib import closing

from confluent_kafka import TopicPartition

from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin, same_topic
from eddyline_worker.kafka.outbox import Outbox, Outgoing, event_record, marked_offsets
from eddyline_worker.kafka.recovery.positions import Positions, StateError
from eddyline_worker.kafka.recovery.read_models import read_models
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.kafka.transactions import CommitResult, Transactions
from eddyline_worker.state import contents
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.heartbeat import Heartbeat


def recover_topic(admin: Admin, topic: str, action: str, events_topic: str) -> dict[int, int]:
    """Carry out an action of `eddyline recover`. Returns the offsets that reading goes on from."""
    info, snapshots = admin.require(topic), SnapshotTopic(admin, topic)
    _require_no_workers(admin)
    positions = Positions.read(admin, topic, info, range(info.partitions))
    if action == "start-over":
        outbox = _start_over(admin, snapshots, positions, events_topic)
    else:
        with snapshots.explaining():
            outbox = _realign(snapshots, positions, trust_group=action == "use-group-offsets")
    _commit(admin, outbox)
    return {place.partition: place.offset for place in outbox.offsets}


def drop_unreadable_model(admin: Admin, found: Loaded, name: str) -> None:
    """Delete a model that no worker can load, and nothing else."""
    manifest, number = found.manifest, found.checkpoint.shard
    snapshots, home = SnapshotTopic(admin, manifest.topic), manifest.home_of(number)
    _require_no_workers(admin)
    with snapshots.explaining():
        index = snapshots.index(home)  # again, now that nothing is writing
        head = index.head(number)
        loaded = snapshots.load(index, manifest, number, head, only=name) if head else None
    if loaded is None or name not in loaded.unreadable:
        raise EddylineError(f"{name} has changed since it was read; run the command again")
    # The group's offsets stay as they are, so that a worker still notices if they were moved.
    committed = admin.committed(manifest.topic, loaded.checkpoint.head.offsets)
    offsets = loaded.checkpoint.head.offsets | {partition: at.offset for partition, at in committed.items()}
    records = [Outgoing(snapshots.name, *record, home) for record in loaded.checkpoint.drop_unreadable(name)]
    _commit(admin, Outbox(marked_offsets(manifest.topic, offsets, manifest.first_epoch), records))


def _require_no_workers(admin: Admin) -> None:
    if members := admin.members():
        raise EddylineError(
            f"the group {admin.clients.group} has {members} running worker(s); stop them first "
            "(one that was killed counts for another 30 seconds)"
        )


def _within_topic(positions: Positions, offsets: dict[int, int]) -> dict[int, int]:
    return {p: min(max(offset, positions.starts[p]), positions.ends[p]) for p, offset in offsets.items()}


def _start_over(admin: Admin, snapshots: SnapshotTopic, positions: Positions, events_topic: str) -> Outbox:
    """Close the open episodes that can still be read, delete all state, and say that it was meant."""
    offsets, first_epoch, records = positions.starts, 0, []
    try:
        for _, checkpoint, *_ in read_models(admin, snapshots.topic):
            models = checkpoint.models
            for model in list(models.by_name.values()):
                records += [event_record(events_topic, positions.group, event) for event in models.end(model)]
            first_epoch = max(first_epoch, models.next_epoch)
            if same_topic(checkpoint.head.topic_id, positions.info.id):
                offsets = offsets | checkpoint.head.offsets
    except StateError:
        pass  # damaged state is what start-over is for
    # The epochs of lost or damaged models are unknown. The Unix time is above all of them.
    fresh = contents.FreshStart(max(first_epoch, int(time.time())))
    for partition in range(snapshots.partitions):
        records += [
            Outgoing(snapshots.name, key, None, partition) for key in snapshots.index(partition).offsets
        ]
        records.append(
            Outgoing(snapshots.name, *contents.whole_record(contents.FRESH_START, fresh), partition)
        )
    offsets = _within_topic(positions, positions.of_group(offsets))
    return Outbox(
        [TopicPartition(snapshots.topic, p, offset) for p, offset in offsets.items()], records=records
    )


def _realign(snapshots: SnapshotTopic, positions: Positions, trust_group: bool) -> Outbox:
    outbox = Outbox([])
    for partition in range(snapshots.partitions):
        index = snapshots.index(partition)
        manifest = index.manifest()
        for shard in index.shards():
            head = index.head(shard)
            assert head and manifest, "the index refuses a shard that lacks either"
            is_same = same_topic(head.topic_id, positions.info.id)
            if trust_group:
                own = head.offsets if is_same else positions.starts
                kept = {p: own[p] for p in head.offsets if p in positions.starts}
                head.offsets, head.topic_id = (
                    _within_topic(positions, positions.of_group(kept)),
                    positions.info.id,
                )
                record = contents.whole_record(contents.head_name(shard), head)
                outbox.records.append(Outgoing(snapshots.name, *record, partition))
            elif not is_same:
                raise EddylineError(
                    f"the stored offsets are those of an earlier {snapshots.topic}, now deleted"
                )
            outbox.offsets += marked_offsets(snapshots.topic, head.offsets, manifest.first_epoch)
    if trust_group:  # partitions that have no state yet may be out of range too
        rest = {p: c.offset for p, c in positions.committed.items()}
        for place in outbox.offsets:
            rest.pop(place.partition, None)
        for p, at in _within_topic(positions, rest).items():
            outbox.offsets.append(TopicPartition(snapshots.topic, p, at, positions.committed[p].metadata))
    if not outbox.offsets:
        raise EddylineError(f"the group {positions.group} has nothing stored for {snapshots.topic}")
    return outbox


def _commit(admin: Admin, outbox: Outbox) -> None:
    heartbeat = Heartbeat()
    with (
        closing(admin.clients.consumer()) as outsider,
        closing(Transactions(admin.clients, heartbeat)) as sender,
    ):
        sender.start()
        _require_no_workers(admin)  # reading the state may have taken a while
        if sender.commit([outbox], outsider.consumer_group_metadata()) is not CommitResult.COMMITTED:
            raise EddylineError("the change may not have been committed; run the command again")
