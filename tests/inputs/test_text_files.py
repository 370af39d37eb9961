"""Text tables as people save them. `replay` also checks that feeding the file gives the same result."""

import gzip
import random
import re

import numpy as np
import pytest

from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.files import text
from testkit.messages import noise, replay

ROWS = [[round(1000 * abs(a) + 1000, 2), b, c] for a, b, c in noise(40, 3)]
BODY = [f"{a},{b},{c},site {n % 3}" for n, (a, b, c) in enumerate(ROWS)]
CLEAN = "\n".join(["a,b,c,site", *BODY]) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, source=CLEAN):
    return "".join(change(line) + "\n" for line in source.splitlines())


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": "# " + CLEAN.replace("site ", "s").replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.strip(),
    "blank rows": "\n\n" + CLEAN.replace("site 1\n", "site 1\n\n,,,\n  \n"),
    "title": "Pump readings, March\n\nExported 2024\n" + CLEAN,
    "padded title": "Pump readings,,,\nRows,40,,\n,,,\n" + CLEAN,
    "comments": "# one, two\n" + CLEAN + "# the end\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator below the header": "a,b,c,site\n" + ",\n".join(BODY) + ",\n",
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted newlines": CLEAN.replace("site 1", '"one;\n1,""2"""'),
    "tags": CLEAN.replace("site ", "x|y;"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', EUROPEAN),
    "thousands": "a,b,c\n" + "".join(f'"{a:,}",{b},{c}\n' for a, b, c in ROWS),
    "european thousands": "a;b;c\n"
    + "".join(f"{a:,};{b};{c}\n" for a, b, c in ROWS).translate({44: 46, 46: 44}),
    "minus sign": CLEAN.replace(",-", ",\u2212"),
    "units row": CLEAN.replace("\n", "\nkPa,m/s,,\n", 1),
    "dashes for units": CLEAN.replace("\n", "\n-,-,-,\n", 1),
    "code fence": f"```csv\n{CLEAN}```\n",
    "full-width digits": CLEAN.replace("7", "\uff17"),
    "units in cells": "a,b,c\n" + "".join(f"${a},{b} °C,{c}%\n" for a, b, c in ROWS),
    "accountants' negatives": re.sub(
        r"-([\d.]+),s", r"\1-,s", re.sub(r"-([\d.]+)(,[-\d])", r"(\1)\2", CLEAN)
    ),
    "lined up": each_line(lambda line: "".join(f"{cell:>12}" for cell in line.split(","))),
    "spaces and a tab": each_line(lambda line: line.replace(",", "   ", 2).replace(",", "\t")),
    "units and decimal commas": re.sub(r"(?m)^([\d,]+);", r"\1 kPa;", EUROPEAN),
    "header twice": CLEAN.replace("site 1\n", "site 1\na,b,c,site\n", 1),
    "annotated": "#group,false,false,true\n#datatype,double,double,string\n" + CLEAN,
    **{
        name: CLEAN.replace("site 1", "Köln").encode(name)
        for name in ("cp1252", "utf-16", "utf-16-le", "utf-32")
    },
    "row names": "a,b,c,site\n" + "".join(f'"{n}",{line}\n' for n, line in enumerate(BODY)),
    "pandas index": ",a,b,c,site\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY)),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_table_however_it_was_saved(save, form):
    names, values, result = replay(save(SAME_AS_CLEAN[form]))
    assert (names, values.tolist()) == (("a", "b", "c"), ROWS)
    assert (result["messages"], result["rejects"]) == (40, [])


@pytest.mark.parametrize("top", ["", "A title\n", "A title,,,\n", "0,1,2,3\n"])
def test_no_names(save, top):
    assert replay(save(top + "\n".join(BODY)))[1].tolist() == ROWS


def test_no_header_and_decimal_commas(save):
    assert replay(save(EUROPEAN.partition("\n")[2]))[1].tolist() == ROWS


def test_one_column(save):
    assert replay(save("x\n1.5\n7\n2.25\n"))[1].tolist() == [[1.5], [7], [2.25]]
    assert replay(save("x\n1,5\n7,1\n2,25\n"), {"separator": ";"})[1].tolist() == [[1.5], [7.1], [2.25]]


def test_gzip(save):
    assert replay(save(gzip.compress(CLEAN.encode()), "table.csv.gz"))[1].tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        ("400,410\n1,5\n9,2\n3,3\n", {"header": "yes"}, [1, 5]),
        ("0,1\n1,5\n9,2\n3,3.5\n", {"header": "no"}, [0, 1]),
        ("0,1\n1,5\n9,2\n3,3\n", {}, [0, 1]),
        ("7,7\na,b\n1,5\n9,2\n3,3\n", {"skip_lines": 1}, [1, 5]),
        ("a:b\n1:5\n9:2\n3:3\n", {"separator": ":"}, [1, 5]),
        (CLEAN.replace("site", "東京").encode("shift_jis"), {"encoding": "shift_jis"}, ROWS[0]),
    ],
    ids=range(6),
)
def test_options_settle_what_is_ambiguous(save, content, options, first):
    assert replay(save(content), options)[1][0].tolist() == first


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a;b\n1,234;5\n2,100;7\n", "set --decimal"),
        ("a;b\n1,5;5.5\n2,1;7.25\n", "both as"),
        ("x\n1,5\n7\n2,25\n", "set --separator"),
        ("", "no data rows"),
        ("a,b\n", "no data rows"),
        ("a,a\n1.5,2\n", "more than one column is named a"),
        ("id,email\nx,y\nz,w\n", "no measurements"),
        (CLEAN.replace("site 2", '"site 2', 1), "quote is never closed"),
        (CLEAN.replace("site 2", '"site 2', 2), "quote is never closed"),
        (CLEAN + '"' + "\n".join(BODY[:3]), "quote is never closed"),
        (CLEAN.encode() + b"1,2,3,\x81\x8d\xff\n", "--encoding"),
        (gzip.compress(CLEAN.encode())[:-20], "cannot read"),
        (b"PK\x03\x04...", "not a zip file"),
        ("1.5," * 20_000 + "1\n", "over the limit"),
        ("1.5," * 2**20, "over the limit"),
    ],
    ids=range(15),
)
def test_a_file_that_cannot_be_read_says_why(save, content, words):
    with pytest.raises(UsageError, match=words) as error:
        replay(save(content))
    assert "table.csv" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("mark", "first"), [("comma", 1.234), ("point", 1234)])
def test_the_decimal_mark_can_be_given(save, mark, first):
    assert replay(save("a;b\n1,234;5\n9,000;7\n2,100;1\n"), decimal=mark)[1][0].tolist() == [first, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters(save, encoding):
    assert replay(save(CLEAN.replace("a,b", "a °C,bé µ").encode(encoding)))[0] == ("a °C", "bé µ", "c")


def test_codes_flags_and_missing_codes(save):
    path = save("zip,ok,x,y\n" + "02139,TRUE,1.5,-200\n10001,False,-200.0,2.5\n" * 4)
    _, values, result = replay(path, categories=("zip",), missing_values=("-200",))
    np.testing.assert_equal(values[:2], [[1.5, np.nan], [np.nan, 2.5]])
    assert [row[5] for row in result["vectors"][:2]] == [
        {"ok": "true", "zip": "02139"},
        {"ok": "false", "zip": "10001"},
    ]


def test_bad_rows_keep_their_offsets(save):
    extra = ["1,2", "1,oops,3,x", "1,inf,3,x", ",NA,?,x", "1,2,3,4,5", "1,N/A,3,x"]
    _, values, result = replay(save(CLEAN + "\n".join(extra)))
    assert result["rejects"] == [
        (40, None, "wrong_shape"),
        (42, None, "not_finite"),
        (43, None, "missing"),
        (44, None, "wrong_shape"),
    ]
    assert result["misfits"] == [(41, None, "not_numbers")]
    np.testing.assert_equal(values[-1], [1, np.nan, 3])
    assert result["vectors"][-1][0] == 45


def test_words_in_a_second_row_are_not_units(save):
    assert replay(save("a,b\n1.5,2\nx,y\n3.5,1\n2.5,7\n"))[2]["misfits"] == [(1, None, "not_numbers")]


def test_series_that_follow_each_other_are_put_in_order_of_time(save):
    head = "#group,false,false,true\n,_time,_value,_field\n"
    tables = [
        head + "".join(f",2024-01-01T00:00:{n:02}Z,{row[place]},{name}\n" for n, row in enumerate(ROWS))
        for place, name in enumerate("ab")
    ]
    result = replay(save("\n".join(tables)))[2]
    assert (result["messages"], result["rejects"], result["misfits"]) == (80, [], [])
    assert [row[5] for row in result["vectors"][2:4]] == [
        {"a": ROWS[1][0], "_field": "a"},
        {"b": ROWS[1][1], "_field": "b"},
    ]


def test_a_last_row_of_totals_is_not_data(save):
    _, values, result = replay(save("day,a\nMon,1.5\nTotal,7\nWed,2\nTotal,10.5\n"))
    assert (values.tolist(), result["rejects"]) == ([[1.5], [7], [2]], [(3, None, "wrong_shape")])


def test_ids_keys_times_and_filters(save):
    lines = [
        f"{n:03},{n % 2 + 5},2024-01-0{n + 1},{zone},{n * n % 7}.5" for n, zone in enumerate(["NA", "EU"] * 4)
    ]
    path = save("\n".join(["ID,unit,day,zone,x", *lines]))
    names, _, result = replay(path, key_field="unit", time_field="day", filter=("zone=NA",))
    assert names == ("x",)
    assert result["vectors"][1] == (
        2,
        None,
        ["4.5"],
        "002",
        "1704240000.0",
        {"unit": "5", "zone": "NA"},
        b"5",
    )


def test_arrays_in_cells(save):
    path = save("name,embedding\n" + "".join(f'x,"{row}"\n' for row in ROWS))
    assert replay(path)[1].tolist() == ROWS


@pytest.mark.parametrize("seed", range(3))
def test_damage_anywhere_in_a_file_of_many_blocks(save, monkeypatch, seed):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    rng = random.Random(seed)
    odd = [
        "",
        "NA",
        "nan",
        "inf",
        "-0",
        "1e400",
        " 2 ",
        "+3",
        "0x1",
        "true",
        "1,2",
        "9007199254740993",
        "1_0",
    ]
    rows = [
        [rng.choice(odd) if rng.random() < 0.05 else repr(x) for x in row] for row in noise(2000, 3, seed)
    ]
    _, _, result = replay(
        save("id,a,b,c\n" + "".join(f"{n},{','.join(row)}\n" for n, row in enumerate(rows)))
    )
    assert result["messages"] == len(result["vectors"]) + len(result["rejects"]) == 2000
    assert all(offset == record_id for offset, _, _, record_id, *_ in result["vectors"])
