"""Brings the worker's own stored parts up from earlier formats. Each step is a pure function of a tree."""

import numpy as np

from eddyline.storage import MONITOR, Migrations, Tree
from eddyline.storage.migrations.monitor import unset_clock
from eddyline_worker.state.layout_migration import layout_from_1


def _manifest_from_1(tree: Tree) -> Tree:
    # Format 1 did not record how many messages its layout was chosen from.
    return tree | {"provisional": True, "layout": layout_from_1(tree["layout"], tree["inputs"]), "token": ""}


def _head_from_1(tree: Tree) -> Tree:
    return tree | {
        "offsets": [[int(partition), offset] for partition, offset in tree["offsets"].items()],
        "clock": tree["clock"] | {"last_key": None},
        "activity": {"clock": unset_clock(), "age": 0.0, "rows": 0},
        "misfits": {"levels": []},
        "rows_assigned": 0,
        "parallel": None,
    }


def _entry_from_1(tree: Tree) -> Tree:
    others = {"columns": [], "others": np.zeros((len(tree["times"]), 0)), "texts": []}
    return tree | others | {"ids": None, "adopt_after": 86_400.0, "weight": 1.0}


def _model_from_1(tree: Tree) -> Tree:
    amounts = "last_age last_row longest_seconds longest_rows silent_seconds silent_rows turns reported"
    return tree | {"pace": dict.fromkeys(amounts.split(), 0.0)}


JOURNAL_ENTRY = Migrations({1: _entry_from_1})
MANIFEST = Migrations({1: _manifest_from_1})
HEAD = Migrations({1: _head_from_1})
MODEL = Migrations({1: _model_from_1}, parts={"monitor": MONITOR})
UNCHANGED = Migrations()
