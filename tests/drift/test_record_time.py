"""What goes by the rows' own times: rhythms, adoption, late rows and training files."""

from datetime import timedelta

import numpy as np
import pytest

from eddyline import Monitor, streams
from eddyline.monitor.detect.alarms import threshold
from testkit.telemetry import DAY, MONDAY, SENSORS, Service, sensors, started, story

SMALL_SHIFT = streams.blobs([10, 5, 1], 4).shifting(2, by=3, along=1)


def run(X, times, **settings):
    return Monitor(feature_names=SENSORS, **settings).update(X, times).events


@pytest.mark.parametrize(("rate", "days"), [(0.5, 22), (20, 1), (1000, 0.01)])
def test_a_healthy_rhythm_is_quiet_and_a_fault_in_it_is_one_episode(rate, days):
    service, monitor = Service(), Monitor()
    times = MONDAY + np.arange(int(rate * days * DAY)) / rate
    pages = [
        e.window["last_seq"] / rate / DAY
        for e in started(monitor.update(service.rows(times)[0], times).events)
    ]
    assert len(pages) <= (6 if days > 5 else 0) and max(pages, default=0) < 15
    times = times[-1] + np.arange(1, 30_000) / rate
    X, clusters = service.rows(times)
    X[:20_000, 3] += 3 * (clusters[:20_000] == 3)
    events = monitor.update(X, times).events
    assert story(events) == [("started", "shifted", "x3"), ("reverted", "shifted", "x3")]
    assert events[0].window["last_seq"] < int(rate * days * DAY) + 1500 and events[0].reference["share"] < 0.1


@pytest.mark.parametrize(("seconds", "adopt_after"), [(0.1, 1000), (5, timedelta(days=1)), (60, DAY)])
def test_a_change_is_adopted_by_record_time_and_its_repair_is_no_event(seconds, adopt_after):
    X, times = sensors(50_000, seconds)
    X[10_000:35_000, 0] += 10
    first, last = run(X, times, adopt_after=adopt_after)
    assert story([first, last]) == [("started", "shifted", "temp"), ("adopted", "shifted", "temp")]
    held = (last.window["last_seq"] - first.window["last_seq"]) * seconds
    assert held == pytest.approx(Monitor(adopt_after=adopt_after).adopt_after, rel=0.05)


def test_a_fault_on_a_fast_stream_is_not_adopted_within_seconds():
    X, _ = streams.stream(SMALL_SHIFT, 150_000, streams.sudden(20_000, 120_000))
    events = Monitor().update(X, MONDAY + np.arange(len(X)) / 1000).events
    assert [event.status for event in events] == ["started", "reverted"]


def test_rows_without_times_are_adopted_after_a_day_of_five_second_rows():
    X, _ = streams.stream(SMALL_SHIFT, 60_000, streams.sudden(12_000, 30_000))
    first, last = Monitor().update(X).events
    assert last.status == "adopted" and last.window["last_seq"] - first.window["last_seq"] == 17_500


@pytest.mark.parametrize("value", [-9999, 70.5])
def test_an_impossible_or_stuck_value_is_never_adopted_unasked(value):
    X, times = sensors(20_000)
    X[5000:, 0] = value
    monitor = Monitor(feature_names=SENSORS)
    assert [event.status for event in monitor.update(X[:15_000], times[:15_000]).events] == ["started"]
    assert [event.status for event in monitor.accept()] == ["adopted"]
    assert monitor.update(X[15_000:], times[15_000:]).events == []


def test_accept_leaves_a_slow_stream_watched():
    X, times = sensors(4200, 300)
    X[4000:, 0] += 10
    X[4100:, 2] += 20
    monitor = Monitor(feature_names=SENSORS)
    assert story(monitor.update(X[:4050], times[:4050]).events) == [("started", "shifted", "temp")]
    monitor.accept()
    (event,) = monitor.update(X[4050:], times[4050:]).events
    assert story([event]) == [("started", "shifted", "flow")] and event.window["last_seq"] < 4105


def test_a_fault_that_comes_and_goes_is_still_reported():
    X, _ = sensors(60_000, correlation=0)
    for start in (2500, 5500, 8500, 12_500, 55_000):
        X[start : start + 1000, 0] += 20
    events = run(X, None)
    assert "adopted" not in [event.status for event in events]
    # The third and fourth are one episode, since by then it is flapping.
    assert [event.window["first_seq"] for event in started(events)] == [2500, 5500, 8500, 55_000]


