"""A real Alertmanager with our routes and the manual's receivers, and a server that stands in for them."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml

from testkit.broker import free_port
from testkit.tools import ROOT, program
from testkit.trial import wait_for

DEPLOY = ROOT / "deploy"
MANUAL = (ROOT / "docs/alerts.md").read_text()


def get(port, path, **parameters):
    with build_opener(ProxyHandler({})).open(
        f"http://127.0.0.1:{port}{path}?{urlencode(parameters)}", timeout=20
    ) as answer:
        return answer.read().decode()


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.posts = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def got(self, path, naming=""):
        return [body for at, body in self.posts if at == path and naming in json.dumps(body)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class Alertmanager:
    def __init__(self, folder, wait="1s"):
        self.folder, self.port, self.receiver = folder, free_port(), Receiver()
        self.url = f"http://127.0.0.1:{self.port}"
        config = yaml.safe_load((DEPLOY / "alertmanager/alertmanager.yml").read_text())
        receivers = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
        config |= yaml.safe_load(receivers.replace("/etc/alertmanager/secrets", str(folder)))
        for receiver in config["receivers"][1:]:
            receiver["webhook_configs"] = [{"url": f"{self.receiver.url}/webhook"}]
        config["route"] |= {"group_wait": wait, "group_interval": wait}
        config["templates"] = [str(DEPLOY / "alertmanager" / name) for name in config["templates"]]
        config["global"] = {"pagerduty_url": f"{self.receiver.url}/pagerduty"}
        (folder / "slack-url").write_text(f"{self.receiver.url}/slack")
        (folder / "pagerduty-key").write_text("made-up")
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))

    def start(self):
        files = [f"--config.file={self.folder}/alertmanager.yml", f"--storage.path={self.folder}/alerts"]
        network = [f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="]
        self.process = subprocess.Popen(
            [program("prometheus-alertmanager"), *files, *network, "--log.level=warn"]
        )
        wait_for(lambda: self.firing() is not None, "Alertmanager")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def firing(self, **labels):
        """The labels of each unresolved alert that has these. None while it is not running."""
        try:
            alerts = json.loads(get(self.port, "/api/v2/alerts"))
        except OSError:
            return None
        return [alert["labels"] for alert in alerts if labels.items() <= alert["labels"].items()]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.receiver.shutdown()
        self.receiver.server_close()
