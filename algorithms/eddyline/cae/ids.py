"""Cluster ids that survive regrouping, and the lineage that records what became of each."""

from typing import Annotated, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import Records, kernel
from eddyline.storage import Array, Count, Size, Table, require

KINDS = ("born", "split", "merged", "retired")
MAX_LINEAGE = 256

CHANGE = Table(
    "changes",
    seq=Array(dtype=np.int64, low=0),
    kind=Array(dtype=np.int64, low=0, high=len(KINDS) - 1),  # an index into `KINDS`
    cluster=Array(dtype=np.int64),
    other=Array(dtype=np.int64),  # -1 for none
)


class StoredIds(NamedTuple):
    next_id: Annotated[Count, Size("ids")]
    revision: Count
    live: Annotated[Ints, Array(None, below="ids")]
    pending: dict[Count, Count]
    lineage: Annotated[Records, CHANGE]

    def check_loaded(self) -> None:
        require(len(self.lineage) <= MAX_LINEAGE, "the lineage is too long")


class Patience(NamedTuple):
    """How many reviews in a row must call for a split, and for a merge."""

    split: int
    merge: int


AT_ONCE = Patience(1, 1)


class Change(NamedTuple):
    """After `seq` rows, `cluster` was born, split from `other`, merged into `other`, or retired."""

    seq: int
    kind: str
    cluster: int
    other: int | None


@kernel
def _first_alike(groups: Ints, ids: Ints) -> Ints:
    """For each node, the first node that has the same group and the same id."""
    alike = np.empty(len(groups), np.int64)
    # For each group, a linked list of the first node with each id.
    newest, older = np.full(len(groups), -1), np.empty(len(groups), np.int64)
    for k in range(len(groups)):
        first = newest[groups[k]]
        while first >= 0 and ids[first] != ids[k]:
            first = older[first]
        if first < 0:
            first, older[k], newest[groups[k]] = k, newest[groups[k]], k
        alike[k] = first
    return alike


def _match_ids(groups: Ints, ids: Ints, weights: Floats) -> tuple[dict[int, int], ...]:
    """Match the new groups with the old ids, by the weight of the nodes that they have in common.

    Returns the id that each group inherits, the id that each other old id merges into, and the old id that
    each group mostly comes from. The largest overlap is matched first, so the larger part keeps the id in
    both a split and a merge.
    """
    overlaps = np.bincount(_first_alike(groups, ids.copy()), weights * (ids >= 0))
    order = overlaps.nonzero()[0]
    order = order[np.argsort(-overlaps[order], kind="stable")]
    group_ids: dict[int, int] = {}
    successors: dict[int, int] = {}
    parents: dict[int, int] = {}
    for group, cluster in zip(groups[order].tolist(), ids[order].tolist(), strict=True):
        parents.setdefault(group, cluster)
        if cluster not in successors:
            successors[cluster] = group_ids.setdefault(group, cluster)
    return (
        group_ids,
        {cluster: successor for cluster, successor in successors.items() if successor != cluster},
        parents,
    )


@kernel
def _is_new(groups: Ints, group: int, mass: Floats, reviewed_mass: Floats) -> bool:
    """A group is new, not a piece of an old one, if it is growing twice as fast as the whole stream."""
    now = before = total_now = total_before = 0.0
    for k in range(len(groups)):
        total_now, total_before = total_now + mass[k], total_before + reviewed_mass[k]
        if groups[k] == group:
            now, before = now + mass[k], before + reviewed_mass[k]
    return 1 - before / now > 2 * max(1 - total_before / total_now, 1 / 24)


class ClusterIds:
    """Hands out ids, never the same one twice."""

    def __init__(self) -> None:
        self.next_id = 0
        self.revision = 0
        self.live: list[int] = []
        self.lineage: list[Change] = []
        # For each cluster that may be about to merge or split, how many reviews in a row have said so.
        self.pending: dict[int, int] = {}

    def assign(
        self,
        groups: Ints,
        ids: Ints,
        mass: Floats,
        reviewed_mass: Floats,
        seq: int,
        patience: Patience = AT_ONCE,
    ) -> Ints:
        """Give each node the id of its group. `groups` counts from 0, and `ids` are the nodes' ids so far."""
        # Rows since the last review hardly count, so that a burst of them cannot take an old cluster's id.
        group_ids, merges, parents = _match_ids(groups, ids, reviewed_mass + 1e-9 * mass)
        n_groups = int(groups.max()) + 1
        unmatched = [group for group in range(n_groups) if group not in group_ids]
        splits = {
            group: parents[group]
            for group in unmatched
            if group in parents and not _is_new(groups, group, mass, reviewed_mass)
        }
        counts = {
            cluster: self.pending.get(cluster, 0) + 1 for cluster in sorted({*merges, *splits.values()})
        }
        self.pending = {
            cluster: count
            for cluster, count in counts.items()
            if count < (patience.merge if cluster in merges else patience.split)
        }

        for cluster in sorted(set(self.live).difference(group_ids.values(), merges)):
            self._record(Change(seq, "retired", cluster, None))
        for cluster, into in merges.items():
            if cluster not in self.pending:
                self._record(Change(seq, "merged", cluster, into))
        first_new = self.next_id
        for group in unmatched:
            parent = splits.get(group)
            group_ids[group] = parent if parent in self.pending else self._mint(seq, parent)

        node_ids = np.array([group_ids[group] for group in range(n_groups)])[groups]
        for cluster in self.pending:
            node_ids[(ids == cluster) & (node_ids < first_new)] = cluster
        self.live = sorted(set(node_ids.tolist() if self.pending else group_ids.values()))
        return node_ids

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

    def to_stored(self) -> StoredIds:
        lineage = [
            (seq, KINDS.index(kind), cluster, -1 if other is None else other)
            for seq, kind, cluster, other in self.lineage
        ]
        live = np.array(self.live, np.int64)
        return StoredIds(self.next_id, self.revision, live, self.pending, np.array(lineage, CHANGE.dtype))

    @classmethod
    def from_stored(cls, stored: StoredIds) -> Self:
        self = cls()
        self.next_id, self.revision = stored.next_id, stored.revision
        self.live, self.pending = stored.live.tolist(), stored.pending
        self.lineage = [
            Change(seq, KINDS[kind], cluster, None if other < 0 else other)
            for seq, kind, cluster, other in stored.lineage.tolist()
        ]
        return self
