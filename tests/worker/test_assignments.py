"""The assignments' own JSON writer, against the standard library's reader."""

import json

import numpy as np
import pytest

from eddyline_worker.assignments import Labels, encode_assignments
from eddyline_worker.models import Model
from eddyline_worker.vectors import Vectors

IDS = [None, "", "null", 'a "quoted"\nline\\', "é☃\U0001f600\x00", "x" * 256, 0, -(2**63)]
NUMBERS = [0, 9, 10, 99, 100, 10**18 - 1, 10**18, 2**63 - 1]


@pytest.mark.parametrize("seed", range(5))
def test_every_line_reads_back_as_what_went_in(seed):
    rng, count = np.random.default_rng(seed), 300
    models = [Model(name, epoch, None) for name, epoch in (("t", 0), ('t/key/"\n☃', 2**62))]
    seqs, partitions, offsets = rng.choice(NUMBERS, (3, count))
    ids, rows = ([pool[i] for i in rng.integers(len(pool), size=count)] for pool in (IDS, [None, *NUMBERS]))
    distances = rng.choice([0, 1, 4e-7, 0.9999996, *rng.random(20)], count)
    clusters = rng.choice([-1, *NUMBERS], count)
    labels = Labels(rng.integers(2, size=count), seqs, clusters, distances, rng.random(count) < 0.5)
    vectors = Vectors(None, None, np.arange(count), partitions, offsets, None, ids, rows)

    *lines, rest = encode_assignments("g\t", models, vectors, labels).split(b"\n")

    assert (len(lines), rest) == (count, b"")
    for i, line in enumerate(lines):
        model = models[labels.owners[i]]
        expected = {
            **{"schema": 1, "group": "g\t", "model": model.name, "epoch": model.epoch, "seq": int(seqs[i])},
            **{"partition": int(partitions[i]), "offset": int(offsets[i]), "id": ids[i]},
            "cluster": None if clusters[i] < 0 else int(clusters[i]),
            "distance": round(distances[i], 6),
            "novel": labels.novel[i],
        }
        assert json.loads(line) == expected | ({} if rows[i] is None else {"row": rows[i]})
