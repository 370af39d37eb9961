"""The stack at work: as plain processes on any machine, and in containers where Docker runs."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from testkit.broker import JARS, docker_runs, free_port
from testkit.tools import ROOT, lacking, program
from testkit.trial import wait_for
from tests.deploy.stack import DASHBOARDS, DEPLOY, get, instant, local_stack, queries, running


def watch_the_feeders_faults(prometheus, workers, but=()):
    """Until every dashboard query has given data, and the latest fault has been found."""
    silent = {
        query: title for dashboard in DASHBOARDS for title, query in queries(dashboard) if title not in but
    }

    def all_seen():
        time.sleep(0.5)
        for query in [query for query in silent if instant(prometheus, query)]:
            del silent[query]
        return not silent and instant(prometheus, 'eddyline_field_episodes{field="wait_minutes"}')

    wait_for(all_seen, silent.values(), seconds=240)
    wait_for(lambda: instant(prometheus, f"sum(up) == {workers + 1}"), "each worker and the notifier", 20)
    alerts = {sample["metric"]["alertname"] for sample in instant(prometheus, 'ALERTS{alertstate="firing"}')}
    assert alerts <= {"EddylineClusterDrifting", "EddylineDriftStarted"}


def healthy(port):
    command = [sys.executable, DEPLOY / "image" / "check-health"]
    environment = os.environ | {"EDDYLINE_METRICS_PORT": str(port)}
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def test_the_stack_as_processes(tmp_path):
    if not (shutil.which("java") and (JARS.exists() or shutil.which("mvn"))):
        lacking("Kafka jars", "install Java 17 and Maven")
    with local_stack(tmp_path) as stack:
        example = [sys.executable, ROOT / "examples" / "consume_events.py", stack.brokers]
        watch_the_feeders_faults(stack.prometheus, workers=2)

        with (tmp_path / "events").open("w") as output, running(example, stdout=output):
            wait_for(lambda: "where app = web" in (tmp_path / "events").read_text(), "the example's output")
        assert re.search(
            r"features episode \d started: .app has a new value", (tmp_path / "events").read_text()
        )

        # Both the notifier and Prometheus have told Alertmanager, but people hear of the drift once.
        wait_for(
            lambda: stack.alertmanager.receiver.got("/slack", "wait_minutes rose"), "the notification", 20
        )
        wait_for(
            lambda: stack.alertmanager.firing(alertname="EddylineDriftStarted"), "Prometheus's alert", 20
        )
        alerts = json.loads(get(stack.alertmanager.port, "/api/v2/alerts"))
        notifications = stack.alertmanager.receiver.got("/webhook")
        assert {body["commonLabels"]["alertname"] for body in notifications} == {"EddylineDrift"}
        alerts += notifications[0]["alerts"]
        for alert in alerts:
            url = urlsplit(alert["annotations"]["runbook_url"])
            assert url.scheme == "http" and url.fragment == alert["labels"]["alertname"].lower()
            assert f"## {alert['labels']['alertname']}\n" in get(stack.prometheus, url.path)

        scrapes = [get(port, "/metrics") for port in stack.services]
        for scrape in scrapes:
            subprocess.run([program("promtool"), "check", "metrics"], input=scrape.encode(), check=True)
        served = set(re.findall(r"^# TYPE (eddyline_\w+)", "".join(scrapes), re.MULTILINE))
        assert (
            set(re.findall(r"^\| `(eddyline_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M)) == served
        )
        assert set(re.findall(r"eddyline_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())) <= served

        for port, service in stack.services.items():
            assert healthy(port)
            service.terminate()
            assert service.wait(60) == 0
            assert not healthy(port)
        now = [query for title, query in queries(DASHBOARDS[0]) if title == "Drifting now"]
        wait_for(lambda: [instant(stack.prometheus, query) for query in now] == [[]] * 3, '"No data"', 20)


def test_the_stack_in_docker():
    if not docker_runs():
        pytest.skip("no Docker engine; start one to build the image and bring the stack up")
    ports = {
        name: free_port() for name in ("KAFKA_PORT", "PROMETHEUS_PORT", "ALERTMANAGER_PORT", "GRAFANA_PORT")
    }
    environment = os.environ | {name: str(port) for name, port in ports.items()}
    environment |= {"EDDYLINE_BROKERS": "kafka:29092", "EDDYLINE_TOPIC": "features"}

    def compose(*arguments):
        command = ["docker", "compose", "--project-name", f"eddyline-test-{os.getpid()}", *arguments]
        return subprocess.check_output(command, cwd=DEPLOY, env=environment, text=True)

    def grafana(path):
        return json.loads(get(ports["GRAFANA_PORT"], path))

    try:
        compose("up", "--build", "--detach", "--scale", "worker=3")
        # The first episodes may come before the first scrape.
        watch_the_feeders_faults(ports["PROMETHEUS_PORT"], workers=3, but=("Drift started", "Drift ended"))
        assert compose("ps", "--format", "{{.Health}}", "worker").split() == ["healthy"] * 3
        assert {board["uid"] for board in grafana("/api/search")} == {"eddyline-drift", "eddyline-worker"}
        assert grafana("/api/datasources/proxy/uid/prometheus/api/v1/labels")["status"] == "success"
        compose("stop", "worker")
        assert compose("ps", "--all", "--format", "{{.ExitCode}}", "worker").split() == ["0"] * 3
    finally:
        compose("down", "--volumes", "--rmi", "local")
