"""Says which clusters some concepts are, so that an event agrees with the assignments.

A concept is what the tests watch, and a cluster is what the rows are labelled with. Usually they are the
same rows, but a cluster may have several concepts and a concept several clusters.
"""

from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats
from eddyline.monitor import wording
from eddyline.monitor.explain.findings import Stream

# Concepts are named after a cluster that has this share of their rows...
MAIN = 0.5
# ...and are only a part of it if they have less than this share of its rows.
WHOLE = 0.7
# All the concepts together are named after a cluster only if it has this share of the traffic.
NEARLY_ALL = 0.995
# A cluster is listed as affected if the concepts hold this share of it, or it this share of them.
AFFECTED = 0.2
MAX_LISTED = 5


class Subject(NamedTuple):
    words: str
    cluster: int | None
    clusters: list[int]
    weights: Floats  # the share of each concept's rows that it covers
    is_part: bool  # the concepts are only a part of it


def subject_of(concepts: list[int], usual_shares: Floats, stream: Stream) -> Subject:
    chosen = np.isin(np.arange(len(usual_shares)), concepts)
    shares = np.maximum(usual_shares, 1e-9)
    by_id, own = stream.tests.reference.by_id(stream.current_id), float(shares @ chosen)
    inside = {cluster: float(weights @ (shares * chosen)) for cluster, weights in by_id.items()}
    total = {cluster: float(weights @ shares) for cluster, weights in by_id.items()}
    clusters = sorted(c for c in by_id if inside[c] >= AFFECTED * min(own, total[c]))
    top = max(inside, key=inside.__getitem__, default=None)
    traffic = f"{wording.percent(own)} of traffic"
    if top is None or inside[top] < (NEARLY_ALL if chosen.all() else MAIN) * own:
        listed = ", ".join(map(str, clusters[:MAX_LISTED])) + " and others" * (len(clusters) > MAX_LISTED)
        words = f"clusters {listed} ({traffic})" if len(clusters) > 1 else traffic
        return Subject(
            "the whole stream" if chosen.all() else words, None, clusters, chosen.astype(np.float64), False
        )
    words, is_part = (
        f"cluster {top} ({wording.percent(total[top])} of traffic)",
        inside[top] < WHOLE * total[top],
    )
    return Subject(words + f", in a part with {traffic}" * is_part, top, clusters, by_id[top], is_part)
