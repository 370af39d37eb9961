"""From an event to a person, through a real broker and a real Alertmanager."""

import json
import re
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from eddyline_worker.config.settings import Notify
from eddyline_worker.errors import TryLaterError, UsageError
from eddyline_worker.kafka.recovery.orphans import close_orphaned_episodes
from eddyline_worker.notify import alertmanager as client
from eddyline_worker.notify.alerts import RESOLVED_SECONDS, Alerts
from eddyline_worker.outputs.events import as_published
from eddyline_worker.telemetry.gauges import MOST_EPISODES
from testkit.events import event_of_first_release as event
from testkit.tools import program
from testkit.trial import EDDYLINE, Worker, wait_for
from tests.deploy.alerting import MANUAL, Alertmanager


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    with Alertmanager(tmp_path_factory.mktemp("alertmanager"), wait="2s") as running:
        yield running


def start_notifier(trial, alertmanager):
    command = [*EDDYLINE, "notify", "--alertmanager", alertmanager.url.replace("//", "//me:hunter22@")]
    trial.workers.append(Worker(command, trial.environment, trial.folder / f"log-{len(trial.workers)}"))
    return trial.workers[-1]


def test_a_fault_on_fifty_machines_is_one_notification_and_a_silenced_one_gives_none(trial, alertmanager):
    faulty = ["<!channel>", *(f"m-{n}" for n in range(10, 59))]
    rng, producer = np.random.default_rng(0), trial.create().producer()

    def send(rows, heat):
        for _ in range(rows):
            for key in [*faulty, "m-7", "healthy"]:
                temp, flow = rng.normal([60 + heat * (key != "healthy"), 100])
                producer.produce(trial.topic, json.dumps({"temp": temp, "flow": flow}), key)
        producer.flush()

    send(500, heat=0)
    notifier = start_notifier(trial, alertmanager)  # before there is an events topic
    worker = trial.start("--model-per", "key", "--reference-size", 300, "--chunk-size", 100)
    silence = re.search(r"amtool (silence add .*) --alertmanager.url", MANUAL)[1].replace(
        "machines", trial.topic
    )
    subprocess.run(
        [program("amtool"), *shlex.split(silence), "--alertmanager.url", alertmanager.url], check=True
    )
    trial.wait_until_done(worker)
    notifier.wait_until_ready()
    send(100, heat=40)

    def got(path):
        return alertmanager.receiver.got(path, trial.topic)

    wait_for(lambda: got("/webhook") and got("/slack") and got("/pagerduty"), "the notifications", 30)
    [webhook], [slack], [page] = map(got, ("/webhook", "/slack", "/pagerduty"))
    assert sorted(alert["labels"]["key"] for alert in webhook["alerts"]) == faulty
    assert webhook["commonLabels"].items() >= {"field": "temp", "severity": "critical"}.items()
    assert alertmanager.firing(key="m-7", topic=trial.topic)
    text = slack["attachments"][0]["text"]
    assert set(re.findall(r"m-\d+", text)) == set(faulty[1:]) and "eddyline explain" in text
    assert "&lt;!channel&gt;" in text and "<!channel>" not in str(slack)
    assert page["payload"]["summary"] == f"50 episodes of drift in temp on {trial.topic}"
    assert page["payload"]["severity"] == "critical"

    worker.wait_until(lambda: worker.metric("eddyline_field_episodes", field="temp") == 51, "the gauges")
    assert sum("key" in sample.labels for sample in worker.samples()) == MOST_EPISODES
    unasked = trial.eddyline("reset", "*")
    assert unasked.returncode == 2 and "give --yes to drop all that 52 models" in unasked.stderr
    assert "51 of 51 models" in trial.succeeds("accept", f"{trial.topic}/key/[m<]*")
    wait_for(lambda: got("/pagerduty")[-1]["event_action"] == "resolve", "the page to be resolved", 30)
    assert not alertmanager.firing(topic=trial.topic)
    assert not any(alert["labels"]["key"] == "m-7" for body in got("/webhook") for alert in body["alerts"])
    notifier.stop()
    assert "hunter22" not in notifier.log


