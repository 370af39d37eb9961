"""Sends the shards' unsent work, one transaction at a time, and decides what a failure means."""

import time
from collections.abc import Callable, Iterable

from eddyline_worker.engine.effects import Effects
from eddyline_worker.inputs.layout import listing
from eddyline_worker.kafka.budgets import Budgets
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.kafka.transactions import CommitResult, Transactions
from eddyline_worker.kafka.unsent import Instalment, Unsent
from eddyline_worker.outputs.events import describe_event, event_message
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics


class Committer:
    def __init__(
        self,
        transactions: Transactions,
        budgets: Budgets,
        metrics: Metrics,
        restore_again: Callable[[list[tuple[str, int]]], None],
    ) -> None:
        self._transactions, self._budgets = transactions, budgets
        self._metrics, self._restore_again = metrics, restore_again

    def commit(self, shards: Iterable[Shard], fence: bytes | None) -> bool:
        """Try one transaction, if there is anything to send. False if it could not be committed."""
        chosen = self._choose(shards)
        if not chosen or fence is None:
            return not chosen
        outboxes, began = [instalment.outbox for _, _, instalment in chosen], time.monotonic()
        result = self._transactions.commit(outboxes, fence)
        size, seconds = sum(outbox.size for outbox in outboxes), time.monotonic() - began
        finishing = [(shard, unsent) for shard, unsent, instalment in chosen if instalment.is_last]
        if result is not CommitResult.COMMITTED:
            self._metrics.aborts.inc()
            self._recover(result, finishing, size, seconds)
            return False
        self._budgets.committed(size, seconds, with_batch=bool(finishing))
        self._metrics.count_commit(seconds)
        for _, unsent, instalment in chosen:
            unsent.uploaded(instalment.uploads)
        for shard, unsent in finishing:
            shard.unsent = None
            self._announce(shard, unsent.effects)
        return True

    def _choose(self, shards: Iterable[Shard]) -> list[tuple[Shard, Unsent, Instalment]]:
        chosen, room = [], self._budgets.transaction.bytes
        for shard in shards:
            if shard.unsent:
                instalment = shard.unsent.next_instalment(room)
                chosen.append((shard, shard.unsent, instalment))
                room -= instalment.outbox.size
            if room <= 0:
                break
        return chosen

    def _recover(
        self, result: CommitResult, finishing: list[tuple[Shard, Unsent]], size: int, seconds: float
    ) -> None:
        """Whatever is not restored here is sent again. For uploads that is always safe."""
        timed_out = seconds > self._transactions.timeout / 2
        if timed_out:
            self._budgets.timed_out(size)
        self._restore_again(
            [
                (shard.topic, shard.number)
                for shard, unsent in finishing
                # Outputs that are too large for one transaction can only be made again, from a smaller batch.
                if result is CommitResult.UNKNOWN
                or (timed_out and unsent.last.size > self._budgets.transaction.bytes)
            ]
        )

    def _announce(self, shard: Shard, effects: Effects) -> None:
        self._metrics.count(shard.topic, effects)
        if effects.expired:
            log.info(
                "dropped %d idle model(s) by --expire-seconds: %s",
                len(effects.expired),
                listing(effects.expired),
            )
        for event in effects.events:
            log.info("%s", describe_event(event_message(shard.group, event)))
