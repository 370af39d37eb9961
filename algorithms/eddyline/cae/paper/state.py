"""The published network's arrays, as the kernels see them and as they are stored."""

from typing import Annotated, NamedTuple

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import Records
from eddyline.storage import MAX_COUNT, Array, Table, require

# The paper's λ/2, the number of active nodes, is at least this.
MIN_ACTIVE = 10
# The paper has no upper limits. These keep a stream from exhausting memory or overflowing a square.
MAX_ACTIVE = 1024
MAX_NODES = 8192
MAX_VALUE = 1e150

_INTEGER = Array(dtype=np.int64, low=0, high=MAX_COUNT)
_REAL = Array(low=0, high=MAX_COUNT)
_BANDWIDTH = Array(low=1e-200, high=1e200)
_NODE_INDEX = Array(dtype=np.int64, below="nodes")

NODE = Table(
    "nodes",
    cluster=Array(dtype=np.int64, low=-1, high=MAX_COUNT),
    mass=Array(low=1, high=MAX_COUNT),  # the winning count M
    reviewed_mass=_REAL,  # its mass at the last review
    bandwidth=_BANDWIDTH,
    last_active=_INTEGER,  # the number of the last row that it won, or of the row that it was made from
)
EDGE = Table("edges", first=_NODE_INDEX, second=_NODE_INDEX, age=_INTEGER)
TOTALS = Table(
    1,
    n_nodes=Array(dtype=np.int64, low=0, high=MAX_NODES),
    n_edges=_INTEGER,
    n_active=Array(dtype=np.int64, low=0, high=MAX_ACTIVE),  # λ/2, or 0 until it is known
    n_deleted=_INTEGER,  # of edges
    deleted_age=_REAL,  # the sum over deleted edges
    bandwidth=_BANDWIDTH,  # the mean over the nodes
    threshold=_REAL,  # of the vigilance test
    log_diversity=Array(low=-MAX_COUNT, high=MAX_COUNT),
)


class Graph(NamedTuple):
    """In memory the arrays have spare slots after the counts in `totals`. Stored, they have none."""

    totals: Annotated[Records, TOTALS]
    nodes: Annotated[Records, NODE]
    edges: Annotated[Records, EDGE]
    positions: Annotated[Floats, Array("nodes", "features", low=-MAX_VALUE, high=MAX_VALUE)]
    # The Cholesky factor of the nodes' similarity matrix. It is empty once λ is known.
    cholesky: Annotated[Floats, Array("factored", "factored", low=-2, high=2)]

    def check_loaded(self) -> None:
        totals, n = self.totals[0], len(self.nodes)
        n_active = totals["n_active"]
        require(totals["n_nodes"] == n and totals["n_edges"] == len(self.edges), "a count is wrong")
        require(n_active >= MIN_ACTIVE if n_active else n < MAX_ACTIVE, "λ is out of range")
        require(len(self.cholesky) == (0 if n_active else n), "the Cholesky factor has the wrong size")
