"""When the network is reviewed. A review regroups its nodes into clusters and gives those their ids."""

FIRST_REVIEW = 32
REVIEW_INTERVAL = 4096
# Clusters are cheap to change early in a stream, and need more evidence after about this many rows.
SETTLING_ROWS = 20_000
# A quiet cluster keeps its id for at least this much record time: a week, and a day to spare.
QUIET_SECONDS = 8 * 86_400.0


def next_review(n_rows: int) -> int:
    """The row count of the review after one at `n_rows`. The gaps grow up to `REVIEW_INTERVAL`."""
    return n_rows + min(max(n_rows // 5, FIRST_REVIEW), REVIEW_INTERVAL)
