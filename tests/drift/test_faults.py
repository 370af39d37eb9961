"""Gross faults in one field: each is one event, which names the field and says what happened."""

import re

import numpy as np
import pytest

from eddyline import Monitor, streams
from testkit.quiet import heavy_tails
from testkit.telemetry import SENSORS, sensors, started, story

ONSET, LENGTH = 6000, 1000
CHANCE, INDEX = np.random.default_rng(1).random(LENGTH), np.arange(LENGTH)
FAULTS = {
    "times 100": (
        lambda v: v * 100,
        "out_of_range",
        r"flow rose from (99|10)\S* to \d+, about 100 times larger",
    ),
    "sentinel": (lambda v: v * 0 - 9999, "out_of_range", r"flow is -9999 in "),
    "rare sentinel": (
        lambda v: np.where(CHANCE < 0.05, -9999, v),
        "out_of_range",
        r"flow is -9999 in \d+ of the",
    ),
    "burst": (lambda v: v + 2000 * (INDEX < 10), "out_of_range", r"flow rose from (99|10)\S* to 2\d\d\d"),
    "stuck": (lambda v: v * 0 + v[0].round(2), "stuck", r"flow is stuck at [\d.]+, for \d+ rows"),
    "nulls": (
        lambda v: np.where(CHANCE < 0.4, np.nan, v),
        "missing",
        r"flow is missing from [345]\d% of rows, up from 0%",
    ),
    "step": (lambda v: v + 20, "shifted", r"the whole stream: flow rose from (99|10)\S* to 1[12]\d"),
}


def run(X, times=None, **settings):
    return Monitor(feature_names=SENSORS, **settings).update(X, times).events


@pytest.mark.parametrize("seconds", [None, 0.01, 1, 60])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_and_its_repair_are_one_episode(fault, seconds):
    spoil, kind, words = FAULTS[fault]
    X, times = sensors(12_000, seconds or 1)
    X[ONSET : ONSET + LENGTH, 2] = spoil(X[ONSET : ONSET + LENGTH, 2])
    events = run(X, seconds and times)
    assert story(events) == [("started", kind, "flow"), ("reverted", kind, "flow")]
    assert re.search(words, events[0].summary) and events[0].severity == "critical"
    assert ONSET <= events[0].window["last_seq"] < ONSET + (100 if seconds == 60 else 500)
    assert events[1].window["last_seq"] >= ONSET + (10 if fault == "burst" else LENGTH)


@pytest.mark.parametrize("seconds", [None, 60])
@pytest.mark.parametrize("first", ["sentinel", "stuck", "nulls", "step"])
@pytest.mark.parametrize("second", ["sentinel", "stuck", "step"])
def test_a_second_fault_has_its_own_name_and_its_own_end(first, second, seconds):
    X, times = sensors(16_000, seconds or 1)
    X[ONSET:, 0] = np.resize(FAULTS[first][0](X[ONSET : ONSET + LENGTH, 0]), 16_000 - ONSET)
    X[10_000 : 10_000 + LENGTH, 2] = FAULTS[second][0](X[10_000 : 10_000 + LENGTH, 2])
    kinds = FAULTS[first][1], FAULTS[second][1]
    assert story(run(X, seconds and times, adopt_after=np.inf)) == [
        ("started", kinds[0], "temp"),
        ("started", kinds[1], "flow"),
        ("reverted", kinds[1], "flow"),
    ]


def test_one_wild_row_is_no_event_and_blinds_nothing():
    X, times = sensors(9000)
    X[4000, 2] = -9999
    X[ONSET:, 2][::20] = -9999
    (event,) = run(X, times)
    assert event.kind == "out_of_range" and event.window["first_seq"] == ONSET


def test_a_negative_code_in_a_wide_positive_field_is_out_of_range():
    X = np.random.default_rng(0).uniform(1000, 30_000, (5000, 1))
    X[4000::20] = -9999
    assert story(Monitor().update(X).events) == [("started", "out_of_range", "x0")]


def test_a_field_that_arrives_late_is_guarded():
    X, times = sensors(9000)
    X[:3000, 1], X[ONSET:, 1] = np.nan, 3.0
    assert story(run(X, times)) == [("started", "stuck", "vib")]


def test_an_incident_too_small_for_any_one_field_is_found_in_several():
    rng, times = np.random.default_rng(0), 60.0 * np.arange(8000)
    load = 50 + 20 * np.sin(2 * np.pi * times / 86_400)
    X = load[:, None] + rng.normal(size=(8000, 12))
    X[7000] -= 7
    alone = X.copy()
    alone[7000, 1:] += 7
    (event,) = started(Monitor().update(X, times).events)
    assert event.window["first_seq"] <= 7000 <= event.window["last_seq"] <= 7001 and len(event.features) > 2
    assert Monitor().update(alone, times).events == []


def test_a_slow_stream_with_wild_rows_stops_paging_on_them_but_not_on_longer_incidents():
    X = heavy_tails(100_000, seed=3)  # whole rows are scaled by Student's t
    X[99_000:99_005] += 100
    events = started(Monitor().update(X, 60.0 * np.arange(len(X))).events)
    *early, last = (event.window["last_seq"] for event in events)
    assert max(early) < 20_000 and 99_000 <= last < 99_003


