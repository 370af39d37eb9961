"""What the workers of a `--parallel` model store, and send to one another."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints
from eddyline.monitor.labeller import Labeller
from eddyline.monitor.monitor import MAX_WEIGHT
from eddyline.storage import MAX_COUNT, Array, Bounds, Count
from eddyline.table import Column

Partition = Annotated[int, Bounds(0, 2**31 - 1)]


class Position(NamedTuple):
    """How far the owner has got in one input partition."""

    taken: Count = 0  # of its sampled rows
    offset: Count = 0  # every sampled row before this input offset has been taken


@dataclass
class Progress:
    """The part of a shard's head that `--parallel` adds."""

    rows_labelled: Count = 0
    rows_sampled: Count = 0
    # The rest is the owner's.
    next_version: Count = 0
    samples_topic_id: str = ""
    samples_offset: Count = 0  # of the oldest sample that has rows yet to be taken
    positions: dict[Partition, Position] = field(default_factory=dict)


class Sample(NamedTuple):
    """Rows that a worker has picked from one batch of one partition. With none, it only reports progress."""

    partition: Partition
    first: Count  # the partition's sampled rows before these
    next_offset: Count  # of the input, after the batch
    wants_version: bool
    share: Annotated[float, Bounds(1 / MAX_WEIGHT, 1)]  # a row was picked if its priority is below this
    priorities: Annotated[Floats, Array("rows", low=0, high=1)]
    values: Annotated[Floats, Array("rows", None)]
    columns: tuple[Column, ...]
    others: Annotated[Floats, Array("rows", None)]  # a category is its code; no text is sent
    times: Annotated[Floats, Array("rows")]
    timestamps: Annotated[Floats, Array("rows")]  # Kafka's
    offsets: Annotated[Ints, Array("rows", low=0, high=2**62)]
    origins: Annotated[NDArray[np.uint8], Array(None)]  # the ids, and the places within messages, as JSON


class Version(NamedTuple):
    """The model as the workers label by it."""

    epoch: Count
    number: Count
    rows_learned: Annotated[int, Bounds(0, MAX_COUNT)]
    taken: dict[Partition, Count]  # as in `Position`
    traffic: dict[Partition, Annotated[float, Bounds(0, 1)]]  # each partition's share of the latest rows
    labeller: Labeller
