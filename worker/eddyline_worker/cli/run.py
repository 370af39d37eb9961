"""`eddyline run`: the worker."""

import faulthandler
import os
from concurrent.futures import ThreadPoolExecutor, wait

from eddyline_worker.cli.warm_up import compile_kernels, compile_labeller
from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.config.settings import (
    Connection,
    Group,
    ModelPolicy,
    ModelShape,
    OutputTopics,
    Service,
    check_models,
)
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.runner import Runner
from eddyline_worker.kafka.startup import start_up
from eddyline_worker.telemetry import endpoints
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.memory import USABLE_SHARE, memory_limit, memory_used
from eddyline_worker.telemetry.metrics import Metrics

_HUNG_SECONDS = 600
_WATCH_SECONDS = 0.02  # short, because new models can take a gigabyte a second


def run(
    connection: Connection,
    group: Group,
    service: Service,
    outputs: OutputTopics,
    shape: ModelShape,
    policy: ModelPolicy,
    inputs: InputSettings,
    registry: RegistrySettings,
    files: FileSettings,
) -> None:
    check_models(shape, policy)
    job, heartbeat = Job(group.group, service, outputs, shape, policy, inputs, registry, files), Heartbeat()
    metrics = Metrics(job.group, service.topic, Health(heartbeat), service.metrics_keys)
    if service.metrics_port:
        endpoints.serve(service.metrics_host, service.metrics_port, metrics.registry, metrics.health)
    admin = connect(connection, job.group)
    topics = start_up(admin, job, heartbeat)
    # Before joining: partitions that are owned should not wait for a compiler.
    compile_kernels(shape.variant)
    if shape.parallel:
        compile_labeller()
    limit = service.max_memory_mb * 10**6 if service.max_memory_mb else memory_limit()
    heartbeat.stop_on_signals()
    while not heartbeat.stopping:
        log.info("joining the group %s for %s", job.group, ", ".join(service.topic))
        _supervise(Runner(admin, topics, job, metrics, heartbeat), heartbeat, limit)
    log.info("stopped")


def _supervise(runner: Runner, heartbeat: Heartbeat, limit: int | None) -> None:
    """Run the loop on another thread, where a client call may block. This one watches it and the memory."""
    refusal = None
    with ThreadPoolExecutor(1, "runner") as pool:
        running = pool.submit(runner.run)
        while not wait([running], _WATCH_SECONDS).done:
            if refusal is None and (refusal := _memory_refusal(limit)):
                heartbeat.stop(grace=0)
            if heartbeat.overdue and refusal:
                log.error("%s", refusal)
                os._exit(1)
            if heartbeat.overdue:
                log.warning("stopped without a handover; whatever was not committed will be read again")
                os._exit(0)
            if heartbeat.silence > _HUNG_SECONDS:
                # A failing health check does not make Docker restart a container, but an exit does.
                log.error("the loop has not moved for %d s; exiting, with the threads' stacks", _HUNG_SECONDS)
                faulthandler.dump_traceback()
                os._exit(1)
        running.result()
    if refusal:
        raise EddylineError(refusal)


def _memory_refusal(limit: int | None) -> str | None:
    used = memory_used()
    if limit is None or used is None or used < USABLE_SHARE * limit:
        return None
    return (
        f"the models do not fit in memory: {used / 1e6:,.0f} of {limit / 1e6:,.0f} MB are in use. "
        "Nothing is lost. Give the worker more memory, or add workers to share the partitions; "
        "with --model-per key, --max-models and --expire-seconds bound the number of models"
    )
