"""A proxy on a loopback port that makes one real broker slow, silent, old or restricted."""

import socket
import struct
import threading
import time
from contextlib import suppress

from testkit.broker import free_port

PRODUCE, FETCH, METADATA, FIND_COORDINATOR, API_VERSIONS = 0, 1, 3, 10, 18
INIT_PRODUCER_ID, TXN_OFFSET_COMMIT, DESCRIBE_CONFIGS = 22, 28, 32
_UNSUPPORTED_FOR_MESSAGE_FORMAT = 43


class Relay:
    """`versions` gives the newest version of a request that the broker admits to, or None for none at all."""

    def __init__(
        self, broker, bytes_per_second=None, versions=None, hidden_config=None, refuse_compression=False
    ):
        host, port = broker.split(":")
        self._broker, self._port = (host, int(port)), free_port()
        self.address = f"{host}:{self._port}"
        self.flowing = threading.Event()  # clear it to stall every connection
        self.flowing.set()
        self.refused_batches = 0
        self._rate, self._free_at, self._link = bytes_per_second, [0.0, 0.0], threading.Lock()
        # Produce requests are simpler to read up to version 7.
        self._versions = (versions or {}) | ({PRODUCE: 7} if refuse_compression else {})
        self._hidden_config, self._refuse_compression = hidden_config, refuse_compression
        self._server = socket.create_server((host, self._port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                broker, requests = socket.create_connection(self._broker), {}
                for way in ((client, broker, 0, self._request), (broker, client, 1, self._response)):
                    way[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(*way, requests), daemon=True).start()

    def _pump(self, source, sink, direction, rewrite, requests):
        with suppress(OSError), source, source.makefile("rb") as stream:
            while size := int.from_bytes(stream.read(4)):
                frame = bytearray(stream.read(size))
                if len(frame) < size:
                    break
                rewrite(frame, requests)
                self._delay(size, direction)
                sink.sendall(size.to_bytes(4) + frame)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _delay(self, size, direction):
        """Connections share the link in turns of 16 KiB, so a heartbeat does not wait behind a snapshot."""
        self.flowing.wait()
        for start in range(0, size, 16_384) if self._rate else ():
            with self._link:
                begins = max(self._free_at[direction], time.monotonic() - 0.01)
                done = self._free_at[direction] = begins + min(16_384, size - start) / self._rate
            time.sleep(max(0, done - time.monotonic()))

    def _request(self, frame, requests):
        kind, _, number = struct.unpack_from(">hhi", frame)
        requests[number] = kind
        if kind == PRODUCE and self._refuse_compression:
            # Past the client id, transactional id, acks, timeout, topic and partition lies the record batch.
            batch = _skip_text(frame, _skip_text(frame, _skip_text(frame, 8)) + 10) + 12
            if frame[batch + 22] & 7:
                frame[batch + 17] ^= 1  # spoils its checksum, so that the broker stores nothing
                requests[number] = "refused"
                self.refused_batches += 1

    def _response(self, frame, requests):
        kind = requests.pop(int.from_bytes(frame[:4]), None)
        if kind in (METADATA, FIND_COORDINATOR):
            host, port = self._broker[0].encode(), self._broker[1]
            frame[:] = frame.replace(host + port.to_bytes(4), host + self._port.to_bytes(4))
        elif kind == API_VERSIONS:
            for at in range(7, 7 * frame[6], 7):
                key, oldest, newest = struct.unpack_from(">hhh", frame, at)
                limit = self._versions.get(key, newest)
                struct.pack_into(">hhh", frame, at, *((999, 0, 0) if limit is None else (key, oldest, limit)))
        elif kind == DESCRIBE_CONFIGS and self._hidden_config:
            frame[:] = frame.replace(self._hidden_config.encode(), self._hidden_config.upper().encode())
        elif kind == "refused":
            struct.pack_into(">h", frame, _skip_text(frame, 8) + 8, _UNSUPPORTED_FOR_MESSAGE_FORMAT)


def _skip_text(frame, at):
    return at + 2 + max(0, struct.unpack_from(">h", frame, at)[0])
