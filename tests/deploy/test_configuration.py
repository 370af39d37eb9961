"""What can be checked without starting anything."""

import json
import re
import subprocess
import tomllib
from itertools import combinations
from pathlib import Path

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Panel
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.grafana.build import dashboards
from testkit.tools import ROOT, program
from tests.deploy.stack import DASHBOARDS, DEPLOY, services

# The SDK prefers Grafana's newer dashboard format, which older servers cannot import.
pytestmark = pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def read_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def test_prometheus_accepts_its_configuration_and_the_alerts_fire_when_they_should():
    subprocess.run([program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run(
        [program("promtool"), "test", "rules", Path(__file__).with_name("alerts.test.yml")], check=True
    )


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ("alertname=EddylineDrift severity=critical", "drift"),
        ("alertname=EddylineClusterDrifting severity=warning", "nobody"),
        ("alertname=EddylineDriftStarted severity=warning", "nobody"),
        ("alertname=EddylineNotifierDown severity=critical", "outages"),
        ("alertname=EddylineRejects severity=warning", "warnings"),
    ],
)
def test_each_alert_has_one_receiver(labels, receiver):
    config = f"--config.file={DEPLOY}/alertmanager/alertmanager.yml"
    command = [program("amtool"), "config", "routes", "test", config, *labels.split()]
    assert subprocess.check_output(command, text=True).split() == [receiver]


def test_the_workflow_is_valid_and_runs_the_checks():
    workflow = ROOT / ".github/workflows/ci.yml"
    subprocess.run([program("actionlint"), workflow], check=True)
    assert {"run": ".ci/run"} in yaml.safe_load(workflow.read_text())["jobs"]["check"]["steps"]


def test_a_clone_with_windows_line_endings_gets_the_same_files(tmp_path):
    checkout = ["git", "-c", "core.autocrlf=true", "checkout-index", "--all", f"--prefix={tmp_path}/"]
    subprocess.run(checkout, cwd=ROOT, check=True)
    for name in ("deploy/image/start", "deploy/image/requirements.txt", "Dockerfile", ".ci/run"):
        assert b"\r" not in (tmp_path / name).read_bytes()
    assert (tmp_path / "tests/worker/format_1.zip").read_bytes() == (
        ROOT / "tests/worker/format_1.zip"
    ).read_bytes()


@pytest.mark.parametrize(("given", "used"), [("tcp://10.0.0.7:80", "9464"), ("8000", "8000")])
def test_the_image_keeps_its_metrics_port_beside_a_service_of_that_name(tmp_path, given, used):
    for name, script in {"cp": "", "eddyline": 'echo "$EDDYLINE_METRICS_PORT"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "NUMBA_CACHE_DIR": tmp_path,
        "EDDYLINE_METRICS_PORT": given,
    }
    assert subprocess.check_output(["sh", DEPLOY / "image/start"], env=variables, text=True) == f"{used}\n"


def test_each_alert_has_a_test_and_a_runbook_entry():
    rules = [rule for group in read_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
    entries = re.findall(r"^## (Eddyline\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert ["EddylineDrift", *(rule["alert"] for rule in rules)] == entries
    for rule in rules:
        assert (
            rule["annotations"]["runbook_url"] == "{{ $externalURL }}/user/alerts.md#" + rule["alert"].lower()
        )
        assert rule["alert"] in Path(__file__).with_name("alerts.test.yml").read_text()


def test_tags_are_pinned_ports_are_loopback_and_mounts_exist():
    for service in services().values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(v["source"]).exists() for v in service.get("volumes", []) if v["type"] == "bind")


def test_workers_can_scale_and_prometheus_looks_for_them():
    [discovery] = read_yaml("prometheus/prometheus.yml")["scrape_configs"][0]["dns_sd_configs"]
    [name] = discovery["names"]
    assert not {"ports", "container_name", "hostname"} & services()[name].keys()
    assert f"EDDYLINE_METRICS_PORT={discovery['port']}" in DOCKERFILE


def test_the_feeder_never_follows_the_worker_to_another_cluster():
    config = services(EDDYLINE_BROKERS="elsewhere.example:9092")
    assert config["worker"]["environment"]["EDDYLINE_BROKERS"] == "elsewhere.example:9092"
    assert "elsewhere" not in json.dumps(config["feeder"])


def test_grafana_is_pointed_at_what_is_mounted():
    grafana = services()["grafana"]
    mounts = {volume["target"]: Path(volume["source"]) for volume in grafana["volumes"]}
    [provider] = read_yaml("grafana/provisioning/dashboards/eddyline.yml")["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert sorted(mounts[provider["options"]["path"]].iterdir()) == DASHBOARDS
    assert mounts[str(home.parent)] / home.name in DASHBOARDS


def test_the_image_pins_every_dependency_and_copies_what_exists():
    lines = (DEPLOY / "image/requirements.txt").read_text().splitlines()
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines if line[0] != "#"}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["registry"] + extras["msk"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
    let_in = tuple(line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!")
    for sources in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE):
        assert all((ROOT / source).exists() and source.startswith(let_in) for source in sources.split())


def test_the_dashboards_are_what_their_script_builds():
    assert {path.name: path.read_text() for path in DASHBOARDS} == dashboards()


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_a_dashboard_is_sound_and_portable(path):
    register_default_plugins()
    board = json.loads(path.read_text())
    panels = board["panels"]
    assert not {"__inputs", "id"} & board.keys()
    assert board["templating"]["list"][0]["type"] == "datasource"
    assert set(re.findall(r'"type": "prometheus",\s+"uid": "(.*)"', path.read_text())) == {"${datasource}"}
    assert not any("placement" in link for link in board["links"])  # or Grafana 12.3 hides it
    assert not any("$__rate_interval" in note["expr"] for note in board["annotations"].get("list", []))
    assert len({panel["id"] for panel in panels}) == len(panels)
    for panel in panels:
        assert panelcfg_config(panel["type"]) and panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"] in vars(units).values()
        # Grafana's own models drop any field that its schema lacks.
        assert json.loads(JSONEncoder().encode(Panel.from_json(panel))) == panel
    boxes = [panel["gridPos"] for panel in panels]
    cells = [{(b["x"] + x, b["y"] + y) for x in range(b["w"]) for y in range(b["h"])} for b in boxes]
    assert all(box["x"] + box["w"] <= 24 for box in boxes)
    assert not any(one & other for one, other in combinations(cells, 2))
