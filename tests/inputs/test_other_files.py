"""Files other than text tables, archives, folders and standard input."""

import gzip
import json
import os
import pty
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files import open_table
from eddyline_worker.inputs.limits import MAX_MESSAGE_BYTES
from testkit.messages import noise, replay

ROWS = noise(700, 3)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "parquet": lambda path: FRAME.to_parquet(path, row_group_size=300),
    "npy": lambda path: np.save(path, ROWS),
}
SUM_OF_INPUT = """
import sys
from eddyline_worker.inputs.files import open_table
from eddyline_worker.config.input_settings import FileSettings, InputSettings
with open_table(sys.argv[1], InputSettings(), FileSettings()) as table:
    print(sum(batch.values.sum() for batch in table.batches()))
"""


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_plain_gzipped_and_piped(tmp_path, kind):
    path, packed = tmp_path / f"data.{kind}", tmp_path / "no-telling-name"
    WRITERS[kind](path)
    packed.write_bytes(gzip.compress(path.read_bytes()))
    assert replay(path)[1].tolist() == replay(packed)[1].tolist() == ROWS
    command = [sys.executable, "-c", SUM_OF_INPUT, "-"]
    piped = subprocess.run(command, input=packed.read_bytes(), capture_output=True, check=True)
    assert (float(piped.stdout), piped.stderr) == (pytest.approx(np.sum(ROWS)), b"")


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def workbook(path, **sheets):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)


def parts(path):
    (path / "site=north").mkdir(parents=True)
    (path / "_SUCCESS").touch()
    for part in range(14):
        FRAME[50 * part : 50 * part + 50].to_parquet(path / f"site=north/part-{part}.parquet")


def packed(codec):
    return lambda path: path.write_bytes(pa.compress(FRAME.to_csv().encode(), codec, asbytes=True))


SAVED = {
    "zip": lambda path: zipped(path, {"in/a.csv": FRAME.to_csv(), "__MACOSX/._a.csv": "\0"}),
    "zstd": packed("zstd"),
    "lz4": packed("lz4"),
    "bz2": lambda path: FRAME.to_csv(path, compression="bz2"),
    "xz": lambda path: FRAME.to_csv(path, compression="xz"),
    "xlsx": lambda path: workbook(path, notes=FRAME[:1], readings=FRAME),
    "feather": FRAME.to_feather,
    "folder": parts,
    "one line of JSON": lambda path: FRAME.to_json(path, orient="records"),
    "indented JSON": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "indented objects": lambda path: path.write_text(
        "\n".join(json.dumps(record, indent=1) for record in FRAME.to_dict("records"))
    ),
    "JSON by columns": FRAME.to_json,
    "JSON with names beside rows": lambda path: FRAME.to_json(path, orient="split"),
    "JSON of lists": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "JSON with comments": lambda path: path.write_text(
        "// rows\n" + FRAME.to_json(orient="records", indent=1)
    ),
    "JSON with a schema": lambda path: FRAME.to_json(path, orient="table"),
    "UTF-16 lines": lambda path: path.write_text(FRAME.to_json(orient="records", lines=True), "utf-16"),
    "printed frame": lambda path: path.write_text(FRAME.to_string()),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_same_rows_however_they_were_saved(tmp_path, form):
    SAVED[form](tmp_path / "data")
    names, values, _ = replay(tmp_path / "data")
    assert (names, values.tolist()) == (("a", "b", "c"), ROWS)


def test_a_sheet_by_name_and_a_column_from_a_folder(tmp_path):
    workbook(tmp_path / "book.xlsx", one=FRAME[:9], two=FRAME[9:20])
    assert replay(tmp_path / "book.xlsx", {"sheet": "two"})[1].tolist() == ROWS[9:20]
    parts(tmp_path / "parts")
    assert replay(tmp_path / "parts")[2]["vectors"][-1][5] == {"site": "north"}


def test_a_terminal_gets_a_progress_bar(tmp_path):
    WRITERS["csv"](tmp_path / "data.csv")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", SUM_OF_INPUT, tmp_path / "data.csv"]
    subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"700 rows" in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)


def test_json_lines_with_blank_and_bad_lines(tmp_path):
    lines = [json.dumps({"unit": n % 3, "x": row[0]}) for n, row in enumerate(ROWS)]
    path = tmp_path / "data.jsonl"
    path.write_text("\ufeff" + "\r\n".join([*lines[:2], "", "oops", *lines[2:]]))
    names, values, result = replay(path, key_field="unit")
    assert (names, len(values), result["rejects"]) == (("x",), 700, [(2, None, "not_json")])


