"""`eddyline run`: the worker."""

import faulthandler
import os
from concurrent.futures import ThreadPoolExecutor, wait

from eddyline_worker.cli.warm_up import compile_kernels
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.config.settings import (
    Connection,
    Group,
    ModelPolicy,
    ModelShape,
    OutputTopics,
    Service,
    check_models,
)
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.client.topics import prepare
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.runner import Runner
from eddyline_worker.telemetry import endpoints
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics

_HUNG_SECONDS = 600


def run(
    connection: Connection,
    group: Group,
    service: Service,
    outputs: OutputTopics,
    shape: ModelShape,
    policy: ModelPolicy,
    inputs: InputSettings,
    registry: RegistrySettings,
) -> None:
    check_models(shape, policy)
    job, heartbeat = Job(group.group, service, outputs, shape, policy, inputs, registry), Heartbeat()
    metrics = Metrics(job.group, service.topic, heartbeat)
    if service.metrics_port:
        endpoints.serve(service.metrics_host, service.metrics_port, metrics, heartbeat)
    admin = connect(connection, job.group)
    topics = prepare(admin, service.topic, outputs, shape.model_per)
    # Before joining: partitions that are owned should not wait for a compiler.
    compile_kernels(shape.variant)
    heartbeat.stop_on_signals()
    while not heartbeat.stopping:
        log.info("joining the group %s for %s", job.group, ", ".join(service.topic))
        _supervise(Runner(admin, topics, job, metrics, heartbeat), heartbeat)
    log.info("stopped")


def _supervise(runner: Runner, heartbeat: Heartbeat) -> None:
    """Keeps the main thread free for signals: with the broker away, some client calls block for long."""
    with ThreadPoolExecutor(1, "runner") as pool:
        running = pool.submit(runner.run)
        while not wait([running], 0.1).done:
            if heartbeat.overdue:
                log.warning("stopped without a handover; whatever was not committed will be read again")
                os._exit(0)
            if heartbeat.silence > _HUNG_SECONDS:
                # A failing health check does not make Docker restart a container, but an exit does.
                log.error("the loop has not moved for %d s; exiting, with the threads' stacks", _HUNG_SECONDS)
                faulthandler.dump_traceback()
                os._exit(1)
        running.result()
