"""`eddyline notify`: keeps Alertmanager told of every open episode."""

from contextlib import suppress

from eddyline_worker.config.settings import Connection, Group, Notify, OutputTopics
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.notify.alertmanager import Alertmanager
from eddyline_worker.notify.notifier import Notifier
from eddyline_worker.telemetry import endpoints
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.heartbeat import Heartbeat, Stopped
from eddyline_worker.telemetry.logs import log


def notify(options: Notify, connection: Connection, outputs: OutputTopics) -> None:
    health = Health(Heartbeat())
    notifier = Notifier([Alertmanager(url, options.runbook_url) for url in options.alertmanager], health)
    if options.metrics_port:
        endpoints.serve(options.metrics_host, options.metrics_port, notifier.registry, health)
    health.heartbeat.stop_on_signals()
    with suppress(Stopped):
        notifier.run(connect(connection, options.group or Group().group), outputs.events_topic, options.group)
    log.info("stopped")
