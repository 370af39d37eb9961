"""Print every clustering figure, as Markdown tables: python -m benchmarks.clustering DATA_FOLDER"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.clustering import awkward, endless, finite, shapes
from benchmarks.drift.__main__ import show

TABLES = {
    "shuffled": lambda options: finite.real(options.folder, by_class=False),
    "by-class": lambda options: finite.real(options.folder, by_class=True),
    "agreement": lambda options: finite.agreement(options.folder),
    "others": lambda options: finite.others(options.folder),
    "peers": lambda options: finite.peers(options.folder),
    "shapes": lambda options: shapes.table(options.folder / "shapes"),
    "families": lambda options: shapes.families(),
    "noise": lambda options: endless.noise(options.folder, options.picture),
    "cost": lambda options: endless.cost(),
    "ids": lambda options: endless.ids(options.folder),
    "dimensions": lambda options: awkward.dimensions(),
    "structure": lambda options: awkward.structure(),
    "columns": lambda options: awkward.columns(options.folder),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data sets: a NAME.npz each, with arrays X and y")
    parser.add_argument("--only", choices=TABLES, nargs="+", default=list(TABLES), help="tables to print")
    parser.add_argument("--picture", type=Path, help="where to draw both networks after 10 million rows")
    options = parser.parse_args()
    with threadpool_limits(1):
        for table in options.only:
            show(TABLES[table](options))
