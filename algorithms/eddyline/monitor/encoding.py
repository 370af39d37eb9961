"""Gives rows that have only categories a place in space, so that CAE can cluster them.

Each value of each field has a fixed random direction, and a row is the sum of its values' directions. Rows
that share more values then lie closer. Unlike one-hot coding, the width does not grow with the values.
"""

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel
from eddyline.monitor.hashing import mixed, noise

ENCODED_WIDTH = 24
# Only the fields of the first rows are encoded, since a later one would move every cluster.
FIRST_ROWS = 200
# Noise, beside a value's length of 1 in each column. Without it every distinct row would be a cluster.
# With this much, rows that differ in one field of several just overlap. A lone field gets half as much.
JITTER = 1.9


@kernel
def encode(others: Floats, categories: Ints, first_seq: int) -> Floats:
    """`categories` are the columns to encode."""
    X = np.empty((len(others), ENCODED_WIDTH))
    jitter = JITTER if len(categories) > 1 else JITTER / 2
    for row in range(len(others)):
        for j in range(ENCODED_WIDTH):
            X[row, j] = jitter * noise(first_seq + row, j)
        for column in categories:
            code = others[row, column]
            signs = mixed(mixed(np.uint64(column)) + np.uint64(code)) if code == code else np.uint64(0)
            for j in range(ENCODED_WIDTH if code == code else 0):
                X[row, j] += 1.0 if (signs >> np.uint64(j)) & np.uint64(1) else -1.0
    return X
