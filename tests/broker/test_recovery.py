"""State and offsets that do not agree: each gets a refusal that says what to run, and that works."""

import re
import struct

import pytest

from testkit.workload import FLAGS, Workload, check


@pytest.fixture
def workload(trial):
    """A worker has read half of it and stopped."""
    workload = Workload(trial, 4000)
    workload.send(2000)
    trial.run_until_done(*FLAGS)
    return workload


def refused(trial, *flags, exit_code=1):
    before = trial.ends(trial.assignments_topic)
    code, line = trial.start(*FLAGS, *flags).refusal()
    assert code == exit_code
    assert trial.ends(trial.assignments_topic) == before
    return line


def follow_advice(trial, line, action):
    (command,) = re.findall(rf"`eddyline (recover {action} [^`]*)`", line)
    trial.succeeds(*command.split())


def rewrite_model(trial, change):
    latest = {message.key(): message.value() for message in trial.messages(trial.snapshot_topic)}
    key = next(key for key, value in latest.items() if value and b"/model/" in key)
    trial.send([change(latest[key])], topic=trial.snapshot_topic, key=key)


def assert_started_over(trial, workload, *flags):
    workload.send()
    trial.run_until_done(*FLAGS, *flags)
    assignments = trial.assignments()
    first_of_second_half = next(a for a in assignments if a["id"] == 2000)
    assert len({a["id"] for a in assignments}) == len(assignments) == 3991
    assert first_of_second_half["seq"] == 0 and first_of_second_half["epoch"] > 0


def test_a_damaged_or_newer_snapshot_is_refused_until_the_topic_starts_over(trial, workload):
    rewrite_model(trial, lambda blob: blob[:-1] + bytes([blob[-1] ^ 1]))
    line = refused(trial)
    assert "is damaged" in line
    trial.send([b"EDDY" + struct.pack("<III", 99, 0, 0)], topic=trial.snapshot_topic, key=b"manifest#0")
    assert "newer Eddyline" in refused(trial)
    follow_advice(trial, line, "start-over")
    assert_started_over(trial, workload)


def test_a_damaged_model_is_named_and_dropped_alone(trial):
    workload, flags = Workload(trial, 6000, keys=3), ("--model-per", "key")
    workload.send(3000)
    trial.run_until_done(*FLAGS, *flags)
    before = trial.inspect()
    rewrite_model(trial, lambda blob: blob[:-1] + bytes([blob[-1] ^ 1]))
    (damaged,) = [model["model"] for model in trial.inspect() if model["phase"] == "damaged"]
    healthy = [model for model in before if model["model"] != damaged]
    assert f"{damaged} is damaged: its checksum" in trial.succeeds("inspect")
    assert trial.eddyline("pin", damaged).returncode == trial.eddyline("inspect", damaged).returncode == 1

    (command,) = re.findall(r"`eddyline (reset [^`]*)`", refused(trial, *flags))
    assert damaged in command.split()
    trial.succeeds(*command.split())
    assert trial.inspect() == healthy
    workload.send()
    trial.run_until_done(*FLAGS, *flags)
    epochs = {model["model"]: model["epoch"] for model in trial.inspect()}
    assert epochs == {damaged: 1} | {model["model"]: 0 for model in healthy}
    assert check(workload)[0]


def test_a_standby_with_another_frozen_setting_exits_without_disturbing_the_group(trial):
    workload = Workload(trial, 2000)
    owner = trial.start(*FLAGS).wait_until_ready()
    early = trial.start(*FLAGS, "--chunk-seconds", "5").wait_until_ready()  # nothing is frozen yet
    workload.send()
    trial.wait_until_done(owner)
    assert early.refusal()[0] == 2
    owner.wait_until_ready()
    code, line = (late := trial.start(*FLAGS, "--chunk-seconds", "5")).refusal()
    assert code == 2 and "--chunk-seconds unset, not 5" in line and "joining" not in late.log


def test_a_snapshot_topic_that_was_deleted_or_is_not_compacted(trial, workload):
    trial.delete(trial.snapshot_topic)
    trial.create(topic=trial.snapshot_topic)
    assert "cleanup.policy=compact" in refused(trial)
    trial.delete(trial.snapshot_topic)
    line = refused(trial)
    assert "snapshots are gone" in line
    follow_advice(trial, line, "start-over")
    assert_started_over(trial, workload)


def test_changed_settings_are_named(trial, workload):
    assert "--features unset, not other" in refused(trial, "--features", "other", exit_code=2)
    line = refused(trial, "--model-per", "partition", exit_code=2)
    assert "--model-per topic, not partition" in line
    follow_advice(trial, line, "start-over")
    assert_started_over(trial, workload, "--model-per", "partition")
    assert "--model-per partition, not topic" in refused(trial, exit_code=2)
    assert "joining" not in trial.workers[-1].log  # though the first manifest is still in the topic


def test_an_offset_reset_can_be_undone_or_obeyed_and_expired_offsets_do_no_harm(trial, workload):
    trial.move_offsets({0: 500})
    line = refused(trial)
    assert "moved to 500, but the models are at 2000" in line
    follow_advice(trial, line, "use-state-offsets")
    assert trial.committed() == {0: 2000}

    trial.admin.delete_consumer_groups([trial.group])[trial.group].result()
    workload.send(1000)
    assert "have expired" in trial.run_until_done(*FLAGS).log
    assert check(workload)[0]

    workload.send()
    trial.move_offsets({0: 3900})
    follow_advice(trial, line, "use-group-offsets")
    trial.run_until_done(*FLAGS)
    before, after = trial.assignments()[-100:-98]
    assert (before["offset"], after["offset"], after["seq"]) == (2999, 3900, before["seq"] + 1)


def test_input_deleted_before_it_was_read(trial, workload):
    workload.send()
    trial.delete_records({0: 3900})
    line = refused(trial)
    assert "offsets 2000 to 3899 were deleted" in line
    follow_advice(trial, line, "use-group-offsets")
    trial.run_until_done(*FLAGS)
    assert [a["offset"] for a in trial.assignments()[-100:-98]] == [1998, 3900]  # 1999 is bad


def test_a_topic_deleted_under_a_running_worker_and_made_again(trial, workload):
    worker = trial.start(*FLAGS).wait_until_ready()
    assert "stop them first" in trial.eddyline("recover", "start-over").stderr
    trial.delete(trial.topic)
    assert worker.refusal()[0] == 1
    trial.create().send([[1, 2, 3, 4]] * 2500)
    line = refused(trial)
    assert "deleted and created again" in line
    follow_advice(trial, line, "use-group-offsets")
    trial.run_until_done(*FLAGS)
    assignments = trial.assignments()
    assert [a["offset"] for a in assignments[-2500:]] == list(range(2500))
    assert [a["seq"] for a in assignments] == list(range(len(assignments)))


@pytest.mark.parametrize("scope", ["topic", "partition", "key"])
def test_added_partitions_are_read_unless_they_move_keys(trial, scope):
    workload = Workload(trial, 4000)
    workload.send(2000)
    worker = trial.start(*FLAGS, "--model-per", scope, "--kafka", "topic.metadata.refresh.interval.ms=500")
    trial.wait_until_done(worker)
    trial.add_partitions(3)
    if scope == "key":
        assert "went from 1 to 3 partitions" in worker.refusal()[1]
        return
    workload.partitions, workload.producer = 3, trial.producer()
    workload.send()
    trial.wait_until_done(worker)
    assert check(workload)[0]
