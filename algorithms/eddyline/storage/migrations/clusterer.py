"""The migrations of `Clusterer.state()`."""

import numpy as np

from eddyline.storage.container import Tree
from eddyline.storage.migrations.steps import Migrations


def _to_format_2(tree: Tree) -> Tree:
    if tree["variant"] != "default":
        return tree
    # Release 0.1.0 could compute a negative gain, and later learning carried it on.
    nodes = tree["network"]["nodes"]
    nodes = {**nodes, "gain": np.clip(nodes["gain"], 0, 1)}
    return {**tree, "network": {**tree["network"], "nodes": nodes}}


CLUSTERER = Migrations(steps={1: _to_format_2})
