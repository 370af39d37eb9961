"""Drives the real `eddyline` command against a real broker, as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from eddyline_worker.config.settings import Connection
from eddyline_worker.engine import names
from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.client.clients import close_soon
from eddyline_worker.kafka.client.scan import scan
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.state import contents
from eddyline_worker.state.parallel import Version
from testkit.broker import free_port

EDDYLINE = [sys.executable, "-m", "eddyline_worker"]
# Only shortens the wait for a dead worker. The transaction timeout stays well below the session's.
QUICK_TIMEOUTS = {
    "EDDYLINE_KAFKA_SESSION_TIMEOUT_MS": "5000",
    "EDDYLINE_KAFKA_TRANSACTION_TIMEOUT_MS": "3000",
}

# Made-up credentials, and no look at the user's own or at a metadata service.
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "DUMMYKEYID",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Worker:
    def __init__(self, command, environment, log_path):
        self.port, self._log_path = free_port(), log_path
        with log_path.open("w") as log:
            command = [*command, "--metrics-port", str(self.port)]
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def get(self, path):
        """The status and text of a page; (None, "") if nothing answers."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def samples(self):
        return [
            s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples
        ]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def wait_until(self, condition, what, seconds=120):
        def met():
            assert self.alive, f"exit code {self.process.returncode} while waiting for {what}:\n{self.log}"
            return condition()

        return wait_for(met, what, seconds)

    def wait_until_ready(self):
        self.wait_until(lambda: self.get("/readyz")[0] == 200, "the worker to be ready")
        return self

    def wait_until_unready(self, reason):
        """Until /readyz and the metric both give this reason."""
        self.wait_until(lambda: self.metric("eddyline_unready", reason=reason) == 1, reason)
        status, text = self.get("/readyz")
        assert status == 503 and reason in text

    def wait_for_more(self, metric, than):
        self.wait_until(lambda: self.metric(metric) > than, f"{metric} to rise")

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log, f"{text!r} in the log")

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def kill(self, dump_stacks=False):
        if dump_stacks and self.alive:
            self.process.send_signal(signal.SIGABRT)
            time.sleep(0.5)
        self.process.kill()
        self.process.wait()

    def refusal(self):
        """The exit code and last line of a worker that is expected to give up."""
        code = self.process.wait(90)
        assert "Traceback" not in self.log, self.log
        return code, self.log.splitlines()[-1]