def test_a_small_clusters_fault_that_comes_and_goes_is_known_each_time():
    rng = np.random.default_rng(0)
    modes = rng.choice(3, 100_000, p=[0.6, 0.3, 0.1])
    X = rng.normal(size=(100_000, 4)) + 10 * np.eye(4)[modes]
    X[:, 3] += 5 * (modes == 2) * (np.arange(100_000) // 10_000 % 2)
    events = started(run(X, MONDAY + np.arange(100_000) / 1000))
    assert [(event.kind, event.features[0]["name"]) for event in events] == [("shifted", "amps")] * 3


def nightly_job(days):
    X, times = sensors(days * 1440)
    job = (times - MONDAY > 3 * DAY) & ((times - MONDAY) % DAY // 600 == 18)
    X[job, 0] += 15
    return X, times


def test_a_nightly_job_is_adopted_aloud_and_only_at_its_own_time_and_size():
    X, times = nightly_job(14)
    X[10 * 1440 + 900 :][:10, 0] += 15  # in the afternoon
    X[11 * 1440 + 180 :][:10, 0] += 20  # larger
    X[12 * 1440 + 190 :][:400, 0] += 15  # longer
    events = run(X, times)
    assert [event.status for event in events[:6]] == ["started", "reverted"] * 2 + ["started", "adopted"]
    assert events[5].summary.startswith("now expected, since it recurs every day")
    assert [event.window["first_seq"] // 1440 for event in started(events[6:])] == [10, 11, 12]
    assert started(events)[-1].summary.startswith("lasting longer than it usually does")
    assert [event.number for event in events] == list(range(len(events)))


def test_never_means_never():
    X, times = nightly_job(10)
    X[13_000:, 2] += 20
    events = run(X, times, adopt_after=np.inf)
    assert len(started(events)) == 7 + 1 and "adopted" not in [event.status for event in events]


def test_late_rows_are_counted_and_are_not_drift():
    times = MONDAY + 60.0 * np.arange(10_000)
    X = 50 + 20 * np.sin(2 * np.pi * times / DAY)[:, None] + np.random.default_rng(0).normal(size=(10_000, 6))
    order = np.arange(10_000)
    order[7000:7100:2] -= 720
    monitor = Monitor()
    assert monitor.update(X[order], times[order]).events == [] and monitor.late_rows == 50
    # The same values are an incident if they claim to be on time.
    assert started(Monitor().update(X[order], times).events)


@pytest.mark.parametrize("seconds", [0.01, 1, 30])
def test_a_partition_whose_clock_falls_two_minutes_behind_is_not_drift(seconds):
    X, partition = streams.stream(streams.blobs([1, 1, 1], 4), 30_000)
    times = MONDAY + seconds * np.arange(30_000) - 120 * (partition == 2) * (np.arange(30_000) > 15_000)
    assert Monitor().update(X, times).events == []


def test_rows_dated_a_month_ahead_adopt_nothing_and_stop_no_clock():
    X, times = sensors(10_000)
    X[6000:, 0] += 10
    times[6100:6110] += 30 * DAY
    first, last = run(X, times)
    assert last.status == "adopted" and 1000 < last.window["last_seq"] - first.window["last_seq"] < 1800


def test_the_allowance_for_false_events_is_per_day_on_a_fast_stream():
    def allowed_in_a_day(rows_per_second):
        return np.exp(-threshold(0.1, 500, 500 / rows_per_second)) * rows_per_second * DAY / 500

    assert allowed_in_a_day(10_000) == pytest.approx(0.1) and allowed_in_a_day(1) == pytest.approx(0.00864)


@pytest.mark.parametrize("with_times", [True, False])
def test_a_shuffled_training_file_gives_the_pages_of_an_ordered_one(with_times):
    rng, times = np.random.default_rng(0), MONDAY + 60.0 * np.arange(40_000)
    X = np.column_stack(
        [sensors(40_000, correlation=0.998)[0][:, :2], sensors(40_000, correlation=0, seed=1)[0][:, 2:]]
    )
    X[36_000:, 2] += 20
    for order in (np.arange(20_000), rng.permutation(20_000)):
        monitor = Monitor(feature_names=SENSORS).train(X[order], times[order] if with_times else None)
        assert story(monitor.update(X[20_000:], times[20_000:]).events) == [("started", "shifted", "flow")]


def test_coverage_is_about_what_is_then_found():
    X, truth = streams.stream(streams.blobs([10, 5, 1], 4), 38_000)
    monitor = Monitor()
    assert monitor.coverage() == ([], [], [])
    labels = monitor.update(X[:30_000]).clusters
    fields, clusters, _ = monitor.coverage()
    assert all(field.in_clusters and field.stuck_after == 20 for field in fields)
    assert all(field.allowed[0] < X.min() and field.allowed[1] > X.max() for field in fields)
    small = np.bincount(labels[20_000:][truth[20_000:30_000] == 2]).argmax()
    ((_, shift, within),) = [cluster for cluster in clusters if cluster.cluster == small]
    moved = np.outer(truth[30_000:] == 2, [shift, 0, 0, 0])[:within]
    found = [
        bool(Monitor.from_bytes(monitor.to_bytes()).update(X[30_000:] + k * moved).events) for k in (0.5, 1.6)
    ]
    assert found == [False, True]


def test_a_shuffled_training_file_does_not_make_runs_or_bursts_of_nulls_look_new():
    """One field rests at a value for days, another is missing for hours, and a third is a flag."""
    X, times = sensors(30_000, correlation=0)
    hours = np.arange(30_000) // 60
    X[hours % 100 > 10, 0] = 70
    X[hours % 10 > 2, 1] = np.nan
    X[:, 3] = X[:, 3] > 19.3
    X[28_000:, 2] = 100.5
    monitor = Monitor(feature_names=SENSORS).train(np.random.default_rng(0).permutation(X[:12_000]))
    events = monitor.update(X[12_000:], times[12_000:]).events
    assert [one for one in story(events) if one[1] in ("stuck", "missing")] == [("started", "stuck", "flow")]
