"""Makes rows from columns that a schema describes, as in Avro, Protobuf and tables.

It supports one record in a message, with nothing in it that a step of the envelope acts on.
"""

from collections.abc import Collection

import numpy as np

from eddyline.arrays import Ints
from eddyline_worker.inputs.fields.columns import NUMBERS, Cells, Part
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.layout import ROOT, Path
from eddyline_worker.inputs.limits import MAX_DEPTH, MAX_UNKNOWN
from eddyline_worker.inputs.records import prefixes

UNREAD = np.inf  # sends its row to the reference, which finds the real fault if there is one


def supports(roles: Roles, leaves: Collection[Path]) -> bool:
    """Whether records can be read as columns, given the paths of all their values that are not objects."""
    keys = {path[0] for path in leaves}
    objects = {prefix for path in leaves for prefix in prefixes(path[:-1])}
    fields = (*roles.layout.fields, *roles.layout.watched)
    return (
        all(step == ROOT or (step.path and step.path[0] not in keys) for step in roles.layout.envelope)
        and all(field.kind != "count" for field in fields)  # a column cannot tell absent from null
        and objects.isdisjoint((*roles.features, *roles.handles))
        and max(map(len, leaves), default=0) <= MAX_DEPTH
        and sum(bool(role and not role.known) for role in map(roles.of, leaves)) <= MAX_UNKNOWN
    )


def is_read(roles: Roles, path: Path) -> bool:
    return path in roles.features or path in roles.handles or roles.of(path) is not None


def part_of(roles: Roles, sources: Ints, columns: dict[Path, Cells]) -> Part:
    """An array feature's cells must be a matrix."""
    features, start = np.full((roles.width, len(sources)), np.nan), 0
    for field in roles.layout.fields:
        if cells := columns.get(field.path):
            values = cells.values
            if isinstance(values, list):
                is_numeric = set(map(type, values)) <= NUMBERS
                values = np.array(
                    values if is_numeric else [v if type(v) in NUMBERS else UNREAD for v in values], float
                )
            fits = values.ndim == (2 if field.length else 1)
            features[start : start + field.width] = cells.spread(values).T if fits else UNREAD
        start += field.width
    others = {
        path: cells for path, cells in columns.items() if path in roles.handles or path not in roles.features
    }
    return Part(sources, np.ascontiguousarray(features.T), others)
