"""What a monitor says about streams whose truth is known."""

import json

import numpy as np
import pytest

from eddyline import Monitor, streams
from testkit import planted, quiet

SMALL_SHIFT = streams.blobs([10, 5, 1], 4).shifting(2, by=3, along=1)


def story(events):
    return [(event.status, event.kind) for event in events]


@pytest.mark.parametrize("case", planted.CASES, ids=lambda case: case.name)
def test_planted_drifts_are_found_in_time_and_named(case):
    outcomes = [planted.run(case, seed) for seed in range(4)]
    assert sum(outcome.delay <= case.deadline and outcome.alone for outcome in outcomes) >= 3
    assert sum(outcome.described for outcome in outcomes) >= 3


@pytest.mark.parametrize(
    "name", [name for name in quiet.families(None) if "real" not in name and "384" not in name]
)
def test_stationary_streams_are_quiet(name):
    family, length = quiet.families(None)[name]
    assert [quiet.false_events(family, int(100_000 * length), seed) for seed in range(2)] == [[], []]


def test_an_event_has_every_field():
    X, truth = streams.stream(SMALL_SHIFT, 12_500, streams.sudden(12_000))
    monitor = Monitor(feature_names=["load", "temp", "flow", "hum"])
    refs = [{"offset": row} for row in range(len(X))]
    result = monitor.update(X * 2 + 70, times=1.8e9 + np.arange(len(X)), refs=refs)
    (event,) = result.events
    assert event.cluster == np.bincount(result.clusters[10_000:12_000][truth[10_000:12_000] == 2]).argmax()
    assert (event.number, event.episode, event.kind, event.seen_before) == (0, 0, "shifted", False)
    assert (event.clusters, event.severity) == ([event.cluster], "warning")
    assert event.theta > 0.5 and event.p_value < 1e-4
    assert event.current["count"] == pytest.approx((truth[12_000:] == 2).sum(), abs=3)
    assert event.reference["share"] == pytest.approx(1 / 16, abs=0.01)
    (feature,) = event.features
    assert feature["name"] == "temp" and feature["shift_sd"] == pytest.approx(3, abs=0.7)
    assert feature["after"] - feature["before"] == pytest.approx(6, abs=1)
    assert len(event.examples) == 5 and all(truth[example["offset"]] == 2 for example in event.examples)
    times = {"start": "2027-01-15T11:20:00Z", "end": "2027-01-15T11:28:19Z"}
    assert event.window == {"first_seq": 12_000, "last_seq": 12_499, **times}
    assert event.summary.startswith(f"cluster {event.cluster} (6% of traffic): temp rose from")
    assert json.loads(json.dumps(event.to_dict(), allow_nan=False)) == event.to_dict()

    before, after, drifted, offsets, fields = monitor.evidence(event)
    assert fields["temp"].after.max() > fields["temp"].before.max()
    np.testing.assert_array_equal(after, X[12_000:] * 2 + 70)
    assert before.shape[1] == 4 and set(truth[12_000:][drifted]) == {2} and offsets[drifted, 1].mean() > 3
    status = monitor.status()
    assert status.open_episodes == [event]
    assert [cluster for cluster, _, _, drifting in status.clusters if drifting] == [event.cluster]


def test_a_passing_change_reverts_and_is_known_when_it_returns():
    X, _ = streams.stream(SMALL_SHIFT, 26_000, streams.recurring(12_000, 3000))
    events = Monitor().update(X).events
    assert [(event.status, event.episode) for event in events[:4]] == [
        ("started", 0), ("reverted", 0), ("started", 1), ("reverted", 1)
    ]  # fmt: skip
    assert [event.seen_before for event in events[:3:2]] == [False, True]


def test_a_pinned_reference_is_never_relearned():
    X, _ = streams.stream(SMALL_SHIFT, 70_000, streams.sudden(5000, 60_000))
    monitor = Monitor()
    monitor.pin()
    assert story(monitor.update(X).events) == [("started", "shifted"), ("reverted", "shifted")]


def test_watching_goes_on_during_an_episode():
    X, truth = streams.stream(SMALL_SHIFT, 18_000, streams.sudden(12_000))
    X[14_000:, 0] += 2 * (truth[14_000:] == 1)
    X[16_000:, 3] += 3 * (truth[16_000:] == 2)
    events = Monitor().update(X).events
    assert [event.window["last_seq"] for event in events] == [12_499, 14_499, 16_499]
    assert events[0].cluster == events[2].cluster != events[1].cluster


