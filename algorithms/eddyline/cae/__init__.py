"""CAE: a network of nodes and edges, learned in one pass, whose connected parts are the clusters."""

from eddyline.cae.clusterer import Assignments, Clusterer, Summary
from eddyline.cae.identity import Change

__all__ = ["Assignments", "Change", "Clusterer", "Summary"]
