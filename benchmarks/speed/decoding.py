"""Prints the processor time that decoding takes: python -m benchmarks.speed.decoding"""

import base64
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.speed.messages import avro_parser, avro_records, protobuf_parser, protobuf_records, records
from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.inputs.files import open_table
from testkit.apicurio import running_registry
from testkit.messages import decoder_for, messages, noise


def microseconds(work, count, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return f"{float(f'{min(seconds) / count * 1e6:.2g}'):g} µs"


def time_messages(name, contents, parse=orjson.loads, **settings):
    """Beside `parse`, which only turns the same bytes into Python's objects."""
    batch = messages(contents)
    decoder = decoder_for(batch, **settings)
    ours = microseconds(lambda: decoder.decode(batch), len(batch), repeats=15)
    theirs = (
        microseconds(lambda: [parse(it.value()) for it in batch], len(batch), repeats=15) if parse else ""
    )
    print(f"| {name} | {ours} | {theirs} |")


def time_registry(count):
    with running_registry() as url:
        registry = RegistrySettings(registry_url=url)
        time_messages(
            "The same in Avro, all nullable", avro_records(count, url), avro_parser(), registry=registry
        )
        time_messages(
            "The same in Protobuf", protobuf_records(count, url), protobuf_parser(), registry=registry
        )


def read(path):
    with open_table(str(path), InputSettings(), FileSettings()) as table:
        return sum(batch.messages for batch in table.batches())


def main():
    rows, wide = noise(2000, 16), np.float32(noise(2000, 384))
    named = records(2000)
    time_messages("An array of 16", rows)
    time_messages("The same with an id", [{"id": f"r{i}", "features": row} for i, row in enumerate(rows)])
    time_messages("20 named numbers and a category", named)
    time_registry(len(named))
    time_messages(
        "Ten such records in a JSON message", [{"instances": named[i : i + 10]} for i in range(0, 2000, 10)]
    )
    time_messages("20 named numbers in quotes", [{k: str(v) for k, v in record.items()} for record in named])
    with_units = [{k: v if k == "site" else f"{v} kg" for k, v in record.items()} for record in named]
    time_messages("20 named numbers with units", with_units)
    time_messages("384 float32", [row.tobytes() for row in wide], None, format="float32")
    time_messages(
        "384 float32 in base64", [base64.b64encode(row.tobytes()) for row in wide], None, format="base64"
    )
    time_messages("An array of 16 with a bare `NaN`", [[np.nan, *row[1:]] for row in rows], json.loads)
    time_messages("Ten arrays of 16 in a message", [rows[i : i + 10] for i in range(0, 2000, 10)])

    values = np.random.default_rng(0).normal(size=(16, 1_000_000)).round(5)
    table = pa.table({f"f{i}": column for i, column in enumerate(values)})
    with tempfile.TemporaryDirectory() as folder:
        for kind, write in (("csv", pyarrow.csv.write_csv), ("parquet", pyarrow.parquet.write_table)):
            path = Path(folder) / f"rows.{kind}"
            write(table, path)
            print(
                f"| A row of 16 in {kind} | {microseconds(lambda path=path: read(path), len(table), 3)} | |"
            )


if __name__ == "__main__":
    main()
