"""Exports from InfluxDB and Grafana list one series after another. This puts their rows in order of time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from eddyline_worker.inputs.files.blocks import Block, ColumnBlock
from eddyline_worker.inputs.inference.names import SURE_KEY
from eddyline_worker.inputs.values import as_seconds

MOST_BYTES = 256 << 20  # a larger table is read in its own order
_BLOCK_ROWS = 2**14


def in_order_of_time(blocks: Iterator[Block]) -> Iterator[Block]:
    if (first := next(blocks, None)) is None:
        return blocks
    held = [first]
    names = first.batch.schema.names if isinstance(first, ColumnBlock) else []
    words = {name.lower().lstrip("_"): name for name in names}
    series, time = next(filter(SURE_KEY.fullmatch, names), None), words.get("time") or words.get("timestamp")
    if not (isinstance(first, ColumnBlock) and series and time and "value" in words):
        return chain(held, blocks)
    size = 0
    for block in blocks:
        held.append(block)
        size += block.batch.nbytes if isinstance(block, ColumnBlock) else 1000
        if size > MOST_BYTES or (isinstance(block, ColumnBlock) and block.batch.schema != first.batch.schema):
            return chain(held, blocks)
    rows = pa.concat_batches([block.batch for block in held if isinstance(block, ColumnBlock)])
    times = np.fromiter(map(as_seconds, rows[time].to_pylist()), np.float64)
    labels = rows[series].to_numpy(zero_copy_only=False)
    if np.isnan(times).any() or not ((np.diff(times) < 0) & (labels[1:] != labels[:-1])).any():
        return iter(held)
    whole = replace(first, batch=rows.take(np.argsort(times, kind="stable")))
    ordered = (whole[start : start + _BLOCK_ROWS] for start in range(0, len(whole), _BLOCK_ROWS))
    return chain(ordered, (block for block in held if not isinstance(block, ColumnBlock)))
