"""Categories and changes of schema, through the engine, its journal and restores."""

import numpy as np
import pytest

from eddyline.table import Column, Others, encode_categories
from eddyline_worker.inputs.batch import Reject
from testkit.rig import Rig, batch_of, batches


def requests(count=6000, keys=None):
    """A new plan comes at row 4,000. Each row also has a note that no other has."""
    rng, texts = np.random.default_rng(0), {}
    batch = batch_of(rng.normal(size=(count, 3)), keys)
    plans = np.where(
        (np.arange(count) > 4000) & (rng.random(count) < 0.3), "gold", rng.choice(["free", "pro"], count)
    )
    columns = plans.tolist(), [f"secret {row}" for row in range(count)]
    values = np.column_stack([encode_categories(column, texts) for column in columns])
    batch.others = Others((Column("plan", "category"), Column("note", "category")), values, texts)
    return batch


@pytest.mark.parametrize("scope", ["topic", "key"])
def test_the_journal_brings_back_categories_and_holds_no_rare_value(scope):
    batch, rng = requests(keys=[b"a", b"b"] * 3000), np.random.default_rng(0)
    straight, restored = Rig(scope), Rig(scope)
    straight.process(batch)
    for part in batches(rng, batch, 120):
        restored.process(part)
        assert not any(b"secret" in value for value in restored.topic.values())
        if rng.random() < 0.3:
            restored.restore()
    assert restored.assignments == straight.assignments
    assert sorted(restored.events, key=lambda e: e["id"]) == sorted(straight.events, key=lambda e: e["id"])
    assert {(event["kind"], event["features"][0]["value"]) for event in straight.events} == {
        ("new_value", "gold")
    }
    for name, model in straight.models.by_name.items():
        assert restored.models.by_name[name].monitor.to_bytes() == model.monitor.to_bytes()


def with_text_for_a_number(rows, keys=None):
    batch, texts = (
        batch_of(np.random.default_rng(0).normal(size=(3000, 3)), keys, 1.7e9 + np.arange(3000) / 10),
        {},
    )
    batch.values[rows, 1] = np.nan
    codes = encode_categories(["high" if row in rows else None for row in range(3000)], texts)
    batch.others = Others((Column("features[1]", "category"),), codes[:, None], texts)
    batch.misfits = {row: Reject(row, "not_numbers", "features[1] is text") for row in rows}
    return batch


def test_a_stray_value_of_the_wrong_type_is_rejected():
    rig = Rig("topic")
    effects = rig.process(with_text_for_a_number(range(0, 3000, 10)))
    assert (len(effects.batch), len(effects.batch.rejects), rig.events) == (2700, 300, [])


@pytest.mark.parametrize("largest", [7, 5000])
@pytest.mark.parametrize("scope", ["topic", "key"])
def test_a_field_that_changes_type_for_good_is_one_event_and_its_rows_are_used(scope, largest):
    rows = range(2000, 3000, 1 if scope == "topic" else 6)
    rig, rejected = Rig(scope), []
    for part in batches(
        np.random.default_rng(0),
        with_text_for_a_number(rows, [b"%d" % (n % 6) for n in range(3000)]),
        largest,
    ):
        rejected += [reject.source for reject in rig.process(part).batch.rejects]
        if 2000 < part.sources[0] < 2100:
            rig.restore()
    assert rejected == [*rows[:10]]
    assert [event["summary"].split(",")[0] for event in rig.events] == [
        "features[1] changed from a number to text"
    ]
