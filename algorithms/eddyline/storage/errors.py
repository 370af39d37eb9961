"""How a snapshot is refused."""

from collections.abc import Iterator
from contextlib import contextmanager


class SnapshotError(ValueError):
    """The bytes are not a state that this release can open."""


class NewerFormatError(SnapshotError):
    """The state was written by a later release."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SnapshotError(problem)


@contextmanager
def loading() -> Iterator[None]:
    """Report a tree of the wrong shape, found while reading it, as a damaged snapshot."""
    try:
        yield
    except SnapshotError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise SnapshotError(f"it is malformed ({type(error).__name__}: {error})") from error
