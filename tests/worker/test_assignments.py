"""The assignments' own JSON writer, against the standard library's reader."""

import json

import numpy as np
import pytest

from eddyline.monitor import Result
from eddyline_worker.engine.effects import Effects, ModelUpdate
from eddyline_worker.engine.models import Model
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.outputs.assignments import encode_assignments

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
    novel, order = rng.random(count) < 0.5, rng.permutation(count)
    batch = Batch.of(np.zeros((count, 1)))
    batch.partitions, batch.offsets, batch.ids, batch.rows = partitions, offsets, ids, rows
    updates = [
        ModelUpdate(
            models[i % 2], seqs[i], None, None, [0], Result(clusters[[i]], distances[[i]], novel[[i]], []), {}
        )
        for i in order
    ]

    *lines, rest = encode_assignments("g\t", Effects(batch, updates, order)).split(b"\n")

    assert (len(lines), rest) == (count, b"")
    for i, line in enumerate(lines):
        model = models[i % 2]
        expected = {
            **{"schema": 1, "group": "g\t", "model": model.name, "epoch": model.epoch, "seq": int(seqs[i])},
            **{"partition": int(partitions[i]), "offset": int(offsets[i]), "id": ids[i]},
            "cluster": None if clusters[i] < 0 else int(clusters[i]),
            "distance": round(distances[i], 6),
            "novel": novel[i],
        }
        assert json.loads(line) == expected | ({} if rows[i] is None else {"row": rows[i]})