def test_a_filter_may_first_match_deep_in_a_file(tmp_path):
    FRAME.assign(site=["north"] * 600 + ["south"] * 100).to_csv(tmp_path / "data.csv")
    with open_table(
        str(tmp_path / "data.csv"), InputSettings(filter=("site=south",)), FileSettings()
    ) as table:
        assert np.concatenate([batch.values for batch in table.batches()]).tolist() == ROWS[600:]


def test_parquet_types(tmp_path):
    at = datetime(2024, 1, 1, tzinfo=UTC)
    columns = {
        "id": pa.array(["p", "q", "p", "q", "r"]).dictionary_encode(),
        "at": pa.array([at] * 5, pa.timestamp("ns", "Europe/Paris")),
        "blob": [b"\xff"] * 5,
        "flag": [True] * 5,
        "map": pa.array([{"k": 0.5}] * 5, pa.map_(pa.string(), pa.float64())),
        "money": [Decimal("0.10")] * 5,
        "nest": [{"n": 2**53 + 1}, None, {"n": None}, {"n": 4}, {"n": 4}],
        "single": pa.array([0.1, 0.2, np.nan, 0.4, np.inf], pa.float32()),
        "vector": [[1.0, 2.0], [None, 3.0], None, [1.0], [1.0, 2.0]],
    }
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    names, values, result = replay(tmp_path / "data.parquet", key_field="id", time_field="at")
    assert names == ("map.k", "money", "nest.n", "single", "vector[0]", "vector[1]")
    assert values[0].tolist() == [0.5, 0.1, 2.0**53, float(np.float32(0.1)), 1, 2]
    assert result["vectors"][1][3:5] == ("q", repr(at.timestamp()))
    assert result["rejects"] == [(3, None, "wrong_length"), (4, None, "not_finite")]
    assert replay(tmp_path / "data.parquet", features=names[1:4])[2]["rejects"] == [(4, None, "not_finite")]


@pytest.mark.parametrize(
    "array",
    [np.asfortranarray(ROWS), np.array(ROWS, ">f8"), np.float16(ROWS), np.int8(ROWS), np.array(ROWS)[:, 0]],
    ids=["fortran", "big-endian", "half", "int8", "one axis"],
)
def test_npy_layouts(tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    assert replay(tmp_path / "data.npy")[1].tolist() == array.reshape(700, -1).tolist()


def test_npy_with_named_columns(tmp_path):
    np.save(tmp_path / "data.npy", FRAME.to_records(index=False))
    assert replay(tmp_path / "data.npy", features=("c", "a"))[1].tolist() == [[c, a] for a, _, c in ROWS]


@pytest.mark.parametrize("packing", ["float32", "base64"])
def test_npy_as_packed_messages(tmp_path, packing):
    np.save(tmp_path / "data.npy", ROWS)
    assert replay(tmp_path / "data.npy", format=packing)[1].tolist() == np.float32(ROWS).tolist()


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("absent.csv", lambda path: None, "No such file"),
        ("folder", lambda path: path.mkdir(), "no data files"),
        ("cube.npy", lambda path: np.save(path, np.ones((2, 2, 2))), "shape"),
        ("wide.npy", lambda path: np.save(path, np.ones((2, 9000))), "over the limit"),
        ("objects.npy", lambda path: np.save(path, np.array([{}, 1])), "Python objects"),
        ("words.npy", lambda path: np.save(path, ["a"]), "not numbers"),
        ("arrays.npz", lambda path: np.savez(path, ROWS, ROWS), "numpy.save"),
        ("cut.parquet", lambda path: path.write_bytes(FRAME.to_parquet()[:-50]), "cannot read"),
        ("empty.parquet", lambda path: FRAME[:0].to_parquet(path), "no data rows"),
        (
            "long.jsonl",
            lambda path: path.write_bytes(b"[1]\n[" + b"1," * MAX_MESSAGE_BYTES),
            "over the limit",
        ),
        ("cut.json", lambda path: path.write_text(FRAME.to_json(indent=1)[:-9]), "not JSON"),
        (
            "bomb.gz",
            lambda path: path.write_bytes(gzip.compress(b"[1]" + b"\n" * 2**20) * 80),
            "expands over",
        ),
        ("mixed.zip", lambda path: zipped(path, {"a.csv": "", "b.pdf": ""}), "several kinds: a.csv, b.pdf"),
        ("two.xlsx", lambda path: workbook(path, one=FRAME[:9], two=FRAME[:9]), "--sheet to one of one, two"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(UsageError, match=words):
        replay(tmp_path / name)


@pytest.mark.parametrize("kind", WRITERS)
def test_an_unknown_key_field(tmp_path, kind):
    WRITERS[kind](tmp_path / f"data.{kind}")
    with pytest.raises(UsageError, match="--key-field"):
        replay(tmp_path / f"data.{kind}", key_field="unit")
