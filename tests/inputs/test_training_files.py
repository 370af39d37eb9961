"""How the columns of a --reference-file meet the fields of a stream."""

import numpy as np
import pandas as pd
import pytest

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.inputs.files.training import TrainingFile
from testkit.messages import layout_of, noise, watched

ROWS = noise(60, 2)
FRAME = pd.DataFrame(ROWS, columns=["z", "a"])


@pytest.fixture
def training(tmp_path):
    def training(text, contents, options=None, **settings):
        (tmp_path / "train").write_text(text)
        layout = layout_of(contents, **settings)
        return TrainingFile(
            str(tmp_path / "train"), layout, InputSettings(**settings), FileSettings(**options or {})
        )

    return training


def test_an_array_takes_the_columns_from_left_to_right(training):
    table, _ = training(FRAME.assign(score=0.5).to_csv(), ROWS).read()
    assert table.features.tolist() == ROWS
    with pytest.raises(UsageError, match="the stream has 2 features, but this file has 3"):
        training(FRAME.assign(b=FRAME.a).to_csv(), ROWS).read()


def test_names_match_without_their_envelope_and_with_the_same_options(training):
    stream = [{"op": "c", "after": {"z": z, "a": a, "code": 7, "at": 5}} for z, a in ROWS]
    text = FRAME.assign(code=7, at=range(60), label=1).to_csv(sep=":", index=False)
    settings = {"categories": ("after.code",), "filter": ("op=c",), "time_field": "after.at"}
    table, times = training(text, stream, {"separator": ":"}, **settings).read()
    assert (table.features[:, ::-1].tolist(), times.tolist()) == (ROWS, list(range(60)))
    batch = Batch.of(table.features)
    batch.others = table.others
    assert watched(batch)[0] == {"after.code": "7"}


def test_codes_are_the_same_values_as_in_the_stream(training):
    stream = [{"a": a, "zip": "02139", "kind": 7} for _, a in ROWS]
    table, _ = training(FRAME.assign(zip="02139", kind=7.0).to_csv(), stream, categories=("kind",)).read()
    assert sorted(table.others.texts.values()) == ["02139", "7"]


def test_a_stream_of_packed_floats_takes_a_table(training):
    stream = [np.float32(row).tobytes() for row in ROWS]
    assert training(FRAME.to_csv(), stream, format="float32").read()[0].features.tolist() == ROWS


def test_numbers_that_the_file_lacks_are_only_watched(training):
    file = training(FRAME.to_csv(), [{"z": z, "a": a, "score": a} for z, a in ROWS])
    assert file.fitted_layout().describe() == "2 features: a, z; also watched: score"
    with pytest.raises(UsageError, match="lacks score"):  # for a layout that is frozen already
        file.read()
    with pytest.raises(UsageError, match="none of the stream's q"):
        training(FRAME.to_csv(), [{"q": z} for z, _ in ROWS]).fitted_layout()


def test_a_few_bad_rows_are_skipped_and_many_are_refused(training):
    assert training(FRAME.to_csv() + "9,x,1\n", ROWS).read()[0].features.tolist() == ROWS
    with pytest.raises(UsageError, match="9 bad rows, such as: z is text"):
        training(FRAME.to_csv() + "9,x,1\n" * 9, ROWS).read()
