"""CAE: a network of nodes and edges, learned in one pass, whose connected parts are the clusters."""

from eddyline.cae.assignments import Assignments
from eddyline.cae.clusterer import Clusterer, Summary
from eddyline.cae.ids import Change

__all__ = ["Assignments", "Change", "Clusterer", "Summary"]
