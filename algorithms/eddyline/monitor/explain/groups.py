"""Finds the rows of a window that form a group of their own, apart from their concept's.

Rows are given as offsets from that concept's mean, in its standard deviations.
"""

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.significance import chi_square_tail

# A group this many standard deviations from a concept's centre is not its tail.
APART = 5.3
# A group must hold this share of the outliers that are more than usual, or it does not explain them.
MIN_EXPLAINED = 0.6
# Rayleigh's test for a common direction passes at this -log p.
ALIGNED = 6.0
# A handful of rows cannot pass it in few dimensions. They do if this near to parallel, for each extra row.
NEARLY_PARALLEL = 0.035
# A row of a wide group lies this many standard deviations along the way that the mean has moved.
LEADING = 2.5


def outlying_group(Z: Floats, own: Mask, depth: Ints, usual_outliers: float) -> Mask:
    """The concept's rows that form a group of their own, if that is what has changed."""
    outliers = own & (depth >= 2)
    excess = outliers.sum() - 1.5 * usual_outliers * own.sum() - 1
    # The farthest rows first, as the concept's own outliers are fewest among them.
    for least in (4, 3, 2):
        group: Mask = aligned(Z, own & (depth >= least))
        if group.any():
            centre = Z[group].mean(axis=0)
            group |= outliers & (Z @ centre > 0.7 * np.median(Z[group] @ centre))
            if group.sum() >= MIN_EXPLAINED * excess and _stands_apart(Z[group], Z[own & ~group]):
                return group
    return np.zeros_like(own)


def leading_group(Z: Floats, own: Mask, known: Floats) -> Mask:
    """A new group of wide rows is not far out, but it moves the mean while the other rows stay."""
    if len(known) < 2:
        return np.zeros_like(own)
    direction = Z[own].sum(axis=0)
    usual = known @ direction
    along = Z @ direction - (Z**2).sum(axis=1)  # leaving out each row's own part in the direction
    group: Mask = own & (along > usual.mean() + LEADING * usual.std())
    explains = along[group].sum() > 0.5 * along[own].sum() > 0
    return group if explains and 5 <= group.sum() < 0.45 * own.sum() else np.zeros_like(own)


def aligned(Z: Floats, among: Mask) -> Mask:
    """Those of these rows that lie in one direction from the centre, if more do than chance explains."""
    group = np.zeros(len(Z), np.bool_)
    count, width = int(among.sum()), Z.shape[1]
    if count < 2:
        return group
    directions = Z[among] / (np.linalg.norm(Z[among], axis=1, keepdims=True) + 1e-9)
    common = directions.mean(axis=0)
    agreement = float(common @ common)
    is_parallel = agreement > 1 - NEARLY_PARALLEL * min(count - 1, 3)
    if is_parallel or (
        agreement > 0.1 and chi_square_tail(count * width * agreement, float(width)) > ALIGNED
    ):
        group[among] = directions @ common > 0.6 * np.sqrt(agreement) * min(1, np.sqrt(4 * agreement))
    return group


def source_of(group: Mask, members: Ints, usual_shares: Floats, host: int) -> int | None:
    """The concept whose rows stopped just as the group's began, and in about the same number, if any."""
    since = int(group.argmax())
    expected = usual_shares * (len(group) - since)
    stayed = np.bincount(members[since:][~group[since:]], minlength=len(expected))
    lost = expected - stayed
    # Another concept's rows may be absent by chance, so it takes more to blame one than the host.
    plain = lost > np.where(np.arange(len(expected)) == host, 1.5, 2.7) * np.sqrt(expected)
    alike = np.abs(np.log(group.sum() / np.maximum(lost, 1e-9))) < 1.2
    sources = np.flatnonzero(plain & alike & (stayed < 0.5 * expected))
    return int(sources[(stayed / (expected + 1e-9))[sources].argmin()]) if len(sources) else None


def _stands_apart(group: Floats, rest: Floats) -> bool:
    """The group is far from the centre, and the rest of the concept has not followed it."""
    centre = group.mean(axis=0)
    squared = centre @ centre - group.var(axis=0).sum() / max(len(group) - 1, 1)
    if squared < APART**2:
        return False
    followed = float(np.median(rest @ centre) / np.linalg.norm(centre)) if len(rest) else 0.0
    return bool(followed < 0.5 + 3 / np.sqrt(len(rest) + 1))
