"""Gives each row of a batch to its model. `run`, `replay` and `demo` all go through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.monitor import Monitor
from eddyline.monitor.hashing import hash_ids
from eddyline.table import Table
from eddyline_worker.config.settings import ModelPolicy, Scope
from eddyline_worker.engine import names
from eddyline_worker.engine.effects import Effects, ModelUpdate
from eddyline_worker.engine.models import Model, Models
from eddyline_worker.engine.record_clock import believable
from eddyline_worker.engine.refs import Ref, refs_of
from eddyline_worker.engine.steering import Answer, Command
from eddyline_worker.inputs.batch import Batch, Reason, Reject, pick
from eddyline_worker.inputs.limits import MAX_KEY_BYTES

MAX_MODEL_KEY_BYTES = 256


@dataclass
class Engine:
    """Serves one shard: a whole topic, or one partition when models are per partition or key.

    The effects depend on the order of the rows, never on how they are batched.
    """

    topic: str
    partition: int
    scope: Scope
    policy: ModelPolicy
    models: Models
    new_monitor: Callable[[], Monitor]
    # Called after each model's update: to show progress, or to stop early.
    on_update: Callable[[ModelUpdate], None] = lambda _: None
    # Whether another shard has a model of this name.
    held_elsewhere: Callable[[str], bool] = lambda _: False
    _by_key: dict[bytes | None, Model] = field(default_factory=dict)

    def process(self, batch: Batch, commands: Iterable[Command] = (), start_over: bool = False) -> Effects:
        """Learn the rows, then apply the commands. With `start_over`, every model ends first."""
        effects = Effects(self.sift(batch))
        for model in list(self.models.by_name.values()) if start_over else ():
            self._end(model, effects)
        if len(effects.batch) and self.scope == "key":
            self._learn_by_key(effects)
        elif len(effects.batch):
            self._learn_together(effects)
        effects.answers = [self._apply(command, effects) for command in commands]
        effects.batch.rejects.sort(key=lambda reject: reject.source)
        return effects

    def sift(self, batch: Batch) -> Batch:
        """The batch without the rows that no model may have. Those are added to its rejects."""
        batch = self.models.misfits.sift(_without_long_keys(batch), self.scope == "key")
        batch.rejects.sort(key=lambda reject: reject.source)
        return batch

    def process_sample(self, batch: Batch, weight: float, commands: Iterable[Command]) -> Effects:
        """For rows that other workers have sifted. They need a model to label by before they send any."""
        effects = Effects(batch)
        if self.topic not in self.models.by_name:
            effects.steered.append(self.models.begin(self.topic, self.new_monitor))
        if len(batch):
            self._learn_together(effects, weight)
        effects.answers = [self._apply(command, effects) for command in commands]
        return effects

    def _learn_together(self, effects: Effects, weight: float = 1.0) -> None:
        name = self.topic if self.scope == "topic" else names.partition_model(self.topic, self.partition)
        model, batch = (
            self.models.by_name.get(name) or self.models.begin(name, self.new_monitor),
            effects.batch,
        )
        self._update(model, _table_of(batch), batch.times, refs_of(batch, compact=False), effects, weight)

    def _learn_by_key(self, effects: Effects) -> None:
        batch = effects.batch
        refs, own_times = refs_of(batch, compact=True), believable(batch.times)
        clock_times = self.models.clock.advance(own_times, batch.keys)
        # The clock stands still while only one key reports, and that key must not expire when it catches up.
        seen_times = np.maximum(clock_times, own_times)
        orders, whole = [], _table_of(batch)
        for start, stop in self._between_expiries(clock_times, effects):
            models, owners = self._route(batch, start, stop)
            # Refused rows have the owner -1, so they sort first.
            order = start + np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
            paces, resumed = self.models.activity.advance(
                batch.times[start:stop], owners, [m.pace for m in models]
            )
            ends = np.cumsum(np.bincount(owners[owners >= 0]))
            for model, pace, seen in zip(models, paces, seen_times[order[ends - 1]].tolist(), strict=True):
                model.pace, model.last_seen = pace, seen
            # A model's rows are cut where they end a silence, since its event comes before them.
            cuts = np.flatnonzero(np.isin(order - start, list(resumed))) if resumed else ends[:0]
            firsts = np.union1d(ends - np.diff(ends, prepend=0), cuts)
            table, times, sorted_refs = whole.take(order), batch.times[order], pick(refs, order)
            bounds = pairwise([*firsts.tolist(), len(order)])
            for (first, end), row in zip(bounds, (order[firsts] - start).tolist(), strict=True):
                model, own = models[owners[row]], slice(first, end)
                if row in resumed:
                    self._report_silence(model, resumed[row], effects)
                self._update(model, table.take(own), times[own], sorted_refs[own], effects)
            self._find_silent(effects)
            orders.append(order)
        effects.order = np.concatenate(orders)
        if len(effects.order) < len(batch):
            learned = np.sort(effects.order)
            effects.batch, effects.order = batch.take(learned), np.searchsorted(learned, effects.order)

    def _update(
        self,
        model: Model,
        table: Table,
        times: Floats,
        refs: list[Ref],
        effects: Effects,
        weight: float = 1.0,
    ) -> None:
        monitor = model.monitor
        first_seq, tested, late = monitor.rows_seen, monitor.chunks_tested, monitor.late_rows
        result = monitor.update(table, times, refs, weight)
        update = ModelUpdate(model, first_seq, table, times, refs, result, monitor.newly_listed, weight)
        effects.updates.append(update)
        effects.chunks_tested += monitor.chunks_tested - tested
        effects.late_rows += monitor.late_rows - late
        if update.result.events:
            effects.events += model.publish(update.result.events)
        self.on_update(update)

    def _report_silence(self, model: Model, words: str, effects: Effects) -> None:
        effects.events += model.publish(model.monitor.report_silence(words))
        effects.steered.append(model)

    def _find_silent(self, effects: Effects) -> None:
        models = list(self.models.by_name.values())
        for place, words in self.models.activity.silent([model.pace for model in models]).items():
            models[place].pace = models[place].pace._replace(reported=1.0)
            self._report_silence(models[place], words, effects)

    def _route(self, batch: Batch, start: int, stop: int) -> tuple[list[Model], Ints]:
        """The models of these rows, and each row's index among them. A row with none is rejected, as -1."""
        keys = batch.keys[start:stop]
        found = {key: self._by_key.get(key) or self._admit(key) for key in dict.fromkeys(keys)}
        models = {key: model for key, model in found.items() if isinstance(model, Model)}
        indexes = dict.fromkeys(found, -1) | {key: index for index, key in enumerate(models)}
        owners = np.fromiter(map(indexes.__getitem__, keys), np.int64, len(keys))
        # A message with several rows is rejected once.
        refused = {int(batch.sources[start + i]): found[keys[i]] for i in np.flatnonzero(owners < 0)}
        batch.rejects += [Reject(at, *why) for at, why in refused.items() if isinstance(why, tuple)]
        return list(models.values()), owners

    def _admit(self, key: bytes | None) -> Model | tuple[Reason, str]:
        """The key's model, or the reason and detail of why it cannot have one."""
        if not key or len(key) > MAX_MODEL_KEY_BYTES:
            return "bad_key", f"--model-per key needs a key of 1 to {MAX_MODEL_KEY_BYTES} bytes"
        name = names.key_model(self.topic, key)
        model = self.models.by_name.get(name)
        if model is None and len(self.models.by_name) >= self.policy.max_models:
            return "too_many_models", (
                f"the partition already has {self.policy.max_models} models; if the keys are request ids, "
                "use --model-per topic, otherwise raise --max-models or set --expire-seconds"
            )
        if model is None and self.held_elsewhere(name):
            return "bad_key", "the key already has a model in another partition; keep each key in one"
        self._by_key[key] = model or self.models.begin(name, self.new_monitor)
        return self._by_key[key]

    def _between_expiries(self, clock_times: Floats, effects: Effects) -> Iterator[tuple[int, int]]:
        """Cut the batch wherever a model expires, so that expiry does not depend on batching."""
        start, lifetime = 0, self.policy.expire_seconds
        while start < len(clock_times):
            stop = len(clock_times)
            if lifetime:
                oldest = self._expire(clock_times[start], lifetime, effects)
                stop = int(np.searchsorted(clock_times, oldest + lifetime, side="right"))
            yield start, stop
            start = stop

    def _expire(self, now: float, lifetime: float, effects: Effects) -> float:
        """End the idle models. Returns the earliest time at which one of the others was last seen."""
        started = self.models.clock.started
        oldest = max(now, started)
        for model in list(self.models.by_name.values()):
            seen = max(model.last_seen, started)
            if seen + lifetime < now:
                self._end(model, effects)
                effects.expired.append(model.name)
            else:
                oldest = min(oldest, seen)
        return oldest

    def _end(self, model: Model, effects: Effects) -> None:
        effects.events += self.models.end(model)
        effects.ended.append(model)
        self._by_key.clear()

    def _apply(self, command: Command, effects: Effects) -> Answer:
        model = self.models.by_name.get(command.model)
        if model is None or model.epoch != command.epoch:
            return Answer(command.id, False, "the model was reset or expired before the command reached it")
        detail = f"at seq {model.monitor.rows_seen} of epoch {model.epoch}"
        if command.action == "reset":
            self._end(model, effects)
            model = self.models.begin(model.name, self.new_monitor)
            model.last_seen = max(self.models.clock.now, effects.ended[-1].last_seen)
            detail += f"; it starts again as epoch {model.epoch}"
        elif command.action == "pin":
            model.monitor.pin()
        else:
            effects.events += model.publish(model.monitor.accept())
        effects.steered.append(model)
        return Answer(command.id, True, detail)


def _table_of(batch: Batch) -> Table:
    ids = None
    if batch.ids.count(None) < len(batch):
        ids = hash_ids(batch.ids)
        if batch.rows.count(None) < len(batch):  # the rows of one message share its id
            ids += np.nan_to_num(np.array(batch.rows, np.float64))
    return Table(batch.values, batch.others, ids)


def _without_long_keys(batch: Batch) -> Batch:
    """A copy that has its own list of rejects, so that the caller's batch is left as it was."""
    batch = replace(batch, rejects=list(batch.rejects))
    if max(map(len, filter(None, batch.keys)), default=0) <= MAX_KEY_BYTES:
        return batch
    too_long: Mask = np.array([len(key or b"") > MAX_KEY_BYTES for key in batch.keys])
    for source in np.unique(batch.sources[too_long]).tolist():
        batch.rejects.append(Reject(source, "bad_key", f"the key is over {MAX_KEY_BYTES} bytes"))
    return batch.take(np.flatnonzero(~too_long))
