"""TLS, SCRAM, OAuth and the permissions that docs/guarantees.md lists, against the real broker."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka import admin as acl

from testkit.broker import free_port
from testkit.events import event_of_first_release
from testkit.trial import DUMMY_AWS, EDDYLINE, Trial, Worker, wait_for
from testkit.workload import FLAGS, Workload, check

PASSWORD = "correct-horse-battery"
TOPIC, GROUP, TRANSACTION = acl.ResourceType.TOPIC, acl.ResourceType.GROUP, acl.ResourceType.TRANSACTIONAL_ID


@pytest.fixture
def trial(own_broker, tmp_path):
    """Its commands log in as a user of its own, with no rights yet."""
    with Trial(own_broker.address, tmp_path) as trial:
        scram = acl.ScramCredentialInfo(acl.ScramMechanism.SCRAM_SHA_256, 4096)
        user = acl.UserScramCredentialUpsertion(trial.group, scram, PASSWORD.encode(), b"salt")
        trial.admin.alter_user_scram_credentials([user])[trial.group].result()
        trial.environment |= {
            "EDDYLINE_BROKERS": f"127.0.0.1:{own_broker.ports['SASL_SSL']}",
            "EDDYLINE_KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "EDDYLINE_KAFKA_SSL_CA_LOCATION": str(own_broker.certificate),
            "EDDYLINE_KAFKA_SASL_MECHANISM": "SCRAM-SHA-256",
            "EDDYLINE_KAFKA_SASL_USERNAME": trial.group,
            "EDDYLINE_KAFKA_SASL_PASSWORD": PASSWORD,
        }
        yield trial


def grant(trial, kind, name, *operations):
    pattern = acl.ResourcePatternType.PREFIXED if name.endswith(".") else acl.ResourcePatternType.LITERAL
    allow, user = acl.AclPermissionType.ALLOW, f"User:{trial.group}"
    rights = [acl.AclBinding(kind, name, pattern, user, "*", acl.AclOperation[o], allow) for o in operations]
    for future in trial.admin.create_acls(rights).values():
        future.result()


def assert_refused(trial, *words):
    code, line = trial.start(*FLAGS).refusal()
    assert code == 1 and all(word in line for word in words), line


def test_each_missing_right_is_named_and_those_listed_are_enough(trial):
    workload = Workload(trial, 3000, partitions=2)
    workload.send()
    outputs = trial.assignments_topic, trial.events_topic, trial.dead_letters_topic
    assert_refused(trial, "no permission for a topic", trial.topic)
    grant(trial, TOPIC, trial.topic, "READ")
    grant(trial, TOPIC, f"{trial.group}.", "READ", "WRITE", "DESCRIBE_CONFIGS")
    assert_refused(trial, trial.snapshot_topic, "create it with cleanup.policy=compact")
    trial.create(1, trial.snapshot_topic, {"cleanup.policy": "compact"})
    for topic in outputs:
        trial.create(1, topic)
        grant(
            trial, TOPIC, topic, "DESCRIBE_CONFIGS", "READ" if topic == trial.assignments_topic else "WRITE"
        )
    assert_refused(trial, "no permission for the transactional id")
    grant(trial, TRANSACTION, f"{trial.group}.", "WRITE")
    assert_refused(trial, "no permission for the consumer group")
    grant(trial, GROUP, trial.group, "READ")
    assert_refused(trial, "no permission for a topic", trial.assignments_topic)
    grant(trial, TOPIC, trial.assignments_topic, "WRITE")

    worker = trial.start(*FLAGS, "--log-level", "debug", "--kafka", "debug=conf,security")
    trial.wait_until_done(worker)
    trial.create(1, f"{trial.group}.{trial.topic}.commands")  # it may come later
    trial.succeeds("pin", trial.topic)
    wait_for(lambda: trial.inspect(trial.topic)["pinned"], "the pin to show")
    assert "librdkafka" in worker.log and PASSWORD not in worker.log + worker.get("/metrics")[1]
    assert check(workload)[0]


def test_notify_and_explain_need_only_the_rights_that_they_list(trial):
    event = event_of_first_release(trial.group, "k", topic=trial.topic)
    event["examples"] = [{"partition": 0, "offset": 0, "id": None}]
    trial.create().send([{"note": "for those who may read it"}])
    trial.create(topic=trial.events_topic).send([event], topic=trial.events_topic)
    state = f"{trial.group}.{trial.events_topic}.alerts"
    grant(trial, TOPIC, trial.events_topic, "READ")
    grant(trial, TOPIC, state, "READ", "WRITE", "CREATE")
    command = [*EDDYLINE, "notify", "--alertmanager", f"http://127.0.0.1:{free_port()}"]
    trial.workers.append(notifier := Worker(command, trial.environment, trial.folder / "log"))

    refused = trial.eddyline("explain", event["id"])
    assert event["summary"] in refused.stdout and "may read it" not in refused.stdout
    assert refused.returncode == 1 and "no permission for a topic" in refused.stderr
    grant(trial, TOPIC, trial.topic, "READ")
    assert "for those who may read it" in trial.succeeds("explain", event["id"])
    notifier.wait_until(lambda: notifier.get("/readyz")[1].startswith("alertmanager:"), "its first round")
    assert len(list(trial.messages(state))) == 2  # the alert and the position


def test_a_wrong_password_gets_one_line_without_it(trial):
    result = trial.eddyline("run", EDDYLINE_KAFKA_SASL_PASSWORD="wrong-password")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "refused the login" in line and "wrong-password" not in line


def test_an_untrusted_certificate_gets_one_line(trial):
    result = trial.eddyline("run", EDDYLINE_KAFKA_SSL_CA_LOCATION="")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "certificate" in line


def unsigned_token():
    parts = {"alg": "none"}, {"sub": "oauth", "iat": int(time.time()) - 60, "exp": int(time.time()) + 3600}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": self.server.token}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def oauth_trial(trial):
    trial.environment = {
        name: value for name, value in trial.environment.items() if "SASL" not in name + value
    }
    trial.create().send([[1, 2]] * 600)
    return trial


def test_logins_with_an_oauth_token_from_a_file_and_from_a_provider(oauth_trial, tmp_path):
    trial, token = oauth_trial, unsigned_token()
    (tmp_path / "token").write_text(f"{token}\n")
    worker = trial.run_until_done("--oauth-token-file", tmp_path / "token", "--log-level", "debug")
    assert len(trial.assignments()) == 600 and token not in worker.log

    with HTTPServer(("127.0.0.1", 0), TokenEndpoint) as provider:
        provider.token = token
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        trial.environment |= {
            "EDDYLINE_KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "EDDYLINE_KAFKA_SASL_MECHANISM": "OAUTHBEARER",
            "EDDYLINE_KAFKA_SASL_OAUTHBEARER_METHOD": "oidc",
            "EDDYLINE_KAFKA_SASL_OAUTHBEARER_CLIENT_ID": "eddyline",
            "EDDYLINE_KAFKA_SASL_OAUTHBEARER_CLIENT_SECRET": PASSWORD,
            "EDDYLINE_KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL": f"http://127.0.0.1:{provider.server_port}/token",
        }
        trial.send([[1, 2]] * 100)
        trial.run_until_done()
        provider.shutdown()
    assert len(trial.assignments()) == 700


def test_an_msk_token_reaches_the_broker_and_its_refusal_is_one_line(oauth_trial):
    """Only MSK itself can accept one."""
    result = oauth_trial.eddyline("run", "--msk-iam-region", "eu-west-1", **DUMMY_AWS)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "refused the login" in line and "invalid_token" in line
