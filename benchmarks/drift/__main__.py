"""Print every drift figure, as Markdown tables: python -m benchmarks.drift DATA_FOLDER"""

import argparse
from collections.abc import Iterable
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.drift import climate, incidents, paper, real
from testkit import planted, quiet

PARTS = ("incidents", "chunks", "quiet", "planted", "sensitivity", "real")


def show(rows: Iterable[list[object]]) -> None:
    for index, row in enumerate(rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
        if index == 0:
            print("|" + "---|" * len(row))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, as NAME.npz with arrays X and y")
    parser.add_argument("--incidents", type=Path, help="holds the labelled streams; see incidents.py")
    parser.add_argument("--only", choices=PARTS, nargs="*", default=PARTS, help="the parts to run")
    parser.add_argument("--effort", type=float, default=1.0, help="the share of the full run to make")
    parser.add_argument("--picture", type=Path, help="where to draw the paper's Fig. 8")
    options = parser.parse_args()
    folder, effort = options.folder, options.effort
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    parts = {
        "incidents": [incidents.table(options.incidents)] if options.incidents else [],
        "chunks": paper.tables(folder, effort),
        "quiet": [quiet.table(folder, effort), quiet.timed_table(folder)],
        "planted": [planted.table(effort)],
        "sensitivity": [planted.sensitivity(effort)],
        "real": real.tables(folder),
    }
    with threadpool_limits(1):
        for part in options.only:
            for table in parts[part]:
                show(table)
    if options.picture:
        climate.draw(folder, options.picture)


if __name__ == "__main__":
    main()
