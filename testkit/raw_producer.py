"""Sends what Python's Kafka client cannot: a record whose header names are arbitrary bytes."""

import socket
import struct
import time


def send_with_raw_headers(address, topic, value, headers):
    """To partition 0, by a Produce request of version 3."""
    record = b"\0" + _varint(0) + _varint(0) + _varint(-1) + _sized(value) + _varint(len(headers))
    record += b"".join(_sized(name) + _sized(text) for name, text in headers)
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + _sized(record)
    batch = struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, _crc32c(checked)) + checked
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = struct.pack(">hhihhhii", 0, 3, 1, -1, -1, -1, 10_000, 1) + name
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), 30) as connection, connection.makefile("rb") as answers:
        connection.sendall(struct.pack(">i", len(request)) + request)
        answer = answers.read(int.from_bytes(answers.read(4)))
    (error,) = struct.unpack_from(">h", answer, 16 + len(name))
    assert error == 0, f"the broker answered with error {error}"


def _varint(number):
    rest, encoded = (number << 1) ^ (number >> 63), b""
    while rest > 0x7F:
        encoded, rest = encoded + bytes([rest & 0x7F | 0x80]), rest >> 7
    return encoded + bytes([rest])


def _sized(data):
    return _varint(len(data)) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
