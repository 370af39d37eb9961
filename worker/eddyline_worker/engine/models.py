"""The models of one shard, and how they begin and end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from eddyline.monitor import Event, Monitor
from eddyline_worker.engine.misfits import Misfits
from eddyline_worker.engine.record_clock import RecordClock
from eddyline_worker.engine.silence import Activity, Pace


class ModelEvent(NamedTuple):
    model: str
    epoch: int
    event: Event


@dataclass(eq=False, slots=True)
class Model:
    name: str
    epoch: int
    monitor: Monitor
    last_seen: float = 0.0  # in record time
    events_published: int = 0
    pace: Pace = field(default_factory=Pace)

    def publish(self, events: list[Event]) -> list[ModelEvent]:
        """Those of the events that have not been published before. They now count as published."""
        fresh = [event for event in events if event.number >= self.events_published]
        if fresh:
            self.events_published = fresh[-1].number + 1
        return [ModelEvent(self.name, self.epoch, event) for event in fresh]


@dataclass
class Models:
    by_name: dict[str, Model] = field(default_factory=dict)
    # Above the epoch of every model that has ended, so that ended models need not be remembered.
    next_epoch: int = 0
    clock: RecordClock = field(default_factory=RecordClock)
    activity: Activity = field(default_factory=Activity)
    misfits: Misfits = field(default_factory=Misfits)

    def begin(self, name: str, new_monitor: Callable[[], Monitor]) -> Model:
        model = self.by_name[name] = Model(name, self.next_epoch, new_monitor())
        return model

    def end(self, model: Model) -> list[ModelEvent]:
        """Remove the model, and close its open episodes."""
        del self.by_name[model.name]
        self.next_epoch = max(self.next_epoch, model.epoch + 1)
        return model.publish(model.monitor.drop())