def test_a_change_to_every_cluster_is_one_event():
    X, _ = streams.stream(streams.blobs([5, 4, 3], 4), 14_000)
    X[12_000:, 2] += 1.5
    (event,) = Monitor().update(X).events
    assert (event.cluster, event.kind, event.features[0]["name"]) == (None, "shifted", "x2")


def test_a_cluster_that_jumps_far_is_one_event_under_its_own_id():
    X, _ = streams.stream(streams.blobs([10, 5, 1], 4).shifting(2, by=30), 15_000, streams.sudden(12_000))
    (event,) = Monitor().update(X).events
    assert event.kind == "shifted" and event.reference["share"] == pytest.approx(1 / 16, abs=0.01)


def test_a_small_new_group_of_wide_rows_appears_and_goes():
    source = streams.blobs([1], 200).gaining(np.full(200, 5 / 200**0.5), 0.02)
    X, truth = streams.stream(source, 22_000, streams.sudden(10_000, 6000))
    events = Monitor().update(X, refs=truth).events
    assert story(events) == [("started", "appeared"), ("reverted", "appeared")]
    assert events[0].cluster is None and sum(events[0].examples) >= 4


def test_a_higher_false_event_rate_finds_a_faint_drift_sooner():
    case = planted.Case("", lambda seed: planted.moving(planted.mixture(seed), 0.5, seed), "shifted", 60)
    strict, eager = (sum(min(planted.run(case, s, rate).delay, 60) for s in range(3)) for rate in (1e-4, 10))
    assert eager < strict


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_a_feature_that_goes_missing_is_one_event_and_makes_no_cluster(rate):
    X, _ = streams.stream(streams.blobs([10, 5, 1], 4), 50_000)
    X[12_000:, 1][np.random.default_rng(0).random(38_000) < rate] = np.nan
    result = Monitor().update(X)
    assert story(result.events) == [("started", "missing"), ("adopted", "missing")]
    (feature,) = result.events[0].features
    assert (feature["name"], feature["before"]) == ("x1", 0) and feature["after"] == pytest.approx(
        rate, abs=0.07
    )
    assert np.isin(result.clusters[12_000:], result.clusters[:12_000]).mean() > 0.98


def test_a_feature_that_was_missing_at_first_is_watched_once_it_comes():
    X, _ = streams.stream(SMALL_SHIFT, 32_000, streams.sudden(30_000))
    X[:5000, 1] = np.nan
    (event,) = Monitor().update(X).events
    assert (event.kind, event.features[0]["name"], event.window["first_seq"]) == ("shifted", "x1", 30_000)


def test_a_change_that_ends_inside_a_chunk_is_one_episode():
    for length in range(5050, 5500, 100):
        X, _ = streams.stream(
            streams.blobs([2, 1], 4).shifting(1, by=4), 20_000, streams.sudden(12_100, length)
        )
        assert story(Monitor().update(X).events) == [("started", "shifted"), ("reverted", "shifted")]


def test_a_mode_that_the_reference_missed_stops_making_events_after_a_day():
    X, modes = streams.stream(streams.blobs([1, 1, 1], 8), 100_000, dwell=200)
    X = np.vstack([X[modes != 2][:2000], X[10_000:]])
    events = Monitor().update(X).events
    assert sum(event.status == "started" for event in events) <= 5
    # Rows with no times count as 17,280 to the day.
    assert events[-1].status == "adopted" and 17_280 < events[-1].window["last_seq"] < 30_000


def test_steadily_missing_values_neither_cause_a_drift_nor_hide_one():
    X, _ = streams.stream(SMALL_SHIFT, 42_000, streams.sudden(40_000))
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    (event,) = Monitor().update(X).events
    assert event.kind == "shifted" and event.window["last_seq"] > 40_000


def test_the_paper_variant_relearns_from_the_drifted_chunk():
    X, _ = streams.stream(streams.blobs([1, 1]).shifting(1, by=3), 5000, streams.sudden(3500))
    events = Monitor(variant="paper").update(X).events
    started, adopted = (event for event in events if event.window["last_seq"] == 3999)
    assert (
        story([started, adopted]) == [("started", "shifted"), ("adopted", "shifted")] and started.theta > 0.5
    )
    assert all(event.theta < 0.5 for event in events if event.window["last_seq"] > 3999)
