"""The migrations of `Clusterer.state()`."""

import math

import numpy as np

from eddyline.storage.container import Tree
from eddyline.storage.migrations.steps import Migrations, renamed


def _to_format_2(tree: Tree) -> Tree:
    tree = renamed(tree, identities="ids")
    ids = renamed(tree["ids"], waiting="pending")
    ids["pending"] = ids["pending"].tolist()
    ids["lineage"] = dict(zip(("seq", "kind", "cluster", "other"), ids["lineage"].T, strict=True))
    if tree["variant"] == "paper":
        nodes = renamed(tree["network"]["nodes"], held="reviewed_mass", active="last_active")
        network = {**tree["network"], "nodes": nodes}
    else:
        network = _default_network_to_format_2(tree["network"], tree["n_rows"])
    return {**tree, "seconds": 0.0, "ids": ids, "network": network}


def _default_network_to_format_2(network: Tree, n_rows: int) -> Tree:
    network = renamed(network, weight="inverse_bandwidth")
    network["totals"] = renamed(
        network["totals"], repeats="repeat_rate", scatter="distance_variance", finest="min_radius"
    )
    network["nodes"] = nodes = renamed(
        network["nodes"],
        born="created_at",
        held="reviewed_mass",
        sleep="rows_to_skip",
        traffic="edge_weights",
    )
    # Release 0.1.0 could compute a negative gain of any size. It ranked nodes for removal by the gain's
    # square, so the magnitude keeps such a node, where 0 would remove it next. Learning then corrects it.
    nodes["gain"] = np.minimum(np.abs(nodes["gain"]), 1.0)
    # Format 1 also stored the part of the sample that no row had filled yet.
    network["sample"] = network["sample"][:, :n_rows]
    nodes["neighbours"] = nodes["neighbours"].astype(np.int16)
    nodes["quiet_seconds"], nodes["reprieve"] = np.zeros((2, len(nodes["gain"])))
    # Format 1 had no log scales, and its budget followed from the count of rows.
    network["knees"] = np.zeros(len(network["centre"]))
    budget = min(math.ceil(3 * math.sqrt(n_rows)), 256) if len(nodes["gain"]) else 0
    network["totals"]["budget"] = np.array([max(budget, len(nodes["gain"]))], np.int64)
    return network


CLUSTERER = Migrations(steps={1: _to_format_2})
