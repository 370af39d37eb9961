"""Prints the processor time that decoding takes: python -m benchmarks.speed.decoding"""

import base64
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.inputs.files import open_table
from testkit.messages import decoder_for, messages, noise


def report(name, work, count, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    print(f"| {name} | {min(seconds) / count * 1e6:.2g} µs |")


def time_messages(name, contents, **settings):
    batch = messages(contents)
    decoder = decoder_for(batch, **settings)
    report(name, lambda: decoder.decode(batch), len(batch), repeats=15)


def read(path):
    with open_table(str(path), InputSettings(), FileSettings()) as table:
        return sum(batch.messages for batch in table.batches())


def main():
    rows, wide = noise(2000, 16), np.float32(noise(2000, 384))
    named = [{f"sensor_{i}": value for i, value in enumerate(row)} for row in noise(2000, 30)]
    time_messages("An array of 16", rows)
    time_messages("The same with an id", [{"id": f"r{i}", "features": row} for i, row in enumerate(rows)])
    time_messages("30 named numbers", named)
    time_messages("384 float32", [row.tobytes() for row in wide], format="float32")
    time_messages("384 float32 in base64", [base64.b64encode(row.tobytes()) for row in wide], format="base64")
    time_messages("An array of 16 with a bare `NaN`", [[np.nan, *row[1:]] for row in rows])
    time_messages("Ten arrays of 16 in a message", [rows[i : i + 10] for i in range(0, 2000, 10)])

    values = np.random.default_rng(0).normal(size=(16, 1_000_000)).round(5)
    table = pa.table({f"f{i}": column for i, column in enumerate(values)})
    with tempfile.TemporaryDirectory() as folder:
        for kind, write in (("csv", pyarrow.csv.write_csv), ("parquet", pyarrow.parquet.write_table)):
            path = Path(folder) / f"rows.{kind}"
            write(table, path)
            report(f"A row of 16 in {kind}", lambda path=path: read(path), len(table), repeats=3)


if __name__ == "__main__":
    main()
