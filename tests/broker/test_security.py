"""TLS, SCRAM and the permissions that docs/guarantees.md lists, against the real broker."""

import pytest
from confluent_kafka import admin as acl

from testkit.trial import Trial, wait_for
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


def test_a_wrong_password_gets_one_line_without_it(trial):
    result = trial.eddyline("run", EDDYLINE_KAFKA_SASL_PASSWORD="wrong-password")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "refused the login" in line and "wrong-password" not in line


def test_an_untrusted_certificate_gets_one_line(trial):
    result = trial.eddyline("run", EDDYLINE_KAFKA_SSL_CA_LOCATION="")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "certificate" in line