class Trial:
    """One input topic, group and set of output topics, which reach every command as variables."""

    def __init__(self, brokers, folder, timeouts=QUICK_TIMEOUTS):
        name = f"t{uuid.uuid4().hex[:8]}"
        self.brokers, self.folder, self.workers = brokers, folder, []
        self.topic, self.group = f"{name}-in", f"{name}-group"
        self.assignments_topic, self.events_topic = f"{name}-assignments", f"{name}-events"
        self.dead_letters_topic = f"{name}-dead"
        self.snapshot_topic = f"{self.group}.{self.topic}.snapshots"
        settings = ("brokers", "topic", "group", "assignments_topic", "events_topic", "dead_letters_topic")
        outside = {key: value for key, value in os.environ.items() if not key.startswith("EDDYLINE_")}
        self.environment = (
            outside
            | {"PYTHONFAULTHANDLER": "1"}
            | timeouts
            | {f"EDDYLINE_{s.upper()}": getattr(self, s) for s in settings}
        )
        self.admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
        self.kafka = connect(Connection(brokers=brokers), self.group)
        self._onlookers = {}  # by group

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for worker in self.workers:
            worker.kill(dump_stacks=bool(failure))
        for consumer in self._onlookers.values():
            close_soon(consumer.close)
        if failure:
            self.print_logs()

    def print_logs(self):
        for number, worker in list(enumerate(self.workers))[-5:]:
            print(f"--- worker {number} ---\n{worker.log[-6000:]}")

    def start_afresh(self, *settings):
        """Give the group, and any of the output topics that are named, a new name."""
        for name in ("group", *settings):
            setattr(self, name, f"{getattr(self, name)}x")
            self.environment[f"EDDYLINE_{name.upper()}"] = getattr(self, name)
        self.kafka.clients.group = self.group

    def delete_topics(self):
        names = [name for name in self.kafka.topic_names() if name.startswith(self.topic.split("-")[0])]
        for future in self.admin.delete_topics(names).values():
            future.result()

    def create(self, partitions=1, topic=None, config=None):
        topic = topic or self.topic
        # The tests' timestamps are old, or far in the future.
        config = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**62)} | (config or {})
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        wait_for(lambda: self.kafka.describe(topic), f"the topic {topic}")
        return self

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_for(lambda: not self.kafka.describe(topic), f"{topic} to go")

    def add_partitions(self, total):
        self.admin.create_partitions([NewPartitions(self.topic, total)])[self.topic].result()
        wait_for(lambda: self.kafka.require(self.topic).partitions == total, "the partitions")

    def delete_records(self, before, topic=None):
        places = [TopicPartition(topic or self.topic, partition, at) for partition, at in before.items()]
        for future in self.admin.delete_records(places).values():
            future.result()

    def producer(self, **properties):
        defaults = {"bootstrap.servers": self.brokers, "enable.idempotence": True, "log_level": 0}
        return Producer(defaults | {name.replace("_", "."): value for name, value in properties.items()})

    def send(self, values, topic=None, **options):
        """Bytes and None go as they are, and anything else as JSON."""
        producer, errors = self.producer(message_max_bytes=32 << 20), set()
        options["on_delivery"] = lambda error, _: errors.add(error)
        for value in values:
            raw = value is None or isinstance(value, bytes)
            producer.produce(topic or self.topic, value if raw else json.dumps(value), **options)
        assert producer.flush(60) == 0 and errors <= {None}, errors

    def eddyline(self, *arguments, **variables):
        command, environment = [*EDDYLINE, *map(str, arguments)], self.environment | variables
        return subprocess.run(command, env=environment, input="", capture_output=True, text=True, timeout=240)

    def succeeds(self, *arguments):
        result = self.eddyline(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *arguments, program=EDDYLINE, **variables):
        log_path = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(
            Worker([*program, "run", *map(str, arguments)], self.environment | variables, log_path)
        )
        return self.workers[-1]

    def run_until_done(self, *arguments):
        worker = self.start(*arguments).wait_until_ready()
        self.wait_until_done(worker)
        worker.stop()
        return worker

    def ends(self, topic=None):
        topic = topic or self.topic
        return self.kafka.ends(topic, range(self.kafka.require(topic).partitions))

    def committed(self, topic=None):
        """Without waiting for open transactions."""
        topic = topic or self.topic
        if self.group not in self._onlookers:
            rules = {"group_id": self.group, "isolation_level": "read_uncommitted"}
            self._onlookers[self.group] = self.kafka.clients.consumer(**rules)
        with contextlib.suppress(KafkaException, TryLaterError):
            wanted = [TopicPartition(topic, p) for p in range(self.kafka.require(topic).partitions)]
            places = self._onlookers[self.group].committed(wanted, 10)
            return {p.partition: p.offset for p in places if p.offset > 0}
        return {}

    def move_offsets(self, offsets):
        places = [TopicPartition(self.topic, partition, offset) for partition, offset in offsets.items()]
        request = ConsumerGroupTopicPartitions(self.group, places)
        self.admin.alter_consumer_group_offsets([request])[self.group].result()

    def wait_until_done(self, worker, topic=None, seconds=120):
        def done():
            return self.committed(topic) == {p: end for p, end in self.ends(topic).items() if end}

        worker.wait_until(done, "all input to be committed", seconds)

    def wait_until_learned(self, worker, topic=None, seconds=120):
        """With --parallel, the owner learns the rows a little after they have been labelled."""
        self.wait_until_done(worker, topic, seconds)
        snapshots = SnapshotTopic(self.kafka, topic or self.topic)

        def learned():
            indexes = dict(snapshots.indexes(snapshots.stable_ends(range(snapshots.partitions))))
            heads = {n: index.head(n).parallel for index in indexes.values() for n in index.shards()}
            taken = {n: position.taken for n, position in heads[0].positions.items()}
            return all(taken.get(n, 0) == head.rows_sampled for n, head in heads.items())

        worker.wait_until(learned, "the samples to be learned", seconds)

    def messages(self, topic):
        """All that a read_committed reader sees, partition by partition."""
        for partition, end in self.ends(topic).items():
            yield from scan(self.kafka.clients, topic, {partition: range(end)})

    def assignments(self):
        return [json.loads(message.value()) for message in self.messages(self.assignments_topic)]

    def versions(self):
        """With --parallel, each version of the model by its epoch and number."""
        values, parts = [], []
        for message in self.messages(names.version_topic(self.group, self.topic)):
            parts.append(message.value())
            if len(parts) == int(message.key().split(b"/")[-1]):
                values, parts = [*values, contents.unpack(Version, b"".join(parts))], []
        return {(version.epoch, version.number): version for version in values}

    def learned(self):
        """With --parallel, each batch that the model learned: its rows' assignments, and their weight."""
        for message in self.messages(names.learned_topic(self.group, self.topic)):
            yield message.value().splitlines(), float(dict(message.headers())["weight"])

    def events(self):
        return [json.loads(message.value()) for message in self.messages(self.events_topic)]

    def dead_letters(self):
        """Each as its value and its headers."""
        letters = self.messages(self.dead_letters_topic)
        return [(m.value(), {name: value.decode() for name, value in m.headers()}) for m in letters]

    def inspect(self, *arguments):
        return json.loads(self.succeeds("inspect", "--json", *arguments))
