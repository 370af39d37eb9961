"""Reads messages that are one array of float32. It supports no field beside the array."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from operator import length_hint
from typing import Any

import numpy as np

from eddyline.arrays import Ints
from eddyline_worker.inputs.fields.columns import Part

VALUES_AT_ONCE = 16_384  # so that short-lived floats stay in the processor's cache


def read_float32(payloads: Sequence[Any], width: int) -> Part:
    sizes = np.fromiter(map(length_hint, payloads), np.int64, len(payloads))  # 0 for None
    sources = np.flatnonzero(sizes == 4 * width)
    if len(sources) < len(payloads):
        payloads = [payloads[source] for source in sources.tolist()]
    values, step = np.empty((len(payloads), width)), max(1, VALUES_AT_ONCE // width)
    with np.errstate(invalid="ignore"):  # a signalling NaN is as missing as any other
        for at in range(0, len(payloads), step):
            values[at : at + step] = np.frombuffer(b"".join(payloads[at : at + step]), "<f4").reshape(
                -1, width
            )
    return Part(sources, values)


def read_base64(payloads: Sequence[Any], width: int) -> Part:
    unpacked, sources = each_that_works(partial(base64.b64decode, validate=True), payloads)
    part = read_float32(unpacked, width)
    return Part(sources[part.sources], part.features)


def each_that_works(decode: Callable[[Any], Any], payloads: Sequence[Any]) -> tuple[list[Any], Ints]:
    """The results, and the places of the payloads that gave them."""
    results: list[Any] = []
    failed: list[int] = []
    remaining = map(decode, payloads)
    while len(results) + len(failed) < len(payloads):
        try:
            results.extend(remaining)  # it keeps those before a failure
        except MemoryError:
            raise
        except Exception:  # the reference says what is wrong
            failed.append(len(results) + len(failed))
    return results, np.delete(np.arange(len(payloads)), failed)
