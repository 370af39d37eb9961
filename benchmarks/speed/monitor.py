"""What drift detection adds to the cost of clustering. All times are this process's processor time."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from eddyline import Monitor, streams
from eddyline.arrays import Floats
from eddyline.cae import Clusterer

WARM_UP = 50_000
SHARES = [40, 30, 15, 10, 5]


def rows(count: int, width: int = 16, schedule: streams.Schedule | None = None) -> Floats:
    source = streams.blobs(SHARES, width).shifting(-1, by=2)
    return streams.stream(source, count, schedule)[0]


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def rate(feed: Callable[[Floats], object], X: Floats, batch: int = 1000, warm_up: int = WARM_UP) -> float:
    """Rows a second after the warm-up."""
    feed(X[:warm_up])
    batches = [X[start : start + batch] for start in range(warm_up, len(X), batch)]
    return (len(X) - warm_up) / seconds(lambda: [feed(part) for part in batches])


def compare(name: str, X: Floats, warm_up: int = WARM_UP, **settings: int) -> float:
    """The median of nine runs of each, taken in turn. Returns the monitor's."""
    runs = [
        [rate(feed, X, warm_up=warm_up) for feed in (Clusterer(X.shape[1]).learn, Monitor(**settings).update)]
        for _ in range(9)
    ]
    alone, both = np.median(runs, axis=0)
    print(f"{name:<44} CAE {alone:>10,.0f} rows/s   Monitor {both:>10,.0f} rows/s   {both / alone:.0%}")
    return float(both)


def relearning(X: Floats, reference_size: int) -> float:
    """Seconds to learn a reference, which is all that its last row costs."""
    monitors = [Monitor(reference_size=reference_size) for _ in range(5)]
    for monitor in monitors:
        monitor.update(X[: reference_size - 1])
    return min(
        seconds(partial(monitor.update, X[reference_size - 1 : reference_size])) for monitor in monitors
    )


def at_one_a_minute(monitor: Monitor, X: Floats) -> None:
    monitor.update(X, 60.0 * (monitor.rows_seen + np.arange(len(X))))


def river_rate(X: Floats) -> float:
    from river import cluster

    model = cluster.DBSTREAM(clustering_threshold=6.0)  # about the radius of one of the clusters

    def feed(part: Floats) -> None:
        for row in part.tolist():
            named = dict(enumerate(row))
            model.learn_one(named)
            model.predict_one(named)

    return rate(feed, X[:6000], warm_up=2000)


def main() -> None:
    with threadpool_limits(1):
        X = rows(450_000)
        Monitor().update(rows(30_000, schedule=streams.sudden(10_000)))  # compiles the kernels
        steady = compare("16 features, batches of 1,000", X)
        restless = rows(len(X), schedule=streams.recurring(10_000, 10_000))
        print(f"  {compare('the same, drifting every 20 chunks', restless) / steady:.0%} of the steady speed")
        compare("the same, ten times the reference", X, reference_size=20_000)
        slow = rate(partial(at_one_a_minute, Monitor()), X[:150_000])
        print(f"  {slow:,.0f} rows/s when they come a minute apart, and each is a tick")
        compare("2 features", rows(len(X), 2))
        compare("384 features", rows(60_000, 384), warm_up=20_000)
        for size in (2000, 20_000):
            cost = relearning(X, size)
            print(
                f"Learning a reference of {size:,} x 16: {cost * 1000:.0f} ms,"
                f" as long as {cost * steady:,.0f} rows take"
            )
        single, peer = rate(Monitor().update, X[:150_000], batch=1), river_rate(X)
        print(
            f"One row a call: {single:,.0f} rows/s, {single / peer:.1f} times river's DBSTREAM ({peer:,.0f})"
        )


if __name__ == "__main__":
    main()
