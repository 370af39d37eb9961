"""The default network's arrays, as the kernels see them and as they are stored."""

from typing import Annotated, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Singles
from eddyline.compiled import Records
from eddyline.storage import MAX_COUNT, Array, Table, require

# A node's index has to fit in this many bits: see `search.rank`.
INDEX_BITS = 10
MAX_NODES = 1 << INDEX_BITS
MAX_EDGES = 16
SAMPLE_SIZE = 256
# The network describes about this many of the latest rows. Older ones decay.
HORIZON = 65536
# Inputs are clipped to this, so that their differences are finite.
MAX_VALUE = 1e300
# Standardised values are clipped to this, so that their squares fit in a float32.
MAX_POSITION = 1e15
# Decay stops here, because masses are divisors.
MIN_MASS = 1e-3

_INTEGER = Array(dtype=np.int64, low=0, high=MAX_COUNT)
_REAL = Array(low=0, high=MAX_COUNT)

NODE = Table(
    "nodes",
    cluster=Array(dtype=np.int64, low=-1, high=MAX_COUNT),
    created_at=_INTEGER,  # the number of the row that it was made from
    mass=Array(low=MIN_MASS, high=MAX_COUNT),  # the rows that it has won, after decay
    reviewed_mass=_REAL,  # its mass at the last review
    wins=_REAL,  # like mass, but it decays more slowly; its reciprocal sets the learning rate
    rows_to_skip=_REAL,  # rows that it will win without learning them, while its cluster is quiet
    quiet_seconds=_REAL,  # the record time for which its cluster has been quiet
    reprieve=_REAL,  # added to its utility: huge if it is all that must be kept of a quiet cluster
    radius=_REAL,  # the mean distance to its rows
    gain=_REAL,  # how much better it fits its rows than the second winner does, from 0 to 1
    edge_weights=Array(MAX_EDGES, dtype=np.float32, low=0, high=1e6),  # as shares of its mass
    neighbours=Array(MAX_EDGES, dtype=np.int16, below="nodes"),  # the node at each edge's other end
)
TOTALS = Table(
    1,
    n_nodes=_INTEGER,
    budget=Array(dtype=np.int64, low=0, high=MAX_NODES),  # the most nodes that there may be for now
    mass=_REAL,
    last_winner=_INTEGER,
    repeat_rate=Array(low=0, high=1),  # the share of rows that had the same winner as the row before
    distance_variance=_REAL,  # of a row's distance to its winner, in units of the winner's radius
    min_radius=_REAL,  # differences smaller than this are ignored
)


class Graph(NamedTuple):
    """The nodes and their edges. The arrays have spare slots after the first `totals[0].n_nodes`."""

    positions: Singles  # features × slots, standardised
    discounts: Singles  # the factor on each node's loss in the search; infinite for a spare slot
    nodes: Records  # of `NODE`
    totals: Records  # one record of `TOTALS`


class Scaling(NamedTuple):
    """How rows are standardised, and the statistics that this is derived from."""

    sample: Floats  # features × rows, in the input's units
    knees: Floats  # where a skewed feature's log scale starts, and 0 for others: see `skew`
    centre: Floats
    inverse_bandwidth: Floats  # 0 for a feature that has never varied
    residual: Floats  # the mean standardised distance from a row to its winner, in each feature


class StoredNetwork(NamedTuple):
    totals: Annotated[Records, TOTALS]
    nodes: Annotated[Records, NODE]
    positions: Annotated[Singles, Array("features", "nodes", low=-2 * MAX_POSITION, high=2 * MAX_POSITION)]
    sample: Annotated[Floats, Array("features", "sampled", low=-MAX_VALUE, high=MAX_VALUE)]
    knees: Annotated[Floats, Array("features", low=0, high=MAX_VALUE)]
    centre: Annotated[Floats, Array("features", low=-MAX_VALUE, high=MAX_VALUE)]
    inverse_bandwidth: Annotated[Floats, Array("features", low=0, high=MAX_VALUE)]
    residual: Annotated[Floats, Array("features", low=0, high=1)]

    def check_loaded(self) -> None:
        n_nodes, budget = self.totals["n_nodes"][0], self.totals["budget"][0]
        require(n_nodes == len(self.nodes) <= budget, "the count of nodes is wrong")
