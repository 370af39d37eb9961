"""A real Schema Registry: Apicurio, behind its Confluent-compatible API. `.ci/tools` installs it."""

import json
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

from testkit.broker import free_port
from testkit.tools import TOOLS, lacking, program


@contextmanager
def running_registry():
    """Yields its address."""
    jar = next((TOOLS / "apicurio").glob("*-runner.jar"), None) or lacking("Apicurio")
    port = free_port()
    options = ["-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    with subprocess.Popen([program("java"), *options, "-jar", jar], stdout=subprocess.DEVNULL) as server:
        try:
            _wait_for(url, server)
            yield url
        finally:
            server.kill()


def _wait_for(url, server):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urlopen(f"{url}/subjects", timeout=10):
            return
        time.sleep(0.2)
    raise RuntimeError("Apicurio did not start")


def register(url, subject, schema, kind="AVRO", references=()):
    """Returns the bytes that start each message. `references` are the names and subjects of other schemas."""
    body = {
        "schema": schema if isinstance(schema, str) else json.dumps(schema),
        "schemaType": kind,
        "references": [{"name": name, "subject": other, "version": 1} for name, other in references],
    }
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    with urlopen(Request(f"{url}/subjects/{subject}/versions", json.dumps(body).encode(), headers)) as answer:
        return b"\0" + json.load(answer)["id"].to_bytes(4, "big")
