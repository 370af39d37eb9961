"""Serves /metrics, /healthz and /readyz."""

import threading
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import MetricsHandler

from eddyline_worker.errors import EddylineError
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.metrics import Metrics

# Waiting for a broker counts as progress: a restart would not help with that.
STALLED_SECONDS = 120


def serve(host: str, port: int, metrics: Metrics, heartbeat: Heartbeat) -> ThreadingHTTPServer:
    class Handler(MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            match urlsplit(self.path).path:
                case "/metrics":
                    super().do_GET()
                case "/healthz":
                    self._answer(heartbeat.silence < STALLED_SECONDS, "the loop is stalled")
                case "/readyz":
                    self._answer(metrics.ready, "joining the group or restoring")
                case _:
                    self.send_error(404)

        def _answer(self, well: bool, trouble: str) -> None:
            self.send_response(200 if well else 503)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{'ok' if well else trouble}\n".encode())

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise EddylineError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
    return server
