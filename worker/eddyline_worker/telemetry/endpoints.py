"""Serves /metrics, /healthz and /readyz."""

import threading
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from eddyline_worker.errors import EddylineError
from eddyline_worker.telemetry.health import NOTIFIER_REASONS, REASONS, Health


def serve(host: str, port: int, metrics: CollectorRegistry, health: Health) -> ThreadingHTTPServer:
    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            match urlsplit(self.path).path:
                case "/metrics":
                    super().do_GET()
                case "/healthz":
                    self._answer(health.reasons & {"stalled"})
                case "/readyz":
                    self._answer(health.reasons)
                case _:
                    self.send_error(404)

        def _answer(self, reasons: set[str]) -> None:
            self.send_response(503 if reasons else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            lines = [f"{reason}: {(REASONS | NOTIFIER_REASONS)[reason]}\n" for reason in sorted(reasons)]
            self.wfile.write("".join(lines or ["ok\n"]).encode())

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise EddylineError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
    return server
