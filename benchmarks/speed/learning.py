"""How fast CAE learns, beside other stream clusterers: python -m benchmarks.speed.learning DATA_FOLDER

All times are processor time on one core. ClusTree needs a JDK and `pip install --no-deps capymoa`.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numba
import numpy as np
from sklearn.cluster import Birch, MiniBatchKMeans
from threadpoolctl import threadpool_limits

from benchmarks.clustering import peers
from benchmarks.clustering.data import ordered
from benchmarks.speed.monitor import rate, seconds
from eddyline import CAE
from eddyline.cae import Clusterer
from eddyline.cae.default import search
from testkit.cluster_streams import blobs

BATCH = 10_000
# A slow peer is stopped after this long, and timed on the rows that it got through.
PATIENCE = 2.0


def from_new(make, X, batch=BATCH):
    """Rows a second for a new model's one pass, the best of three."""

    def one_pass():
        learn, start = make(), time.process_time()
        for done in range(0, len(X), batch):
            learn(X[done : done + batch])
            if (spent := time.process_time() - start) > PATIENCE:
                break
        return min(done + batch, len(X)) / spent

    return max(one_pass() for _ in range(3))


def row_by_row(model):
    return lambda X: [model.learn_one(dict(enumerate(row))) for row in X.tolist()]


def clustree(X):
    """Inside the JVM, and only inserting rows: unlike CAE it labels none and forms no clusters."""
    package = find_spec("capymoa")
    if package is None or not shutil.which("javac"):
        return None
    jar, source = (
        Path(package.origin).parent / "jar" / "moa.jar",
        Path(__file__).with_name("TimeClusTree.java"),
    )
    with tempfile.NamedTemporaryFile() as rows:
        X.tofile(rows.name)
        command = ["java", "-XX:+UseSerialGC", "-cp", jar, source, rows.name, str(X.shape[1])]
        return float(subprocess.run(command, check=True, capture_output=True).stdout)


def compare(name, X, k):
    X, d = peers.standardised(X), X.shape[1]
    ours = from_new(lambda: CAE().partial_fit, X)
    rates = {
        "MOA ClusTree": clustree(X),
        "Birch": from_new(lambda: Birch(threshold=peers.radius(d), n_clusters=None).partial_fit, X, 2000),
        "river DBSTREAM": from_new(lambda: row_by_row(peers.dbstream(d)), X, 200),
        "river DenStream": from_new(lambda: row_by_row(peers.denstream(d)), X, 200),
        "MiniBatchKMeans (told k)": from_new(lambda: MiniBatchKMeans(k, random_state=0).partial_fit, X, 1000),
    }
    if d == 2:
        rates['CAE(variant="paper")'] = from_new(lambda: CAE("paper").partial_fit, X)
    print(f"\n{name}, {len(X):,} rows\n  {'CAE':<26}{ours:>12,.0f} rows/s")
    for peer, theirs in rates.items():
        result = f"{theirs:>12,.0f} rows/s   CAE is {ours / theirs:.1f}x" if theirs else "not installed"
        print(f"  {peer:<26}{result}", flush=True)


@numba.njit
def search_only(z, positions, allowance, losses, repeats):
    total = 0
    for _ in range(repeats):
        total += search.find_winners(z, positions, allowance, len(losses), losses)[0]
    return total


@numba.njit
def arithmetic_only(values, repeats):
    """The search's four operations, eight times over for each load and store, so memory is no limit."""
    for _ in range(repeats):
        for k in range(len(values)):
            value, total = values[k], np.float32(0)
            for step in range(8):
                total += search.loss(value, np.float32(0.1 * step + 0.1))
            values[k] = total


def winner_search():
    values, n = np.ones(1024, np.float32), search.MAX_NODES
    limit = min(seconds(lambda: arithmetic_only(values, 100_000)) for _ in range(4)) / (1024 * 8 * 100_000)
    print(f"\nWinner search per node and feature; its arithmetic alone takes {limit * 1e12:.0f} ps")
    for d in 2, 16, 64, 384, 1536:
        positions, repeats = search.aligned_zeros(d * n).reshape(d, n), 2_000_000 // d
        arguments = (
            np.ones(d, np.float32),
            positions,
            np.ones(n, np.float32),
            np.empty(n, np.float32),
            repeats,
        )
        each = min(seconds(lambda a=arguments: search_only(*a)) for _ in range(4)) / (repeats * n * d)
        print(f"  {d:>5} features {each * 1e12:>6.0f} ps   {each / limit:.1f}x the limit")


def growth():
    print("\nFive blobs, after the first 50,000 rows, in batches of 1,000")
    for d, n in (2, 250_000), (16, 250_000), (16, 2_500_000), (160, 250_000), (1600, 60_000):
        X = blobs(n, d)[0]
        best = max(rate(Clusterer(d).learn, X) for _ in range(3))
        print(f"  {d:>5} features {n:>10,} rows {best:>12,.0f} rows/s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds synthetic2d.npz and penbased.npz")
    folder = parser.parse_args().folder
    with threadpool_limits(1):
        compare("The 2-D set", ordered(folder, "synthetic2d", 0)[0], 6)
        compare("PenBased, 16-D", ordered(folder, "penbased", 0)[0], 10)
        for d in 64, 384:
            compare(f"Five blobs, {d}-D", blobs(50_000, d)[0], 5)
        winner_search()
        growth()


if __name__ == "__main__":
    main()
