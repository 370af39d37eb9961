"""What a worker checks before it joins the group, so that it fails at its start and not when it is needed."""

import time
from contextlib import closing

from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.topics import Topics, prepare
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.recovery.frozen import check_stored_settings
from eddyline_worker.kafka.transactions import Transactions
from eddyline_worker.telemetry.heartbeat import Heartbeat

_RETRY_SECONDS = 30


def start_up(admin: Admin, job: Job, heartbeat: Heartbeat) -> Topics:
    """Tries for a while, since a broker may be restarting, or may not have heard of a new topic yet."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return _start_up(admin, job, heartbeat)
        except TryLaterError:
            if time.monotonic() > deadline:
                raise
        heartbeat.sleep(0.2)


def _start_up(admin: Admin, job: Job, heartbeat: Heartbeat) -> Topics:
    topics = prepare(admin, job.service.topic, job.outputs, job.shape)
    with closing(Transactions(admin.clients, heartbeat)) as transactions:
        transactions.require_fencing(job.service.topic[0])
    for topic in job.service.topic:
        check_stored_settings(admin, job, topic, heartbeat.beat)
    return topics
