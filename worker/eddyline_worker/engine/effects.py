"""What the engine did with a batch: all that must be published or stored as a result."""

from dataclasses import dataclass, field
from typing import NamedTuple

from eddyline.arrays import Floats, Ints
from eddyline.monitor import Result
from eddyline.table import Others, Table
from eddyline_worker.engine.models import Model, ModelEvent
from eddyline_worker.engine.refs import Ref
from eddyline_worker.engine.steering import Answer
from eddyline_worker.inputs.batch import Batch


class ModelUpdate(NamedTuple):
    """One call of a model's `Monitor.update`: its arguments and its result."""

    model: Model
    first_seq: int
    table: Table
    times: Floats
    refs: list[Ref]
    result: Result
    listed: dict[int, str]  # the only texts of the table that may be stored
    weight: float = 1.0  # the rows of the stream that each stands for

    @property
    def values(self) -> Floats:
        return self.table.features

    @property
    def others(self) -> Others:
        return self.table.others


@dataclass
class Effects:
    batch: Batch = field(default_factory=Batch.empty)  # the rows that were learned, and every reject
    updates: list[ModelUpdate] = field(default_factory=list)
    # Where the updates' rows, laid end to end, are in the batch. None if they are in its order.
    order: Ints | None = None
    events: list[ModelEvent] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    steered: list[Model] = field(default_factory=list)  # changed other than by rows
    ended: list[Model] = field(default_factory=list)
    expired: list[str] = field(default_factory=list)  # the names of those that ended by being idle
    chunks_tested: int = 0
    late_rows: int = 0
