"""How much goes into one batch and one transaction. Both follow the measured speed."""

from dataclasses import dataclass

# A backlog is learned in batches of about this long, which spreads the cost of a commit.
_LEARNING_SECONDS = 0.4
_LARGEST_FETCH = 50_000  # messages
# A model's update costs as much as a dozen rows, however few it has. So past this many models both of those
# limits rise with the fleet, up to this many times.
_SMALL_FLEET, _MOST_STRETCH = 800, 2.5
_GROWTH = 4  # the most that a budget changes at one step


@dataclass
class Budget:
    """The bytes that can be dealt with in `seconds`."""

    seconds: float
    bytes: float
    least: int
    most: int

    def record(self, size: float, seconds: float) -> None:
        """Work of this size took this long. Quick work never lowers the budget: it may just be small."""
        fits = size * self.seconds / max(seconds, 1e-6)
        self.set(fits if seconds > self.seconds else min(max(fits, self.bytes), _GROWTH * self.bytes))

    def set(self, size: float) -> None:
        self.bytes = min(max(size, self.least), self.most)


class Budgets:
    def __init__(self, transaction_timeout: float) -> None:
        # A batch is measured by its messages' bytes plus `row_bytes` for each row.
        self.batch = Budget(_LEARNING_SECONDS, 1 << 20, 1, 128 << 20)
        self.transaction = Budget(transaction_timeout / 5, 1 << 20, 64 << 10, 128 << 20)
        self._last_batch, self._bytes_per_message = self.batch.bytes, 1000.0
        self._largest_fetch = _LARGEST_FETCH

    @property
    def messages(self) -> int:
        """How many to fetch: a little under what a batch will take, so that few are left over."""
        return min(1 + int(0.9 * self.batch.bytes / self._bytes_per_message), self._largest_fetch)

    def learned(self, size: float, messages: int, seconds: float, models: int) -> None:
        stretch = min(max(models / _SMALL_FLEET, 1), _MOST_STRETCH)
        self.batch.seconds, self._largest_fetch = stretch * _LEARNING_SECONDS, int(stretch * _LARGEST_FETCH)
        self.batch.record(size, seconds)
        self._last_batch, self._bytes_per_message = size, size / messages

    def committed(self, size: int, seconds: float, with_batch: bool) -> None:
        self.transaction.record(size, seconds)
        # The next batch must not grow so much that its outputs take too long to commit.
        if with_batch and seconds * _GROWTH > self.transaction.seconds:
            self.batch.set(min(self.batch.bytes, self._last_batch * self.transaction.seconds / seconds))

    def timed_out(self, size: int) -> None:
        self.transaction.set(size / _GROWTH)
        self.batch.set(self._last_batch / _GROWTH)


def row_bytes(width: int, key_length: int) -> int:
    """What a row costs: its values, and its assignment with the key."""
    return 8 * width + key_length + 300