def test_a_field_that_stops_following_the_others_is_found_within_its_usual_range():
    X, times = sensors(8000, correlation=0.5)
    X[:, 3] = X[:, 0] / 2 + np.random.default_rng(1).normal(size=8000) / 100
    X[7000:, 3] = np.roll(X[:, 3], 3000)[7000:]
    (event,) = run(X, times)
    assert {event.features[0]["name"]} < {"temp", "amps"} and "the other fields suggest" in event.summary
    assert event.window["last_seq"] < 7030


def test_a_rise_during_the_baseline_does_not_hide_a_later_step():
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(60_000, 4))
        X[:, 0] += 2 * np.minimum(np.arange(60_000) / 16_000, 1) + 2 * (np.arange(60_000) >= 55_000)
        late = [event for event in started(Monitor().update(X).events) if event.window["last_seq"] >= 55_000]
        assert story(late) == [("started", "shifted", "x0")]


def test_a_slow_column_does_not_blunt_the_tests_of_the_others():
    X, _ = streams.stream(
        streams.blobs([10, 5, 1], 4).shifting(2, by=3, along=1), 22_000, streams.sudden(20_000)
    )
    weather = np.random.default_rng(0).normal(size=len(X)).cumsum()
    events = Monitor().update(np.column_stack([X, weather]), 60.0 * np.arange(len(X))).events
    assert story(started(events)) == [("started", "shifted", "x1")] and events[0].reference["share"] < 0.1


@pytest.mark.parametrize("seconds", [None, 1])
def test_a_change_in_every_row_is_not_blamed_on_a_cluster_nor_the_reverse(seconds):
    X, truth = streams.stream(streams.blobs([10, 5, 1], 4), 14_000)
    times, late = seconds and np.arange(14_000.0), np.arange(14_000) >= 12_000
    for by in (1, 12):
        result = Monitor().update(X + np.outer(late, [0, 0, by, 0]), times)
        (event,) = result.events
        assert event.cluster is None and event.current["share"] == 1
        assigned = result.clusters[event.window["first_seq"] : event.window["last_seq"] + 1]
        assert len(event.clusters) > 1 and np.isin(assigned, event.clusters).mean() > 0.9
        assert event.features[0]["after"] - event.features[0]["before"] == pytest.approx(by, abs=0.6)
    result = Monitor().update(X + np.outer(late & (truth == 1), [0, 0, 2, 0]), times)
    assert [event.cluster for event in result.events] == [
        np.bincount(result.clusters[late & (truth == 1)]).argmax()
    ]


def test_severity_follows_the_size_of_the_change_and_not_its_p_value():
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    faint, gross = X + np.outer(np.arange(30_000) >= 20_000, [0.6, 0]), X.copy()
    gross[20_000:20_010, 0] = 201
    faint_event, gross_event = (Monitor().update(rows).events[0] for rows in (faint, gross))
    assert faint_event.p_value < gross_event.p_value
    assert (faint_event.severity, gross_event.severity) == ("warning", "critical")


@pytest.mark.parametrize("seed", range(6))
def test_an_event_agrees_with_itself_and_with_the_assignments(seed):
    """The clusters touch and are skewed, so concepts and clusters differ."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(6, 26_000, p=rng.dirichlet(np.full(6, 3.0)))
    X = np.round(rng.normal(size=(6, 5))[kinds] * 2 + rng.gamma(2, 0.5, (26_000, 5)))
    kept = (np.arange(26_000) < 20_000) | (kinds != 0) | (rng.random(26_000) < 0.1 * (seed % 2))
    monitor = Monitor()
    result = monitor.update(X[kept])
    assert started(result.events)
    for event in started(result.events):
        assert all(feature["before"] != feature["after"] for feature in event.features)
        if event.cluster is not None:
            ids = np.array([monitor.clusterer.current_id(c) for c in range(result.clusters.max() + 1)])
            own = ids[result.clusters] == ids[event.cluster]
            first, last = event.window["first_seq"], event.window["last_seq"]
            assert event.reference["share"] == pytest.approx(own[first - 3000 : first].mean(), abs=0.06)
            assert event.current["share"] == pytest.approx(own[first : last + 1].mean(), abs=0.06)
            assert event.kind != "vanished" or own[last - 100 : last + 1].mean() < 0.03
    for cluster, share, _, _ in monitor.status().clusters:
        latest = [monitor.clusterer.current_id(c) for c in result.clusters[-2000:].tolist()]
        assert share == latest.count(cluster) / 2000


def test_a_field_that_goes_missing_beside_one_that_often_does_is_reported():
    X, times = sensors(30 * 1440)
    for day in (2, 9, 18, 25):
        X[day * 1440 + day * 20 :][:200, 0] = np.nan
    X[25 * 1440 + 520 :][:100, 2] = np.nan
    late = [e for e in started(Monitor().update(X, times).events) if e.window["last_seq"] > 25 * 1440]
    assert story(late) == [("started", "missing", "x2")]


@pytest.mark.parametrize("seconds", [0.01, 60])
def test_a_default_in_some_rows_is_named(seconds):
    X, times = sensors(9000, seconds, correlation=0)
    X[6000:7500, 2] = np.where(np.random.default_rng(0).random(1500) < 0.2, 100, X[6000:7500, 2])
    events = Monitor().update(X.round(3), times).events
    assert story(events) == [("started", "changed", "x2"), ("reverted", "changed", "x2")]
    assert events[0].summary.startswith("x2 is exactly 100 in ")
