"""What learning returns for each row."""

from typing import NamedTuple

from eddyline.arrays import Floats, Ints, Mask


class Assignments(NamedTuple):
    """One entry for each row, as it was when the row arrived."""

    clusters: Ints  # its cluster's id, or -1 before the first clusters exist
    distances: Floats  # its correntropy-induced metric (CIM) to the nearest node, from 0 to 1
    novel: Mask  # whether it failed the vigilance test


# The same arrays in a plain tuple, which is quicker to pass to a kernel.
AssignmentArrays = tuple[Ints, Floats, Mask]
