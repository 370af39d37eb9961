"""Runs what the compose file describes as plain processes, with its names and ports moved to loopback."""

import json
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import yaml
from confluent_kafka import Producer

from testkit.broker import JarBroker, free_port
from testkit.tools import program
from testkit.trial import EDDYLINE, wait_for
from tests.deploy.alerting import DEPLOY, Alertmanager, get

DASHBOARDS = sorted((DEPLOY / "grafana" / "dashboards").glob("*.json"))
OUR_VARIABLES = ("EDDYLINE_", "KAFKA_", "COMPOSE_")

# What Grafana would put in place of its variables, longest names first.
GRAFANA_VARIABLES = {
    "$__rate_interval": "20s",
    "$__interval": "1s",
    "$__range_s": "900",
    "$__range": "900s",
    "$job": "eddyline",
    "$topic": "features",
    "$model": "features",
    # Whichever the open episodes have.
    'severity=~"critical"': 'severity=~".+"',
    'severity=~"warning"': 'severity=~".+"',
}


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(OUR_VARIABLES)}


def services(**variables):
    """The compose file as Compose itself reads it, without a developer's own .env and worker.env."""
    command = [program("docker-compose"), "--project-directory", DEPLOY, "--env-file", os.devnull, "-f", "-"]
    text = (DEPLOY / "compose.yaml").read_text().replace("path: worker.env", "path: absent.env")
    environment = clean_environment() | variables
    output = subprocess.check_output(
        [*command, "config", "--format", "json"], input=text.encode(), env=environment
    )
    return json.loads(output)["services"]


def queries(dashboard):
    """Each PromQL query of a dashboard, with the title of what shows it."""
    board = json.loads(dashboard.read_text())
    found = [(panel["title"], target["expr"]) for panel in board["panels"] for target in panel["targets"]]
    found += [
        (note["name"], f"max_over_time(({note['expr']})[15m:1s])")
        for note in board["annotations"].get("list", [])
    ]
    for variable in board["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found.append((variable["name"], f"count by ({label}) ({series}) unless on ({label}) vector(0)"))
    pattern = "|".join(map(re.escape, GRAFANA_VARIABLES))
    return [
        (title, re.sub(pattern, lambda name: GRAFANA_VARIABLES[name[0]], query)) for title, query in found
    ]


def instant(port, query):
    """The samples that are numbers. None while Prometheus is starting."""
    try:
        samples = json.loads(get(port, "/api/v1/query", query=query))["data"]["result"]
    except OSError as error:
        assert getattr(error, "code", 503) == 503, f"Prometheus refused {query}"
        return None
    return [sample for sample in samples if sample["value"][1] != "NaN"]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def local_stack(folder):
    """Kafka, two workers, the feeder, the notifier, Alertmanager and Prometheus."""
    config, ports = services(), {port: free_port() for port in ("29092", "29093", "9092")}

    def local(text):
        return re.sub(
            r"(?:kafka|127\.0\.0\.1|(?<=//)):(\d+)", lambda at: f"127.0.0.1:{ports.get(at[1], at[1])}", text
        )

    def start(service, **extra):
        environment = {name: local(value) for name, value in config[service].get("environment", {}).items()}
        command = [*EDDYLINE, *map(local, config[service]["command"])]
        return stack.enter_context(running(command, env=clean_environment() | environment | extra))

    with ExitStack() as stack:
        broker = JarBroker(port=ports["9092"])
        # The image's rule for turning variables into properties.
        broker.properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
            for name, value in config["kafka"]["environment"].items()
            if name.startswith("KAFKA_")
        }
        *metrics_ports, notifier_port, prometheus = (free_port() for _ in range(4))
        alertmanager = stack.enter_context(Alertmanager(folder))
        targets = {"eddyline": metrics_ports, "drift-notifier": [notifier_port]}
        flags = _prometheus_flags(config["prometheus"], folder, prometheus, targets, alertmanager.port)
        stack.enter_context(running([program("prometheus"), *flags]))
        stack.enter_context(broker)
        start("feeder")
        notifier = start(
            "notifier", EDDYLINE_ALERTMANAGER=alertmanager.url, EDDYLINE_METRICS_PORT=str(notifier_port)
        )
        wait_for(lambda: "features" in _topics(broker.address), "the feeder's topic")
        # The counters of events must be scraped before they rise.
        wait_for(lambda: instant(prometheus, "up"), "Prometheus's first scrape")
        workers = [start("worker", EDDYLINE_METRICS_PORT=str(port)) for port in metrics_ports]
        yield SimpleNamespace(
            brokers=broker.address,
            services=dict(zip([*metrics_ports, notifier_port], [*workers, notifier], strict=True)),
            prometheus=prometheus,
            alertmanager=alertmanager,
        )


def _topics(brokers):
    return Producer({"bootstrap.servers": brokers}).list_topics(timeout=30).topics


def _prometheus_flags(service, folder, port, targets, alertmanager):
    """Our configuration, but for Docker's DNS and paths, and with quicker scrapes."""

    def at(ports):
        return [{"targets": [f"127.0.0.1:{port}" for port in ports]}]

    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"][0]["static_configs"] = at([alertmanager])
    for job in config["scrape_configs"]:
        job.pop("dns_sd_configs", None)
        job["static_configs"] = at(targets[job["job_name"]])
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = dict(flag.split("=") for flag in service["command"])
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
    flags |= {
        "--config.file": folder / "prometheus.yml",
        "--storage.tsdb.path": folder / "data",
        "--web.user-assets": mounts[flags["--web.user-assets"]],
        "--web.external-url": f"http://127.0.0.1:{port}",
        "--web.listen-address": f"127.0.0.1:{port}",
        "--log.level": "warn",
    }
    return [f"{name}={value}" for name, value in flags.items()]
