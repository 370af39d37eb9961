"""A fence is the group metadata sent with a transaction's offsets. The broker refuses a stale one.

Its layout is librdkafka's own: a prefix, a native int32 generation, then the group and member ids with NULs.
"""

import struct

_PREFIX = b"CGMDv2:"


def is_checked(fence: bytes) -> bool:
    """Whether the broker will check this fence. It lets generation -1 with no member id through."""
    if not fence.startswith(_PREFIX):
        raise RuntimeError("this librdkafka lays out group metadata in an unknown way")
    (generation,) = struct.unpack_from("=i", fence, len(_PREFIX))
    _, member, *_ = fence[len(_PREFIX) + 4 :].split(b"\0")
    return generation > 0 and member != b""


def stale_fence(group: str) -> bytes:
    """The fence of a member that the group never had. The last byte says that it has no instance id."""
    return _PREFIX + struct.pack("=i", 2**31 - 1) + group.encode() + b"\0eddyline-fence-check\0\1"
