"""What a monitor knows of its clusters at one moment, for labelling rows elsewhere."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eddyline.arrays import Ints
from eddyline.cae import Assignments
from eddyline.cae.default.frozen import FrozenNetwork
from eddyline.monitor.encoding import encode
from eddyline.storage import Array, Size
from eddyline.table import Column, Table


@dataclass
class Labeller:
    network: FrozenNetwork | None  # None until there are clusters
    # For rows that have no features: the monitor's other fields, and which of them place a row.
    columns: Annotated[tuple[Column, ...], Size("columns")]
    encoded: Annotated[Ints, Array(None, below="columns")]

    def label(self, table: Table, first_seq: int) -> Assignments:
        """The rows' seqs count on from `first_seq`. They seed the noise that places rows of categories."""
        X, count = np.ascontiguousarray(table.features), len(table.features)
        if self.network is None or not count:
            return Assignments(np.full(count, -1), np.ones(count), np.zeros(count, np.bool_))
        if not X.shape[1]:
            X = encode(table.others.under(self.columns), self.encoded, first_seq)
        return self.network.label(X)
