"""Cluster ids that outlive regrouping, and the record of what became of each."""

from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.snapshot import State

KINDS = ("born", "split", "merged", "retired")
MAX_LINEAGE = 256


class Change(NamedTuple):
    """After `seq` rows, `cluster` was born, split from `other`, merged into `other`, or retired."""

    seq: int
    kind: str
    cluster: int
    other: int | None


@kernel
def _first_alike(groups: Ints, ids: Ints) -> Ints:
    """For each node, the first that has the same group and the same id."""
    alike = np.empty(len(groups), np.int64)
    # Each group's first nodes so far form a chain.
    newest, older = np.full(len(groups), -1), np.empty(len(groups), np.int64)
    for k in range(len(groups)):
        first = newest[groups[k]]
        while first >= 0 and ids[first] != ids[k]:
            first = older[first]
        if first < 0:
            first, older[k], newest[groups[k]] = k, newest[groups[k]], k
        alike[k] = first
    return alike


def _settle_claims(groups: Ints, ids: Ints, weights: Floats) -> tuple[dict[int, int], ...]:
    """The id that each group inherits, the id that each loser merges into, and each group's main source.

    The largest claim goes first, so the larger part keeps the id in a split and in a merge. The weights
    leave out the latest rows, so that a burst cannot take the id of an old cluster.
    """
    claims = np.bincount(_first_alike(groups, ids.copy()), weights * (ids >= 0))
    claimants = claims.nonzero()[0]
    claimants = claimants[np.argsort(-claims[claimants], kind="stable")]
    names: dict[int, int] = {}
    heirs: dict[int, int] = {}
    parents: dict[int, int] = {}
    for group, cluster in zip(groups[claimants].tolist(), ids[claimants].tolist(), strict=True):
        parents.setdefault(group, cluster)
        if cluster not in heirs:
            heirs[cluster] = names.setdefault(group, cluster)
    return names, {cluster: heir for cluster, heir in heirs.items() if heir != cluster}, parents


class Identities:
    """Hands out ids, never the same one twice."""

    def __init__(self) -> None:
        self.next_id = 0
        self.revision = 0
        self.live: list[int] = []
        self.lineage: list[Change] = []
        # For each cluster that may be about to merge or split, how many namings in a row have said so.
        self.waiting: dict[int, int] = {}

    def name(self, groups: Ints, ids: Ints, mass: Floats, held: Floats, seq: int, patience: int = 1) -> Ints:
        """Give each node the id of its group. `groups` counts from 0, and `ids` are the nodes' ids so far.

        `held` is the mass that each node had at the last naming. A cluster merges or splits only when
        `patience` namings in a row have called for it.
        """
        names, merges, parents = _settle_claims(groups, ids, held + 1e-9 * mass)
        # A group is new, not a piece of an old one, if it is growing twice as fast as the whole stream.
        growth = 1 - np.bincount(groups, held) / np.bincount(groups, mass)
        is_new = growth > 2 * max(1 - held.sum() / mass.sum(), 1 / 24)
        unnamed = [group for group in range(len(growth)) if group not in names]
        splits = {group: parents[group] for group in unnamed if group in parents and not is_new[group]}
        calls = {cluster: self.waiting.get(cluster, 0) + 1 for cluster in sorted({*merges, *splits.values()})}
        self.waiting = {cluster: count for cluster, count in calls.items() if count < patience}

        for cluster in sorted(set(self.live).difference(names.values(), merges)):
            self._record(Change(seq, "retired", cluster, None))
        for cluster, into in merges.items():
            if cluster not in self.waiting:
                self._record(Change(seq, "merged", cluster, into))
        first_new = self.next_id
        for group in unnamed:
            parent = splits.get(group)
            names[group] = parent if parent in self.waiting else self._mint(seq, parent)

        named = np.array([names[group] for group in range(len(growth))])[groups]
        for cluster in self.waiting:
            named[(ids == cluster) & (named < first_new)] = cluster
        self.live = sorted(set(named.tolist()))
        return named

    def current_id(self, cluster: int) -> int:
        for change in self.lineage:
            if change.kind == "merged" and change.cluster == cluster and change.other is not None:
                cluster = change.other
        return cluster

    def _mint(self, seq: int, parent: int | None) -> int:
        self._record(Change(seq, "born" if parent is None else "split", self.next_id, parent))
        self.next_id += 1
        return self.next_id - 1

    def _record(self, change: Change) -> None:
        self.lineage.append(change)
        del self.lineage[:-MAX_LINEAGE]
        self.revision += 1

    def state(self) -> State:
        rows = [
            (c.seq, KINDS.index(c.kind), c.cluster, -1 if c.other is None else c.other) for c in self.lineage
        ]
        return {
            "next_id": self.next_id,
            "revision": self.revision,
            "live": np.array(self.live, np.int64),
            "waiting": np.array(list(self.waiting.items()), np.int64).reshape(-1, 2),
            "lineage": np.array(rows, np.int64).reshape(-1, 4),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls()
        self.next_id = snapshot.integer(state, "next_id")
        self.revision = snapshot.integer(state, "revision")
        self.live = snapshot.array(state, "live", np.int64, (None,), 0, self.next_id - 1).tolist()
        self.waiting = dict(snapshot.array(state, "waiting", np.int64, (None, 2), low=0).tolist())
        rows = snapshot.array(state, "lineage", np.int64, (None, 4), low=-1)
        snapshot.require(len(rows) <= MAX_LINEAGE, "the lineage is too long")
        self.lineage = [
            Change(seq, KINDS[kind], cluster, None if other < 0 else other)
            for seq, kind, cluster, other in rows.tolist()
        ]
        return self