def test_nothing_is_lost_or_left_firing_across_restarts_and_history_pages_no_one(trial, alertmanager):
    def publish(*events):
        trial.send([event(trial.group, *each.split()) for each in events], topic=trial.events_topic)

    def told():
        """Each notification's key and status."""
        bodies = alertmanager.receiver.got("/webhook", trial.group)
        return sorted(f"{body['commonLabels']['key']} {body['status']}" for body in bodies)

    trial.create(topic=trial.events_topic)
    trial.send([b"not an event", event("another-group", "foreign")], topic=trial.events_topic)
    publish("over", "over reverted", "ends", "lasts")
    notifier = start_notifier(trial, alertmanager)
    wait_for(lambda: told() == ["ends firing", "lasts firing"], "the open episodes", 30)
    assert not alertmanager.firing(key="foreign")

    notifier.kill()
    alertmanager.stop()
    trial.delete_records(trial.ends(trial.events_topic), trial.events_topic)  # as retention would
    publish("ends reverted", "brief", "brief reverted")
    notifier = start_notifier(trial, alertmanager)
    notifier.wait_for_log("cannot reach Alertmanager")
    notifier.wait_until(lambda: "alertmanager" in notifier.get("/readyz")[1], "the reason")
    alertmanager.start()
    wait_for(lambda: len(told()) >= 5, "the episodes that ended meanwhile", 30)
    assert told() == ["brief firing", "brief resolved", "ends firing", "ends resolved", "lasts firing"]
    assert [labels["key"] for labels in alertmanager.firing(group=trial.group)] == ["lasts"]
    notifier.wait_until(lambda: notifier.metric("eddyline_notifier_firing_alerts") == 1, "the gauge")


def test_the_episodes_of_a_model_whose_state_is_lost_are_closed(trial):
    sent = [event(trial.group, *each.split()) for each in ("lost", "over", "over reverted", "kept")]
    trial.create(topic=trial.events_topic).send([*sent, event("other", "lost")], topic=trial.events_topic)
    close_orphaned_episodes(trial.kafka, trial.events_topic, lambda model: model != "t/key/kept")
    assert [(e["id"], e["status"]) for e in trial.events()[5:]] == [
        (f"{trial.group}/t/key/lost/0/1", "dropped")
    ]


def test_an_alert_is_held_anew_by_a_restarted_alertmanager_and_then_forgotten():
    alerts = Alerts()
    for status in ("started", "started", "reverted"):
        alerts.apply(as_published(event("g", "k", status)))

    def resolved_at(now, up_since):
        sent = alerts.outgoing(now, up_since, hold_seconds=60)
        alerts.confirm(sent, now)
        return [resolved for _, resolved in sent]

    assert resolved_at(100, up_since=1) == resolved_at(170, up_since=120) == [False]
    assert resolved_at(230, up_since=120) == resolved_at(231 + RESOLVED_SECONDS, up_since=500) == [True]
    assert alerts.by_key == {}


def test_a_new_epoch_ends_the_episodes_of_the_old_one():
    alerts = Alerts()
    for epoch in (0, 1):
        alerts.apply(as_published(event("g", "k", epoch=epoch)))
    assert [alert.ended for alert in alerts.by_key.values()] == [True, False]


@pytest.mark.parametrize(
    ("route", "seconds"),
    [
        ("  receiver: a\n", 300),
        ("  group_wait: 1m30s\n  group_interval: 500ms\n", 90),
        ("  routes:\n  - receiver: a\n    group_wait: 1s\n    group_interval: 1s\n", 300),
        ("  routes:\n  - group_interval: 1d\n", 900),
    ],
)
def test_the_longest_wait_of_any_route(route, seconds):
    assert client.longest_wait(f"route:\n{route}receivers: []\n") == seconds


def test_a_redirect_is_not_taken_for_a_delivery():
    logins = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            logins.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(302)
            self.send_header("Location", "/sign-in")
            self.end_headers()

    alerts = Alerts()
    alerts.apply(as_published(event("g", "k")))
    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        target = client.Alertmanager(f"http://me:a%40b@127.0.0.1:{proxy.server_port}/secret-path", None)
        with pytest.raises(TryLaterError, match=r"^Alertmanager at [\d.:]+ answered 302"):
            target.send(alerts.outgoing(0, 0, 0), 0)
    assert logins == ["Basic bWU6YUBi"]


@pytest.mark.parametrize("url", ["localhost:9093", "file:///etc/x", "http://me:hunter/22@host", "http://a b"])
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(UsageError, match="must look like") as refusal:
        Notify(alertmanager=(url,))
    assert url not in str(refusal.value)
