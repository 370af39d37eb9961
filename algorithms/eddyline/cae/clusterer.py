"""The online clusterer: a network learns each row, and at each review its nodes are regrouped."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NamedTuple, Self

import numpy as np

from eddyline import storage
from eddyline.arrays import Floats, Ints
from eddyline.cae.assignments import AssignmentArrays, Assignments
from eddyline.cae.default.frozen import FrozenNetwork
from eddyline.cae.default.network import Network
from eddyline.cae.ids import Change, ClusterIds, StoredIds
from eddyline.cae.schedule import FIRST_REVIEW, QUIET_SECONDS, REVIEW_INTERVAL, next_review
from eddyline.compiled import kernel
from eddyline.storage import Bounds, Count, Tree

if TYPE_CHECKING:
    from eddyline.cae.paper.network import PaperNetwork

MAX_FEATURES = 2**16


class Summary(NamedTuple):
    """One cluster. `centre` and `spread` are each feature's mean and standard deviation."""

    id: int
    n_nodes: int
    share: float
    centre: Floats
    spread: Floats


class StoredClusterer(NamedTuple):
    n_features: Annotated[int, Bounds(1, MAX_FEATURES)]
    variant: str
    n_rows: Count
    next_review: Count
    seconds: Annotated[float, Bounds(0, QUIET_SECONDS)]  # the record time since the last review
    ids: StoredIds
    network: Tree  # the variant's own stored part

    def check_loaded(self) -> None:
        soonest = max(self.n_rows + 1, FIRST_REVIEW)
        storage.require(0 <= self.next_review - soonest <= REVIEW_INTERVAL, "its next review is off schedule")
        storage.require(self.n_rows >= FIRST_REVIEW or not len(self.ids.live), "its clusters came too early")


def _network_class(variant: str) -> "type[Network | PaperNetwork]":
    if variant == "default":
        return Network
    if variant == "paper":
        # Imported late because it loads SciPy.
        from eddyline.cae.paper.network import PaperNetwork

        return PaperNetwork
    raise ValueError(f"variant must be 'default' or 'paper', not {variant!r}")


@kernel
def _add_seconds(total: float, seconds: Floats) -> float:
    """Adds one at a time, so that rounding does not depend on the batching."""
    for passed in seconds:
        total += passed if passed > 0 else 0.0
    return min(total, QUIET_SECONDS)


