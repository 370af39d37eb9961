"""How much memory the process may use and does use. Only Linux tells; elsewhere both are None."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The kernel kills without a word at the limit, so the worker stops at this share of it.
USABLE_SHARE = 0.9


def memory_limit(root: Path = Path("/")) -> int | None:
    """The least of the machine's memory and the limits of the process's control groups."""
    limits = []
    with suppress(OSError):
        limits.append(1024 * int((root / "proc/meminfo").read_text().split()[1]))
    for path in _limit_files(root):
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_text()))
    return min(limits, default=None)


def memory_used() -> int | None:
    """Resident bytes, less the pages of files, which the kernel can take back."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return None
    return (resident - shared) * mmap.PAGESIZE


def release_free_memory() -> None:
    """glibc keeps freed memory in the arena of the thread that took it, and each restore has a new thread."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _limit_files(root: Path) -> Iterator[Path]:
    """Of the process's control group and those above it, under either version of cgroups."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                if not controllers:
                    yield root / "sys/fs/cgroup" / folder / "memory.max"
                elif "memory" in controllers.split(","):
                    yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
