"""The online clusterer: a network learns each row, and now and then its nodes are regrouped and named."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.cae.identity import Change, Identities
from eddyline.cae.network import REVIEW_INTERVAL, SETTLING, Network
from eddyline.icd3 import snapshot
from eddyline.icd3.snapshot import State

if TYPE_CHECKING:
    from eddyline.cae.paper import PaperNetwork

MAX_FEATURES = 2**16
# Reviews come at this row, then at gaps that grow with the stream up to `REVIEW_INTERVAL`.
FIRST_REVIEW = 32


class Assignments(NamedTuple):
    """For each row, on arrival: its cluster, its CIM to the nearest node, and whether it failed vigilance."""

    clusters: Ints
    distances: Floats
    novel: Mask


class Summary(NamedTuple):
    """One cluster. `centre` and `spread` are each feature's mean and standard deviation."""

    id: int
    n_nodes: int
    share: float
    centre: Floats
    spread: Floats


def _new_network(n_features: int, variant: str) -> "Network | PaperNetwork":
    if variant == "default":
        return Network(n_features)
    if variant == "paper":
        # Imported late because it loads SciPy.
        from eddyline.cae.paper import PaperNetwork

        return PaperNetwork(n_features)
    raise ValueError(f"variant must be 'default' or 'paper', not {variant!r}")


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
        self._network = _new_network(n_features, variant)
        self._identities = Identities()

    def learn(self, X: Floats) -> Assignments:
        """Label and learn each row in turn. The values must be finite."""
        self._check(X)
        n = len(X)
        clusters, distances, novel = labels = Assignments(
            np.empty(n, np.int64), np.empty(n), np.empty(n, np.bool_)
        )
        while len(X) >= (due := self._next_review - self.n_rows):
            self._network.learn(X[:due], self.n_rows, clusters, distances, novel)
            X, clusters, distances, novel = X[due:], clusters[due:], distances[due:], novel[due:]
            self.n_rows += due
            self._review()
        self._network.learn(X, self.n_rows, clusters, distances, novel)
        self.n_rows += len(X)
        return labels

    def predict(self, X: Floats) -> Ints:
        """The id of each row's nearest node, or -1 before the first clusters exist."""
        self._check(X)
        if not self.n_clusters:
            return np.full(len(X), -1)
        return self.node_clusters()[self._network.nearest(X)]

    def _check(self, X: Floats) -> None:
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"expected rows of {self.n_features} features, not an array of shape {X.shape}")

    def _review(self) -> None:
        groups = self._network.review(self.n_rows)
        nodes = self._network.nodes
        # An id that is lost stays lost, so on a long stream one odd review must not be enough.
        patience = 3 if self.variant == "default" and self.n_rows > 2 * SETTLING else 1
        ids, mass, held = nodes["cluster"], nodes["mass"], nodes["held"]
        nodes["cluster"] = self._identities.name(groups, ids, mass, held, self.n_rows, patience)
        nodes["held"] = nodes["mass"]
        self._next_review = self.n_rows + min(max(self.n_rows // 5, FIRST_REVIEW), REVIEW_INTERVAL)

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
        return len(self._identities.live)

    @property
    def revision(self) -> int:
        """Rises whenever an id is minted or the lineage changes."""
        return self._identities.revision

    @property
    def lineage(self) -> list[Change]:
        """The latest births, splits, merges and retirements, oldest first."""
        return self._identities.lineage

    def current_id(self, cluster: int) -> int:
        """The id that an earlier one goes by now, after any merges in the lineage."""
        return self._identities.current_id(cluster)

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

    def state(self) -> State:
        """A tree for `snapshot.pack`."""
        return {
            "n_features": self.n_features,
            "variant": self.variant,
            "n_rows": self.n_rows,
            "next_review": self._next_review,
            "network": self._network.state(),
            "identities": self._identities.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Undo `state`, or raise `SnapshotError`."""
        with snapshot.loading():
            self = cls(snapshot.integer(state, "n_features", 1, MAX_FEATURES), state["variant"])
            self.n_rows = snapshot.integer(state, "n_rows")
            soonest = max(self.n_rows + 1, FIRST_REVIEW)
            self._next_review = snapshot.integer(state, "next_review", soonest, soonest + REVIEW_INTERVAL)
            self._identities = Identities.from_state(state["identities"])
            self._network.load(state["network"])
        ids = self.node_clusters()
        snapshot.require(len(ids) or not self.n_clusters, "there are clusters but no nodes")
        snapshot.require(self.n_rows >= FIRST_REVIEW or not self.n_clusters, "its clusters came too early")
        named = np.isin(ids, self._identities.live or [-1])
        snapshot.require(named.all(), "a node belongs to an unknown cluster")
        return self

    def __reduce__(self) -> tuple[Callable[[State], Self], tuple[State]]:
        """Pickle and copy by way of the state: the network's arrays are views, which neither preserves."""
        return self.from_state, (self.state(),)
