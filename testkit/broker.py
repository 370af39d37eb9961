"""A real single-node Apache Kafka: in a container where Docker runs, otherwise from its Maven jars.

`python -m testkit.broker` runs an empty one on 127.0.0.1:19092 until interrupted.
"""

import contextlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import KafkaException, Producer

IMAGE = "apache/kafka:4.1.1"
POM = Path(__file__).with_name("pom.xml")
JARS = Path(__file__).parents[1] / ".kafka"
HOW_TO_GET_ONE = "no real Kafka: start Docker, or install Java 17 and Maven"

_held_ports = []


def free_port():
    """It stays bound but not listening: a server can take it, and an outgoing connection cannot."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _held_ports.append(holder)
    if len(_held_ports) > 200:
        _held_ports.pop(0).close()
    return holder.getsockname()[1]


def docker_runs():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def broker_class():
    """The kind of broker that this machine can run, or None."""
    if docker_runs():
        return ContainerBroker
    if shutil.which("java") and (JARS.exists() or shutil.which("mvn")):
        return JarBroker
    return None


class Broker:
    """`secure` adds a SASL_SSL listener that checks permissions. The plain one stays all-powerful."""

    bind_host = "127.0.0.1"

    def __init__(self, port=None, secure=False):
        self.folder = Path(tempfile.mkdtemp(prefix="eddyline-kafka-"))
        self.ports = {"PLAINTEXT": port or free_port()} | ({"SASL_SSL": free_port()} if secure else {})
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.certificate = self.folder / "certificate.pem"
        self.properties = self._base_properties() | (self._security_properties() if secure else {})

    def _base_properties(self):
        controller = f"127.0.0.1:{free_port()}"
        listeners = [f"{name}://{self.bind_host}:{port}" for name, port in self.ports.items()]
        return {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join([*listeners, f"CONTROLLER://{controller}"]),
            "advertised.listeners": ",".join(f"{n}://127.0.0.1:{p}" for n, p in self.ports.items()),
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # The rest only shortens waits.
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "log.initial.task.delay.ms": 200,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
        }

    def _security_properties(self):
        key, keystore = self.folder / "key.pem", self.folder / "keystore.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext"
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run(
            [*request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True
        )
        keystore.write_text(key.read_text() + self.certificate.read_text())
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
            # With no validator named, Kafka takes any unsigned token that has not expired.
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:oauth",
        }

    def wait_until_ready(self):
        # The port opens well before transactions work.
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            probe = Producer({"bootstrap.servers": self.address, "transactional.id": "probe", "log_level": 0})
            with contextlib.suppress(KafkaException):
                return probe.init_transactions(3)
        raise TimeoutError(f"Kafka did not start on {self.address}")

    def outage(self, seconds):
        self.kill()
        time.sleep(seconds)
        self.start()
        self.wait_until_ready()

    def __enter__(self):
        try:
            self.create()
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.remove()
        shutil.rmtree(self.folder)


class JarBroker(Broker):
    process = None

    def create(self):
        if not JARS.exists():
            download = self.folder / "jars"
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={download}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, *goal], check=True)
            shutil.move(download, JARS)
        properties = self.properties | {"log.dirs": self.folder / "data"}
        self.config = self.folder / "server.properties"
        self.config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        storage = ["kafka.tools.StorageTool", "format", "-t", "ZWRkeWxpbmUtdGVzdHMtMQ", "-c", self.config]
        subprocess.run([*self._java(), *storage], check=True, stdout=subprocess.DEVNULL)
        self.start()

    def _java(self):
        return ["java", "-Xmx1g", "-XX:+UseParallelGC", "-cp", f"{JARS}/*"]

    def start(self):
        self.process = subprocess.Popen([*self._java(), "kafka.Kafka", self.config])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def remove(self):
        if self.process:
            self.kill()


class ContainerBroker(Broker):
    bind_host = "0.0.0.0"
    container = None

    def create(self):
        from testcontainers.core.container import DockerContainer

        self.folder.chmod(0o755)
        container = DockerContainer(IMAGE).with_volume_mapping(str(self.folder), str(self.folder))
        for name, value in self.properties.items():
            variable = name.replace("_", "__").replace("-", "___").replace(".", "_").upper()
            container.with_env(f"KAFKA_{variable}", str(value))
        for port in self.ports.values():
            container.with_bind_ports(port, ("127.0.0.1", port))
        self.container = container.start()

    def start(self):
        self.container.get_wrapped_container().start()

    def kill(self):
        self.container.get_wrapped_container().kill()

    def remove(self):
        if self.container:
            self.container.stop()


if __name__ == "__main__":
    kind = broker_class() or sys.exit(HOW_TO_GET_ONE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), kind(port=19092) as running:
        print(f"Kafka is ready on {running.address}. Ctrl-C stops it and deletes its data.", flush=True)
        signal.pause()
