"""Categories, segments, and fields that come and go."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from eddyline import CAE, ICD3, Monitor
from testkit.requests import request_log
from testkit.telemetry import DAY, MONDAY, started, story

ROWS, ONSET, REPAIR = 14_000, 8130, 11_000
LOG, CLUSTERS = request_log(ROWS)
FAULTY = (LOG.index >= ONSET) & (LOG.index < REPAIR)
CHANCE = np.random.default_rng(1).random(ROWS)


def events_of(frame, times=None, **settings):
    return Monitor(watch=["score"], **settings).update(frame, times).events


def spoilt(column, values, where=True):
    return LOG.assign(**{column: LOG[column].mask(FAULTY & where, values)})


FAULTS = {
    "renamed value": (
        spoilt("region", "N", LOG.region == "north"),
        "new_value",
        "region",
        "N.*north vanished",
    ),
    "new value": (
        spoilt("region", "moon", CHANCE < 0.05),
        "new_value",
        "region",
        "new value, moon, in 1[4-6] of the last [2-5].. rows",
    ),
    "mix": (spoilt("region", "east", CHANCE < 0.3), "mix", "region", r"east rose from 2\d% to 4\d%"),
    "vanished value": (spoilt("region", "north", LOG.region == "west"), "mix", "region", "west vanished"),
    "flag": (spoilt("new_device", True, CHANCE < 0.3), "mix", "new_device", "true rose from"),
    "stuck flag": (spoilt("new_device", True), "stuck", "new_device", "stuck at true"),
    "null category": (spoilt("region", None, CHANCE < 0.4), "missing", "region", "region is missing"),
    "junk values": (spoilt("region", LOG.index.astype(str) + "x", CHANCE < 0.2), "mix", "region", "rare or"),
    "mix in a cluster": (
        spoilt("new_device", True, (CLUSTERS == 2) & (CHANCE < 0.7)),
        "mix",
        "new_device",
        "^cluster",
    ),
    "score": (spoilt("score", LOG.score + 0.06), "shifted", "score", "score rose"),
    "score's spread": (
        spoilt("score", 0.2 + (LOG.score - 0.2) / 2),
        "spread",
        "score",
        "deviation of score fell",
    ),
    "score in a cluster": (
        spoilt("score", LOG.score + 0.15, CLUSTERS == 2),
        "shifted",
        "score",
        "plan = pro",
    ),
    "shift in a segment": (
        spoilt("score", LOG.score + 0.3, LOG.region == "west"),
        "shifted",
        "score",
        "where region = west",
    ),
    "unit in a segment": (
        spoilt("amount", LOG.amount * 100, LOG.region == "west"),
        "out_of_range",
        "amount",
        "100 times larger where region = west",
    ),
    "nulls in a segment": (
        spoilt("latency", np.nan, LOG.region == "west"),
        "missing",
        "latency",
        "where region = west",
    ),
    "new field": (LOG.assign(gate=np.where(FAULTY, CHANCE, np.nan)), "schema", "gate", "gate is a new field"),
    "renamed field": (
        spoilt("items", np.nan).assign(count=LOG["items"].where(FAULTY)),
        "schema",
        "items",
        "items gave way to count",
    ),
    "renamed category": (
        spoilt("region", None).assign(zone=LOG.region.where(FAULTY)),
        "schema",
        "region",
        "region gave way to zone",
    ),
}


@pytest.mark.parametrize("seconds", [None, 0.01])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_one_episode_that_names_it(fault, seconds):
    frame, kind, field, words = FAULTS[fault]
    first = frame[:100].dropna(axis=1, how="all")
    monitor, times = Monitor(watch=["score"]), seconds and MONDAY + seconds * np.arange(ROWS)
    monitor.update(first, seconds and times[:100])
    events = monitor.update(frame[100:], seconds and times[100:]).events
    assert story(events) == [("started", kind, field), ("reverted", kind, field)]
    assert pd.Series([events[0].summary]).str.contains(words)[0], events[0].summary
    assert ONSET < events[0].window["last_seq"] < REPAIR < events[1].window["last_seq"]
    json.dumps(events[0].to_dict(), allow_nan=False)


@pytest.mark.parametrize("seconds", [None, 0.01, 60])
def test_a_healthy_log_is_quiet(seconds):
    frame, _ = request_log(60_000, seed=2)
    assert events_of(frame, seconds and MONDAY + seconds * np.arange(60_000)) == []


def test_a_mix_that_follows_the_day_is_learned():
    times = MONDAY + 4.0 * np.arange(5 * DAY // 4)
    frame, _ = request_log(len(times))
    frame["new_device"] = np.random.default_rng(1).random(len(times)) < 0.3 + 0.2 * np.sin(
        2 * np.pi * times / DAY
    )
    frame.loc[len(times) - 2000 :, "new_device"] = np.arange(2000) % 10 > 0
    assert [e.window["last_seq"] > len(times) - 2000 for e in started(events_of(frame, times))] == [True]


def test_an_event_names_its_segment_or_describes_its_cluster():
    assert events_of(FAULTS["unit in a segment"][0])[0].segment == "region = west"
    event = events_of(spoilt("amount", LOG.amount + 4, CLUSTERS == 2))[0]
    assert event.cluster is not None and event.segment == "plan = pro"
    assert events_of(spoilt("amount", LOG.amount + 200))[0].segment is None


def test_clusters_are_described_by_what_sets_them_apart():
    monitor = Monitor(watch=["score"])
    small = np.bincount(monitor.update(LOG).clusters[CLUSTERS == 2][-100:]).argmax()
    descriptions = monitor.describe_clusters()
    assert descriptions[small].words == "plan = pro" and descriptions[small].fields[0] == "plan"
    assert descriptions[small].centre["items"] == pytest.approx(16, abs=0.3)
    assert all("region" not in one.words and one.words for one in descriptions.values())


@pytest.mark.parametrize("first", ["renamed field", "new field", "new value", "stuck flag"])
def test_the_other_fields_go_on_being_watched(first):
    frame = pd.concat([FAULTS[first][0][:REPAIR], FAULTS[first][0][ONSET:REPAIR]], ignore_index=True)
    frame["score"] = request_log(len(frame), seed=5)[0].score  # or the rows would be repeats
    small = (frame.plan == "pro") & (frame.index >= REPAIR + 500)
    frame.loc[small, "latency"] += 16
    monitor = Monitor(watch=["score"])
    monitor.update(frame[:100].dropna(axis=1, how="all"))
    assert [event.features[0]["name"] for event in started(monitor.update(frame[100:]).events)][1:] == [
        "latency"
    ]


def test_a_new_field_is_then_watched_unless_it_is_a_counter():
    monitor = Monitor(watch=["score"])
    monitor.update(LOG[:3000])
    later = LOG[3000:].assign(
        gate=CHANCE[3000:] + 0.4 * (LOG.index[3000:] >= REPAIR), total=7001 * LOG.index[3000:]
    )
    assert [kind for _, kind, _ in story(started(monitor.update(later).events))] == ["schema", "shifted"]
    assert monitor.coverage().left_out == [("total", "counter")]


def test_a_field_that_changes_type_is_one_event():
    monitor = Monitor(watch=["score"])
    monitor.update(LOG[:ONSET])
    events = monitor.update(LOG[ONSET:].assign(items=np.where(CHANCE[ONSET:] < 0.5, "few", "many"))).events
    assert [event.summary.split(",")[0] for event in events] == ["items changed from a number to text"]


@pytest.mark.parametrize("present", [0.4, 0.05])
@pytest.mark.parametrize("watch", [["score"], []])
def test_a_field_that_is_mostly_null_is_watched(present, watch):
    frame = spoilt("score", LOG.score + 0.2).assign(score=lambda f: f.score.where(present > CHANCE))
    assert story(started(Monitor(watch=watch).update(frame).events)) == [("started", "shifted", "score")]


def test_a_rare_field_that_becomes_common_is_an_event():
    frame = LOG.assign(retries=np.where(np.where(FAULTY, 0.5, 0.05) > CHANCE, 1.0, np.nan))
    (event,) = started(Monitor(watch=["score", "retries"]).update(frame).events)
    assert event.summary.startswith("retries is present in")


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_feature_that_disappears_leaves_the_clusters_whole(width):
    rng = np.random.default_rng(width)
    truth = rng.integers(3, size=70_000)
    X = 12.0 * truth[:, None] + rng.normal(size=(70_000, width))
    X[10_000:, 0] = np.nan
    monitor = Monitor()
    result = monitor.update(X)
    assert (
        monitor.clusterer.n_clusters == 3
        and adjusted_rand_score(truth[-5000:], result.clusters[-5000:]) > 0.98
    )
    assert story(started(result.events)) == [("started", "missing", "x0")]


def test_a_watched_number_does_not_shape_the_clusters_and_training_may_lack_it():
    frame = LOG.assign(score=100.0 * (CHANCE < 0.5) + LOG.score)
    with_score, without = (
        Monitor(watch=["score"]).update(f).clusters for f in (frame, frame.drop(columns="score"))
    )
    np.testing.assert_array_equal(with_score, without)
    monitor = Monitor().train(request_log(6000, seed=3)[0].drop(columns=["score", "region"]))
    assert story(monitor.update(FAULTS["score"][0]).events)[:1] == [("started", "shifted", "score")]


def test_categories_alone_give_clusters_and_events():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, ROWS, p=[0.5, 0.4, 0.1])
    noisy = [np.where(rng.random(ROWS) < 0.9, truth, rng.integers(5, size=ROWS)) for _ in range(5)]
    frame = pd.DataFrame({f"c{k}": np.array(list("abcde"))[codes] for k, codes in enumerate(noisy)})
    frame.loc[FAULTY & (CHANCE < 0.1), "c2"] = "z"
    monitor = Monitor()
    result = monitor.update(frame)
    assert adjusted_rand_score(truth[4000:ONSET], result.clusters[4000:ONSET]) > 0.8
    assert story(result.events) == [("started", "new_value", "c2"), ("reverted", "new_value", "c2")]
    assert monitor.feature_names == [] and all(d.words for d in monitor.describe_clusters().values())


def test_integer_codes_can_be_categories():
    codes = LOG.assign(region=LOG.region.map({"north": 1, "south": 20, "east": 300, "west": 4000}))
    codes.loc[FAULTY & (CHANCE < 0.1), "region"] = 7
    event = events_of(codes, categories=["region"])[0]
    assert (event.kind, event.features[0]["value"]) == ("new_value", "7")


def test_rare_and_private_values_are_never_kept_and_memory_is_bounded():
    frame, _ = request_log(60_000)
    rng = np.random.default_rng(0)
    frame["contact"] = np.where(frame.index % 3 | (frame.index < 30_000), "none", "flood@example.com")
    frame["note"] = [f"secret-{n}" for n in rng.integers(20_000, size=len(frame))]
    frame["last_name"] = [f"secret-{n}" for n in rng.integers(5, size=len(frame))]
    frame["path"] = [f"/page/{n}" for n in (frame.index // 2000 * 10 + rng.integers(10, size=len(frame)))]
    monitor, sizes, said = Monitor(watch=["score"]), [], ""
    for start in range(0, len(frame), 15_000):
        said += json.dumps(
            [event.to_dict() for event in monitor.update(frame[start : start + 15_000]).events]
        )
        sizes.append(len(state := monitor.to_bytes()))
        assert b"secret" not in state and b"example.com" not in state
    assert "contact" in said and said.count('"new_value", "status": "started"') <= 3
    assert "secret" not in said and "example.com" not in said
    assert sizes[-1] < 1.1 * sizes[0] and len(monitor.shown_values("path")) <= 64
    assert ("last_name", "personal") in monitor.coverage().left_out


@pytest.mark.parametrize("seed", range(3))
def test_batching_and_restores_change_nothing(seed):
    frame = FAULTS["renamed value"][0].assign(
        gate=np.where(LOG.index > 5010, CHANCE, np.nan), id=LOG.index.astype(str)
    )
    frame.loc[9500:, "score"] += 0.3 * (frame.plan == "pro")
    times, rng = MONDAY + 0.5 * np.arange(ROWS), np.random.default_rng(seed)
    runs = []
    for cuts in ([], np.sort(rng.integers(1, ROWS, 40)).tolist()):
        monitor, events = Monitor(feature_names=["amount", "items", "latency"]), []
        for start, stop in zip([0, *cuts], [*cuts, ROWS], strict=True):
            events += monitor.update(frame[start:stop], times[start:stop]).events
            monitor = Monitor.from_bytes(monitor.to_bytes())
        runs.append((events, monitor.to_bytes()))
    assert runs[0] == runs[1] and len(runs[0][0]) >= 3


def test_a_frame_is_read_by_name_and_type():
    plain = Monitor(watch=["score"]).update(LOG)
    odd = LOG.astype({"amount": "Float64", "region": "category", "plan": "string", "new_device": "boolean"})
    odd = odd.assign(id=LOG.index, seen_at=pd.Timestamp("2026-01-01"))
    monitor = Monitor(watch=["score"])
    parts = [
        monitor.update(part) for part in (odd[:5000], odd[5000:9000].iloc[:, ::-1], pa.table(odd[9000:]))
    ]
    np.testing.assert_array_equal(np.concatenate([part.clusters for part in parts]), plain.clusters)
    assert monitor.feature_names == ["amount", "items", "latency"] and not any(part.events for part in parts)
    odd.loc[:, ["amount", "region", "new_device"]] = pd.NA
    assert {feature["name"] for feature in monitor.update(odd[:600]).events[0].features} == {
        "amount",
        "region",
        "new_device",
    }


def test_the_estimators_read_a_frame_by_name():
    reordered = LOG.iloc[:, ::-1].astype({"amount": "Float64"})
    np.testing.assert_array_equal(CAE().fit(LOG).predict(reordered), CAE().fit(LOG).labels_)
    assert not ICD3().fit(LOG[:2000]).detect(reordered[2000:2500]).drifted


def test_a_counter_is_watched_as_a_rate():
    times = MONDAY + np.cumsum(np.random.default_rng(0).uniform(5, 15, ROWS))
    rates = np.where(FAULTY, 300, 100) + 10 * CHANCE
    sent = np.cumsum(rates * np.diff(times, prepend=MONDAY))
    sent[5000:] -= sent[5000]  # a restart
    (event,) = started(
        Monitor(watch=["score", "sent"], counters={"sent": "second"})
        .update(LOG.assign(sent=sent), times)
        .events
    )
    assert event.features[0]["name"] == "sent" and event.features[0]["after"] == pytest.approx(305, abs=30)


def test_a_field_can_be_left_out_later():
    monitor = Monitor(watch=["score"])
    monitor.update(LOG[:5000])
    assert monitor.leave_out(["region", "score"]) and not monitor.leave_out(["region"])
    monitor = Monitor.from_bytes(monitor.to_bytes())
    assert monitor.update(LOG[5000:].drop(columns=["region", "score"])).events == []
    assert b"north" not in monitor.to_bytes()


def test_rhythms_of_a_fast_stream_are_followed_in_every_group():
    times = MONDAY + np.arange(2 * DAY) / 1.0
    frame, _ = request_log(len(times))
    wave, chance = np.sin(2 * np.pi * times / DAY), np.random.default_rng(1).random(len(times))
    frame["region"] = frame.region.mask(chance < 0.25 + 0.2 * wave, "east")
    frame["score"] += 0.06 * wave
    assert events_of(frame, times) == []
