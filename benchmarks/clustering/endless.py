"""Streams of millions of rows: accuracy, cost and the promises about ids."""

import time

import numpy as np

from benchmarks.clustering.data import load, noisy, ordered
from eddyline import storage
from eddyline.cae import Clusterer
from testkit.cluster_streams import ari, blobs, learned, usual_id

STEP = 100_000
MILLIONS = 20


def noise(folder, picture=None):
    yield ["2-D stream", "ARI at 100,000", "Lowest", "At 20 million", "Clusters", "Probes that keep their id"]
    probes, networks = noisy(folder, 20_000, seed=10**6), {}
    for variant, seed in ("default", 0), ("default", 1), ("default", 2), ("paper", 0):
        clusterer, checks, ids = Clusterer(2, variant), [], []
        for turn in range(1, 10 * MILLIONS + 1):
            clusterer.learn(noisy(folder, STEP, 1000 * seed + turn)[0])
            checks.append((ari(clusterer, *probes), clusterer.n_clusters))
            ids.append(clusterer.predict(probes[0]))
            if turn == 100:
                networks.setdefault(variant, clusterer.reviewed())
        (scores, counts), kept = np.transpose(checks), (np.diff(ids, axis=0) == 0).mean(axis=1)
        accuracy = [f"{score:.3f}" for score in (scores[0], scores.min(), scores[-1])]
        yield [
            f"{variant}, seed {seed}",
            *accuracy,
            f"{counts.min():.0f}-{counts.max():.0f}",
            f"≥ {kept.min():.1%}",
        ]
    if picture:
        draw(networks, probes[0], picture)


def draw(networks, X, path):
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    figure, panels = pyplot.subplots(1, 2, figsize=(11, 5.6), layout="constrained")
    for panel, (variant, clusterer) in zip(panels, networks.items(), strict=True):
        nodes, colours = clusterer.nodes(), np.unique(clusterer.node_clusters(), return_inverse=True)[1]
        panel.scatter(*X.T, s=1, color="0.8", linewidths=0)
        panel.add_collection(LineCollection(nodes[clusterer.edges()], colors="0.3", linewidths=0.3))
        panel.scatter(*nodes.T, s=22, c=colours % 10, cmap="tab10", vmin=0, vmax=9, zorder=3)
        title = f'variant="{variant}"    nodes: {len(nodes)}    clusters: {clusterer.n_clusters}'
        panel.set(title=title, xticks=[], yticks=[], aspect="equal")
    figure.savefig(path, dpi=90, bbox_inches="tight")


def cost():
    yield [
        "Five blobs, at 2 and 20 million rows",
        "Nodes",
        "Snapshot (kB)",
        "Change in time per row",
        "New 1% cluster",
    ]
    for d in 2, 8, 16:
        clusterer, marks, seconds = Clusterer(d), [], []
        # The sixth blob is held back until the end.
        for X, y in (
            blobs(STEP, d, shares=(0.198,) * 5 + (0.01,), rows_seed=turn) for turn in range(10 * MILLIONS)
        ):
            rows, start = X[y < 5], time.process_time()
            clusterer.learn(rows)
            seconds.append((time.process_time() - start) / len(rows))
            if len(seconds) in (20, 10 * MILLIONS):
                marks.append(
                    (clusterer.n_nodes, len(storage.pack(clusterer.state())) / 1000, min(seconds[-10:]))
                )
        clusterer.learn(X[:20_000])
        nodes, sizes, times = np.transpose(marks)
        levels = ["{:.0f}, {:.0f}".format(*pair) for pair in (nodes, sizes)]
        yield [
            f"{d} features",
            *levels,
            f"{times[1] / times[0] - 1:+.0%}",
            f"{own_id(clusterer, X, y == 5):.0%}",
        ]


def own_id(clusterer, X, members):
    """The share of the members that have their usual id, or 0 if most rows with that id are others."""
    named = clusterer.predict(X) == usual_id(clusterer, X[members])
    return named[members].mean() if members[named].mean() > 0.5 else 0.0


def ids(folder):
    yield ["Ids", "Result"]
    runs = [class_by_class(folder, seed) for seed in range(10)]
    yield ["2-D set, class by class: ARI", f"{np.mean([score for score, _ in runs]):.3f}"]
    yield [
        "The same: earlier classes that keep their id",
        f"{sum(kept for _, kept in runs)} of {5 * len(runs)}",
    ]
    returns = [after_silence(folder, label) for label in range(6)]
    yield ["Each 2-D class, silent for a million noisy rows: rows with the old id", f"≥ {min(returns):.1%}"]
    yield ["A 0.2% blob, silent for a week of 60 million rows: rows with the old id", f"{after_a_week():.1%}"]
    for name in "penbased", "texture", "shuttle", "skin", "letter":
        kept = steadiness(load(folder, name)[0])
        yield [
            f"{name} resampled: probes that keep their id, mean and lowest",
            f"{kept.mean():.1%}, {kept.min():.1%}",
        ]


def class_by_class(folder, seed):
    X, y = ordered(folder, "synthetic2d", seed, by_class=True)
    clusterer, first_ids = Clusterer(2), []
    for label, rows in enumerate(np.split(X, 6)):
        clusterer.learn(rows)
        first_ids.append(usual_id(clusterer, X[y == label]))
    return ari(clusterer, X, y), sum(usual_id(clusterer, X[y == k]) == first_ids[k] for k in range(5))


def after_silence(folder, label):
    (X, y), (later, labels) = noisy(folder, 200_000, label), noisy(folder, 1_200_000, label + 6)
    clusterer = learned(X)
    before = clusterer.predict(X[y == label])
    clusterer.learn(later[labels != label][:1_000_000])
    return (clusterer.learn(X).clusters[y == label] == before).mean()


def after_a_week():
    shares, clusterer = (0.499, 0.499, 0.002), Clusterer(2)
    (X, y), seconds = blobs(STEP, 2, shares), np.full(STEP, 7 * 86_400 / 600 / STEP)
    clusterer.learn(X, seconds)
    before = usual_id(clusterer, X[y == 2])
    for turn in range(600):
        rows, labels = blobs(STEP, 2, shares, rows_seed=turn)
        clusterer.learn(rows[labels < 2], seconds[labels < 2])
    return (clusterer.learn(X, seconds).clusters[y == 2] == before).mean()


def steadiness(X):
    """From each 100,000 rows to the next, between 1 and 3 million."""
    rng = np.random.default_rng(0)
    clusterer, probes, seen = Clusterer(X.shape[1]), rng.choice(X, 5000), []
    for _ in range(30):
        clusterer.learn(rng.choice(X, STEP))
        seen.append(clusterer.predict(probes))
    return (np.diff(seen[9:], axis=0) == 0).mean(axis=1)
