"""The size of one model's snapshot: python -m benchmarks.speed.snapshots"""

import numpy as np

from benchmarks.speed.messages import rows
from eddyline import Monitor

# By then the tests for wide rows hold as many rows as they ever will.
ROWS = 12_000


def main():
    print("| Features | Just before the first reference | Settled |\n|---|---|---|")
    for width in (16, 384, 8192):
        X, monitor, sizes = rows(ROWS, width), Monitor(), []
        for part in np.split(X, [monitor.settings.reference_size - 1]):
            monitor.update(part)
            sizes.append(f"{len(monitor.to_bytes()) / 1e6:.3g} MB")
        print(f"| {width:,} | {' | '.join(sizes)} |", flush=True)


if __name__ == "__main__":
    main()
