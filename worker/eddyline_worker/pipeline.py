"""From decoded vectors to output messages: the one path that run, replay and demo share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.monitor import Monitor, Result
from eddyline_worker import names
from eddyline_worker.assignments import Labels, encode_assignments
from eddyline_worker.inputs.rows import Reason, Reject
from eddyline_worker.models import EventMessage, Model, Models
from eddyline_worker.settings import ModelPolicy, Scope
from eddyline_worker.vectors import Ref, Vectors, pick

MAX_MODEL_KEY_BYTES = 256


class Lesson(NamedTuple):
    """Rows that one model has just learned."""

    model: Model
    first_seq: int
    values: Floats
    times: Floats
    refs: list[Ref]
    result: Result


@dataclass
class Output:
    assignments: list[bytes] = field(default_factory=list)  # blocks of JSON Lines
    assigned: list[Vectors] = field(default_factory=list)  # the vectors of each block
    events: list[EventMessage] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    lessons: list[Lesson] = field(default_factory=list)
    ended: list[Model] = field(default_factory=list)
    chunks_tested: int = 0


@dataclass
class Pipeline:
    """Serves a whole topic, or one partition when models are per partition or key."""

    topic: str
    partition: int
    scope: Scope
    policy: ModelPolicy
    models: Models
    new_monitor: Callable[[], Monitor]
    # Called after each model's turn: to show progress, to stop early or to draw a report.
    on_lesson: Callable[[Lesson], None] = lambda _: None
    # Whether another partition has a model of this name.
    held_elsewhere: Callable[[str], bool] = lambda _: False
    _by_key: dict[bytes | None, Model] = field(default_factory=dict)

    def process(self, vectors: Vectors) -> Output:
        output = Output()
        if self.scope == "key":
            for part, readings in self._between_expiries(vectors, output):
                self._learn_by_key(part, readings, output)
        elif len(vectors):
            name = self.topic if self.scope == "topic" else names.partition_model(self.topic, self.partition)
            model = self.models.by_name.get(name) or self.models.begin(name, self.new_monitor)
            self._learn(vectors, [model], np.array([len(vectors)]), None, output)
        return output

    def end(self, model: Model, output: Output) -> None:
        output.events += self.models.end(model)
        output.ended.append(model)
        self._by_key.clear()

    def _learn(
        self, vectors: Vectors, models: list[Model], counts: Ints, order: Ints | None, output: Output
    ) -> None:
        """`order` lines the vectors up model by model, and `counts` says how many each has."""
        values, times, refs = vectors.values, vectors.times, vectors.refs(compact=self.scope == "key")
        if order is not None:
            values, times, refs = values[order], times[order], pick(refs, order)
        lessons, start = [], 0
        for model, stop in zip(models, np.cumsum(counts).tolist(), strict=True):
            lessons.append(
                self._teach(model, values[start:stop], times[start:stop], refs[start:stop], output)
            )
            start = stop
        output.lessons += lessons
        output.assigned.append(vectors)
        output.assignments.append(
            encode_assignments(self.models.group, models, vectors, _labels(lessons, order))
        )

    def _teach(self, model: Model, values: Floats, times: Floats, refs: list[Ref], output: Output) -> Lesson:
        monitor = model.monitor
        first_seq, tested = monitor.rows_seen, monitor.chunks_tested
        lesson = Lesson(model, first_seq, values, times, refs, monitor.update(values, times, refs))
        output.chunks_tested += monitor.chunks_tested - tested
        if lesson.result.events:
            output.events += self.models.publish(model, lesson.result.events)
        self.on_lesson(lesson)
        return lesson

    def _between_expiries(self, vectors: Vectors, output: Output) -> Iterator[tuple[Vectors, Floats]]:
        """Cut the batch where a model expires, so that the outcome does not depend on batching."""
        clock, patience = self.models.clock, self.policy.expire_seconds
        readings = clock.advance(vectors.times)
        start = 0
        while start < len(vectors):
            stop = len(vectors)
            if patience:
                oldest = self._expire(readings[start], patience, output)
                stop = int(np.searchsorted(readings, oldest + patience, side="right"))
            whole = stop - start == len(vectors)
            yield (vectors if whole else vectors.take(np.arange(start, stop))), readings[start:stop]
            start = stop

    def _expire(self, now: float, patience: float, output: Output) -> float:
        """End the idle models, and say when the idlest of the rest was seen."""
        started = self.models.clock.started
        oldest = max(now, started)
        for model in list(self.models.by_name.values()):
            seen = max(model.last_seen, started)
            if seen + patience < now:
                self.end(model, output)
            else:
                oldest = min(oldest, seen)
        return oldest

    def _learn_by_key(self, vectors: Vectors, readings: Floats, output: Output) -> None:
        homes = {key: self._by_key.get(key) or self._admit(key) for key in dict.fromkeys(vectors.keys)}
        models = [home for home in homes.values() if isinstance(home, Model)]
        places = {model: place for place, model in enumerate(models)}
        place_of = {key: places[home] if isinstance(home, Model) else -1 for key, home in homes.items()}
        owners = np.fromiter(map(place_of.__getitem__, vectors.keys), np.int64, len(vectors))
        if len(models) < len(homes):
            # A message with several rows is refused once.
            refused = {int(vectors.sources[i]): homes[vectors.keys[i]] for i in np.flatnonzero(owners < 0)}
            output.rejects += [Reject(at, *why) for at, why in refused.items() if isinstance(why, tuple)]
            kept = np.flatnonzero(owners >= 0)
            vectors, readings, owners = vectors.take(kept), readings[kept], owners[kept]
        if models:
            order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
            for model, seen in zip(models, readings[order[np.cumsum(counts) - 1]].tolist(), strict=True):
                model.last_seen = seen
            self._learn(vectors, models, counts, order, output)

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


def _labels(lessons: list[Lesson], order: Ints | None) -> Labels:
    """Put the models' results back in the order of the input."""
    counts = [len(lesson.refs) for lesson in lessons]
    seq_shifts = np.array([lesson.first_seq for lesson in lessons]) - (np.cumsum(counts) - counts)
    owners = np.repeat(np.arange(len(lessons)), counts)
    clusters, distances, novel, _ = zip(*(lesson.result for lesson in lessons), strict=True)
    seqs = seq_shifts[owners] + np.arange(len(owners))
    labels = Labels(owners, seqs, np.concatenate(clusters), np.concatenate(distances), np.concatenate(novel))
    if order is None:
        return labels
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return Labels._make(column[places] for column in labels)
