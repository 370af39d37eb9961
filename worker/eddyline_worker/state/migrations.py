"""Brings the worker's own stored parts up from earlier formats. Each step is a pure function of a tree."""

from eddyline.storage import MONITOR, Migrations, Tree
from eddyline_worker.state.layout_migration import layout_from_1


def _manifest_from_1(tree: Tree) -> Tree:
    # Format 1 did not record how many messages its layout was chosen from.
    return tree | {"provisional": True, "layout": layout_from_1(tree["layout"], tree["inputs"])}


def _head_from_1(tree: Tree) -> Tree:
    return tree | {
        "offsets": [[int(partition), offset] for partition, offset in tree["offsets"].items()],
        "clock": tree["clock"] | {"last_key": None},
        "rows_assigned": 0,
    }


def _entry_from_1(tree: Tree) -> Tree:
    return tree | {"adopt_after": 86_400.0}


JOURNAL_ENTRY = Migrations({1: _entry_from_1})
MANIFEST = Migrations({1: _manifest_from_1})
HEAD = Migrations({1: _head_from_1})
MODEL = Migrations(parts={"monitor": MONITOR})
UNCHANGED = Migrations()