class Clusterer:
    """Gives every row of a stream a cluster id, and keeps learning.

    Reviews happen at fixed row counts, so results depend on the rows' order but never on their batching.
    """

    def __init__(self, n_features: int, variant: str = "default") -> None:
        if not 1 <= n_features <= MAX_FEATURES:
            raise ValueError(f"rows must have from 1 to {MAX_FEATURES} features, not {n_features}")
        self.n_features = n_features
        self.variant = variant
        self.n_rows = 0
        self._next_review = FIRST_REVIEW
        self._seconds = 0.0
        self._network = _network_class(variant).empty(n_features)
        self._ids = ClusterIds()

    def learn(self, X: Floats, seconds: Floats | None = None) -> Assignments:
        """Label and learn each row in turn. The values must be finite.

        `seconds` is the record time from the row before to each row. With it a quiet cluster is remembered
        for a week, however many rows arrive meanwhile.
        """
        self._check(X)
        n = len(X)
        if seconds is not None and seconds.shape != (n,):
            raise ValueError(f"expected the seconds of {n} rows, not an array of shape {seconds.shape}")
        out = arrays = np.empty(n, np.int64), np.empty(n), np.empty(n, np.bool_)
        while len(X) >= (due := self._next_review - self.n_rows):
            self._learn(X[:due], None if seconds is None else seconds[:due], out)
            clusters, distances, novel = out
            X, out = X[due:], (clusters[due:], distances[due:], novel[due:])
            seconds = None if seconds is None else seconds[due:]
            self._review()
        if len(X):
            self._learn(X, seconds, out)
        return Assignments._make(arrays)

    def _learn(self, X: Floats, seconds: Floats | None, out: AssignmentArrays) -> None:
        self._network.learn(X, self.n_rows, out)
        self.n_rows += len(X)
        # Rows with no times count as a long time, which leaves forgetting to the count of rows.
        self._seconds = QUIET_SECONDS if seconds is None else _add_seconds(self._seconds, seconds)

    def predict(self, X: Floats) -> Ints:
        """The id of each row's nearest node, or -1 before the first clusters exist."""
        self._check(X)
        if not self.n_clusters:
            return np.full(len(X), -1)
        return self.node_clusters()[self._network.nearest(X)]

    def frozen(self) -> FrozenNetwork | None:
        """A copy that only labels, or None before the first clusters exist."""
        if not isinstance(self._network, Network):
            raise ValueError("only the default variant can label rows without learning them")
        return self._network.frozen() if self.n_clusters else None

    def _check(self, X: Floats) -> None:
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"expected rows of {self.n_features} features, not an array of shape {X.shape}")

    def _review(self) -> None:
        groups = self._network.review(self.n_rows, self._seconds, self.n_clusters)
        nodes = self._network.nodes
        patience = self._network.patience(self.n_rows)
        ids, mass, reviewed_mass = nodes["cluster"], nodes["mass"], nodes["reviewed_mass"]
        nodes["cluster"] = self._ids.assign(groups, ids, mass, reviewed_mass, self.n_rows, patience)
        nodes["reviewed_mass"] = mass
        self._next_review, self._seconds = next_review(self.n_rows), 0.0

    def reviewed(self) -> Self:
        """A copy whose clusters are brought up to date now, rather than at the next review."""
        copy = self.from_state(self.state())
        if self.n_clusters:
            copy._review()
        return copy

    @property
    def n_nodes(self) -> int:
        return len(self._network.nodes)

    @property
    def n_edges(self) -> int:
        return len(self.edges())

    @property
    def n_clusters(self) -> int:
        return len(self._ids.live)

    @property
    def revision(self) -> int:
        """Rises whenever an id is minted or the lineage changes."""
        return self._ids.revision

    @property
    def lineage(self) -> list[Change]:
        """The latest births, splits, merges and retirements, oldest first."""
        return self._ids.lineage

    def current_id(self, cluster: int) -> int:
        """The id that an earlier one goes by now, after any merges in the lineage."""
        return self._ids.current_id(cluster)

    def nodes(self) -> Floats:
        """The nodes' positions, one to a row, in the input's units."""
        return self._network.positions()

    def node_clusters(self) -> Ints:
        return self._network.nodes["cluster"].copy()

    def edges(self) -> Ints:
        """Pairs of indices into `nodes()`, the smaller first."""
        one, other = self._network.edges().T
        keys = np.sort(np.minimum(one, other) * self.n_nodes + np.maximum(one, other))
        return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(self.n_nodes, 1)))

    def summaries(self) -> list[Summary]:
        """The clusters in order of id, as estimated from their nodes."""
        positions, ids, mass = self.nodes(), self.node_clusters(), self._network.nodes["mass"]
        spreads = self._network.spreads()
        summaries = []
        for cluster in np.unique(ids[ids >= 0]).tolist():
            members = ids == cluster
            weights = (mass[members] / mass[members].sum())[:, None]
            centre = (weights * positions[members]).sum(axis=0)
            offsets = np.hypot(positions[members] - centre, spreads[members])
            spread = np.hypot.reduce(np.sqrt(weights) * offsets, axis=0)
            share = float(mass[members].sum() / mass.sum())
            summaries.append(Summary(cluster, int(members.sum()), share, centre, spread))
        return summaries

    def state(self) -> Tree:
        """A tree for `storage.pack`. It shares nothing with the clusterer."""
        ids, network = self._ids.to_stored(), self._network.state(self.n_rows)
        return storage.save(
            StoredClusterer(
                self.n_features, self.variant, self.n_rows, self._next_review, self._seconds, ids, network
            )
        )

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        """Undo `state`, or raise `SnapshotError`. `storage.CLUSTERER` migrates an older tree."""
        stored = storage.load(StoredClusterer, state)
        with storage.loading():
            network_class = _network_class(stored.variant)
        # The constructor would build an empty network only for it to be replaced.
        self = cls.__new__(cls)
        self.n_features, self.variant, self.n_rows = stored.n_features, stored.variant, stored.n_rows
        self._next_review, self._seconds = stored.next_review, stored.seconds
        self._network = network_class.from_state(stored.network, stored.n_features, stored.n_rows)
        self._ids = ClusterIds.from_stored(stored.ids)
        ids = set(self._network.nodes["cluster"].tolist())
        storage.require(ids or not self.n_clusters, "there are clusters but no nodes")
        storage.require(ids.issubset(self._ids.live or [-1]), "a node belongs to an unknown cluster")
        return self

    def __reduce__(self) -> tuple[Callable[[Tree], Self], tuple[Tree]]:
        """Pickle and copy by way of the state: a plain copy would lose the arrays' alignment."""
        return self.from_state, (self.state(),)
