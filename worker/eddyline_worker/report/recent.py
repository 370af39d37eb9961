"""The latest rows of a replay, so that an episode can be drawn from before its event."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.table import Others
from eddyline_worker.engine.effects import Effects
from eddyline_worker.outputs.events import Example
from eddyline_worker.report.rows import FieldValues, NewGroup, Rows

ROWS_PER_MODEL = 16_000
MOST_VALUES = 20_000_000
_VALUES_BESIDE_FIELDS = 7


class Selection(NamedTuple):
    """What to take of each row."""

    fields: list[str]
    shown_values: Callable[[str], dict[int, str]]
    new_group: NewGroup | None = None


class Block(NamedTuple):
    """The rows of one batch, model after model."""

    models: Ints  # the report's number for each row's model
    labelled: Rows  # with no fields
    offsets: Ints
    places: list[int | None]  # in a message that holds several rows
    names: Sequence[str]  # of the features
    values: Floats
    others: Others

    @classmethod
    def of(cls, effects: Effects, models: list[int], names: Sequence[str]) -> Self:
        """`models` has a number for each of the updates."""
        batch = effects.batch if effects.order is None else effects.batch.take(effects.order)
        results = [update.result for update in effects.updates]
        counts = np.array([len(result.clusters) for result in results])
        first_seqs = np.array([update.first_seq for update in effects.updates])
        labelled = Rows(
            np.repeat(first_seqs - (counts.cumsum() - counts), counts) + np.arange(len(batch)),
            batch.times,
            np.concatenate([result.clusters for result in results]),
            np.full(len(batch), np.nan),
            {},
        )
        others = batch.others._replace(texts={})  # they include private values
        return cls(
            np.repeat(models, counts), labelled, batch.offsets, batch.rows, names, batch.values, others
        )

    @property
    def size(self) -> int:
        return self.values.size + self.others.values.size + _VALUES_BESIDE_FIELDS * len(self.models)

    def rows(self, chosen: Ints, selection: Selection) -> Rows:
        (fields, shown, new_group), found = selection, {}
        for name in fields:
            if name in self.names:
                found[name] = FieldValues(self.values[chosen, self.names.index(name)])
            for place, column in enumerate(self.others.columns):
                values = self.others.values[chosen, place] if column.name == name else np.empty(0)
                if name not in found and not np.isnan(values).all():
                    found[name] = FieldValues(values, shown(name) if column.kind == "category" else None)
        rows = self.labelled.take(chosen)._replace(fields=found)
        return rows._replace(distances=new_group.distances(self.values[chosen])) if new_group else rows


class RecentRows:
    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._rows = self._size = 0

    def add(self, block: Block, models: int) -> None:
        self._blocks.append(block)
        self._rows, self._size = self._rows + len(block.models), self._size + block.size
        while len(self._blocks) > 1 and (
            self._rows - len(self._blocks[0].models) >= models * ROWS_PER_MODEL or self._size > MOST_VALUES
        ):
            oldest = self._blocks.popleft()
            self._rows, self._size = self._rows - len(oldest.models), self._size - oldest.size

    def of_model(self, model: int, selection: Selection) -> Rows:
        return Rows.joined(
            [block.rows(np.flatnonzero(block.models == model), selection) for block in self._blocks]
        )

    def find(self, example: Example) -> tuple[Block, Ints] | None:
        """Its block and its place in that, if it is still held."""
        for block in reversed(self._blocks):
            for place in np.flatnonzero(block.offsets == example.offset):
                if block.places[place] == example.row:
                    return block, np.array([place])
        return None
