"""Checks a worker's settings against those that the topic's models were made with."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from eddyline_worker.config.input_settings import CHANGEABLE
from eddyline_worker.config.settings import flag
from eddyline_worker.errors import TryLaterError, UsageError
from eddyline_worker.kafka.client.admin import Admin, TopicInfo
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.recovery.positions import StateError, recover_command
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.state.contents import Manifest

_RECHECK_SECONDS = 2


def check_manifest(manifest: Manifest, job: Job, topic: str, info: TopicInfo) -> None:
    start_over = recover_command(job.group, topic, "start-over")
    if (manifest.group, manifest.topic) != (job.group, topic):
        raise UsageError(f"the group {manifest.group} has the same snapshot topic; choose another --group")
    for before, now in ((manifest.shape, job.shape), (manifest.inputs, job.inputs)):
        for name, value in msgspec.structs.asdict(before).items():
            if name not in CHANGEABLE and value != getattr(now, name):
                raise UsageError(
                    f"the models of {topic} were made with {flag(name)} {_show(value)}, not "
                    f"{_show(getattr(now, name))}; set it back, choose a new --group, or run {start_over}"
                )
    if manifest.shape.model_per == "key" and info.partitions != manifest.input_partitions:
        raise StateError(
            f"{topic} went from {manifest.input_partitions} to {info.partitions} partitions, which "
            f"moves keys away from their models; run {start_over} to learn new ones"
        )


def check_stored_settings(
    admin: Admin, job: Job, topic: str, beat: Callable[[], None] = lambda: None
) -> None:
    """Raise now whatever would stop this worker if it took the topic over. Needs no partition."""
    snapshots = SnapshotTopic(admin, topic, beat)
    with snapshots.explaining():
        manifest = snapshots.current_manifest()
    if manifest:
        check_manifest(manifest, job, topic, admin.require(topic))
        job.decoder(manifest.layout)
        if not manifest.provisional:
            job.monitor_maker(manifest.layout)
        job.checked_topics.add(topic)


class LateCheck:
    """Repeats the check for topics that had no models at the start, since another worker may make them."""

    def __init__(self, admin: Admin, job: Job) -> None:
        self._outcome: Future[None] = Future()
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(admin, job), name="late-check", daemon=True).start()

    def raise_failure(self) -> None:
        if self._outcome.done():
            self._outcome.result()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, admin: Admin, job: Job) -> None:
        try:
            while not self._stopped.wait(_RECHECK_SECONDS):
                for topic in set(job.service.topic) - job.checked_topics:
                    with suppress(TryLaterError):
                        check_stored_settings(admin, job, topic)
        except Exception as error:
            self._outcome.set_exception(error)


def _show(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text or "unset"
