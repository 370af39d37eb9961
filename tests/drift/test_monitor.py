"""The monitor's contract: arguments, commands, time, and independence from batching and saving."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from eddyline import Monitor, storage, streams
from eddyline.monitor.monitor import StoredMonitor

SMALL = {"chunk_size": 20, "reference_size": 100}
SOURCE = streams.blobs([2, 1], 3).shifting(1, by=4)


def eventful(seed, width, rows, gap):
    """Drifts that pass and last, missing values, repeated rows, a wild row and unreliable times."""
    rng = np.random.default_rng(seed)
    source = streams.blobs([3, 2, 1], width, seed=seed).shifting(2, by=5).widening(1, 2)
    X, _ = streams.stream(source, rows, streams.recurring(rows // 3, rows // 4), seed=seed)
    X[rows // 5 : rows // 4, 0] = np.nan
    X[rng.random(X.shape) < 0.01] = np.nan
    X[rows // 2] = 1e300
    X[-30:] = X[-31]
    times = 1.8e9 + np.cumsum(rng.exponential(gap, rows))
    times[rng.choice(rows, 60)] = np.tile([np.nan, 0, 1e18], 20)
    return X, times


@pytest.mark.parametrize(
    ("width", "rows", "settings"),
    [
        (3, 4000, {"chunk_size": 50, "reference_size": 300}),
        (1, 2000, SMALL),
        (5, 4000, {"chunk_size": 100, "reference_size": 150, "chunk_seconds": 60}),
        (2, 1500, {"chunk_size": 100, "reference_size": 200, "variant": "paper"}),
        (70, 5000, {"chunk_size": 100, "reference_size": 500}),
        (4, 6000, {"chunk_size": 100, "reference_size": 300, "adopt_after": 400}),
    ],
)
@pytest.mark.parametrize(("seed", "gap"), [(0, 1), (1, 200)])
def test_batching_and_saving_change_nothing(width, rows, settings, seed, gap):
    X, times = eventful(seed, width, rows, gap)
    whole, pieces = Monitor(**settings), Monitor(**settings)
    expected = whole.update(X, times, list(range(rows)))
    rng, results = np.random.default_rng(seed), []
    cuts = np.sort(np.concatenate([rng.integers(rows, size=40), rng.integers(rows - 60) + np.arange(60)]))
    for part in np.split(np.arange(rows), cuts):
        results.append(pieces.update(X[part], times[part], part))
        if rng.random() < 0.5:
            pieces = Monitor.from_bytes(pieces.to_bytes())
    for field in range(3):
        np.testing.assert_array_equal(np.concatenate([result[field] for result in results]), expected[field])
    assert expected.events and [event for result in results for event in result.events] == expected.events
    assert pieces.to_bytes() == whole.to_bytes()

    assert [event.number for event in expected.events] == list(range(len(expected.events)))
    for episode in {event.episode for event in expected.events}:
        first, *rest = (event.status for event in expected.events if event.episode == episode)
        assert first == "started" and rest in ([], ["reverted"], ["adopted"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize("width", [1, 3, 80])
def test_any_finite_input_is_safe(variant, width):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(500, width))
    largest = np.finfo(float).max * np.sign(noise)
    mixed = noise * 10.0 ** rng.integers(-300, 300, noise.shape)
    monitor = Monitor(**SMALL, variant=variant)
    for X in [0 * noise, noise, largest, 1e-310 * noise, mixed, noise + 1e15, np.nan * noise, noise > 1]:
        result = monitor.update(X[: 500 if variant == "default" else 120])
        assert np.isfinite(result.distances).all()
        monitor = Monitor.from_bytes(monitor.to_bytes())
    assert monitor.chunks_tested > 30


def test_rounding_wide_rows_shrinks_a_snapshot_and_keeps_a_small_spread():
    rng = np.random.default_rng(0)
    X = 1e9 + 1e-3 * rng.normal(size=(9000, 100)) + (rng.random((9000, 1)) < 0.5)
    X[6000:, 7] += 5e-4
    X[8000:, 9] = 1e9 + 0.000123
    monitor = Monitor()
    assert not monitor.update(X[:6000]).events
    assert len(monitor.to_bytes()) < 1.5 * X[:2000].nbytes
    shifted, *_, stuck = monitor.update(X[6000:]).events
    assert (shifted.kind, shifted.features[0]["name"]) == ("shifted", "x7")
    assert (stuck.kind, stuck.features[0]["after"]) == ("stuck", X[-1, 9])


def test_rounding_is_no_news_among_features_that_move_together():
    for rng in map(np.random.default_rng, (1, 2)):
        X = rng.normal(size=(20_000, 5)) @ rng.normal(size=(5, 100)) + 0.05 * rng.normal(size=(20_000, 100))
        assert not Monitor().update(X[:8000]).events


def test_the_widest_rows():
    X = np.random.default_rng(0).normal(size=(200, 4096))
    X[160:] += 1
    assert Monitor(**SMALL).update(X).events[0].window["last_seq"] == 179


@pytest.mark.parametrize(
    "settings",
    [
        {"chunk_size": 0},
        {"chunk_size": 2.5},
        {"reference_size": 3},
        {"variant": "other"},
        {"false_event_rate": 0},
        {"false_event_rate": np.nan},
        {"chunk_seconds": -1},
        {"adopt_after": 0},
        {"adopt_after": "never"},
        {"feature_names": "ab"},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Monitor(**settings)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1, 2, 3], [1, np.inf, 3]],), "infinity"),
        (([[1, 2]],), "2 features"),
        (([1, 2, 3],), "shape"),
        (([[{}, 2, 3]],), "numbers"),
        (([[1, 2, 3]], [1, 2]), "times"),
        (([[1, 2, 3]], ["noon"]), "times"),
        (([[1, 2, 3]], None, []), "refs"),
    ],
)
def test_bad_input_changes_nothing(arguments, cause):
    monitor = Monitor(**SMALL)
    monitor.update(streams.stream(SOURCE, 130)[0])
    before = monitor.to_bytes()
    with pytest.raises(ValueError, match=cause):
        monitor.update(*arguments)
    assert monitor.to_bytes() == before


def drifting_monitor(pinned=False):
    X, _ = streams.stream(SOURCE, 3000, streams.sudden(1000))
    monitor = Monitor(**SMALL)
    if pinned:
        monitor.pin()
    (started,) = monitor.update(X[:1100]).events
    return monitor, started, X[1100:]


@pytest.mark.parametrize("pinned", [False, True])
def test_accept_adopts_and_goes_on_watching(pinned):
    monitor, started, rest = drifting_monitor(pinned)
    revision = monitor.revision
    (adopted,) = monitor.accept()
    assert (adopted.status, adopted.episode) == ("adopted", started.episode) and monitor.revision > revision
    assert monitor.evidence(adopted) is None and monitor.status()[:3] == ("watching", 1, pinned)
    monitor = Monitor.from_bytes(monitor.to_bytes())
    assert monitor.update(rest[:1000]).events == []
    # The accepted state is the reference now, so a further change to the same cluster is seen.
    again = (
        rest[1000:1200]
        + [0, 4, 0] * (np.abs(rest[1000:1200] - SOURCE.centres[1, 1]).max(axis=1) < 4)[:, None]
    )
    assert [event.features[0]["name"] for event in monitor.update(again).events] == ["x1"]


def test_drop_closes_open_episodes_once():
    monitor, started, _ = drifting_monitor()
    assert [(event.status, event.episode) for event in monitor.drop()] == [("dropped", started.episode)]
    assert monitor.drop() == []


def test_a_fresh_monitor():
    monitor = Monitor.from_bytes(Monitor(**SMALL, false_event_rate=2).to_bytes())
    assert (monitor.accept(), monitor.drop(), monitor.update([]).events) == ([], [], [])
    assert (monitor.clusterer, monitor.n_features, monitor.false_event_rate) == (None, None, 2)
    monitor.update(np.zeros((25, 2)))
    assert monitor.status() == ("warming-up", 0.25, False, [], []) and monitor.feature_names == ["x0", "x1"]


def test_a_trained_model_watches_from_its_first_row():
    training, _ = streams.stream(SOURCE, 5000, seed=1)
    training[::50, 0] = np.nan
    monitor = Monitor.from_bytes(Monitor().train(training).to_bytes())
    assert monitor.rows_seen == 0 and monitor.status()[:3] == ("watching", 1, True)
    result = monitor.update(streams.stream(SOURCE, 1000, streams.sudden(500))[0])
    assert result.clusters.min() >= 0 and [event.window["first_seq"] for event in result.events] == [500]
    with pytest.raises(ValueError, match="no rows"):
        monitor.train(training)


@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize("rows", [1, 2, 9, 40])
def test_a_short_training_set_will_do(variant, rows):
    X, _ = streams.stream(SOURCE, 200)
    monitor = Monitor(**SMALL, variant=variant).train(X[:rows])
    monitor.update(X)
    assert Monitor.from_bytes(monitor.to_bytes()).chunks_tested == 10


def test_chunks_close_by_record_time_whatever_the_odd_timestamp():
    X, _ = streams.stream(SOURCE, 1100)
    steady = 1.8e9 + 6.0 * np.arange(len(X))
    odd = steady.copy()
    odd[5::37], odd[20::37] = 1e15, 0
    counts = []
    for times in (steady, odd):
        monitor = Monitor(reference_size=100, chunk_seconds=120)
        monitor.update(X, times)
        counts.append(monitor.chunks_tested)
    assert counts[0] == 1000 // 20 and abs(counts[1] - counts[0]) <= 3


def test_times_may_be_datetimes():
    X, _ = streams.stream(SOURCE, 1100, streams.sudden(1000))
    seconds = 1_800_000_000 + np.arange(len(X))
    forms = [seconds, seconds.astype("datetime64[s]"), [datetime.fromtimestamp(s, UTC) for s in seconds]]
    first, *others = (Monitor(**SMALL).update(X, times).events[0].window for times in forms)
    assert first["start"].startswith("2027-01-15") and others == [first, first]


def test_a_sensor_model_stays_small():
    monitor = Monitor()
    monitor.update(streams.stream(streams.blobs([1], 8, correlation=0.9), 30_000)[0])
    assert len(monitor.to_bytes()) - len(storage.pack(monitor.clusterer.state())) < 230_000


def test_a_wide_model_costs_little_after_one_row():
    monitor = Monitor()
    monitor.update(np.ones((1, 384)))
    assert len(monitor.to_bytes()) < 40_000


def test_the_stored_form_is_the_recorded_one():
    """Once a format is released, a change to this file needs a new format and a migration."""
    assert storage.describe(StoredMonitor) + "\n" == Path(__file__).with_name("stored_form.txt").read_text()


def test_the_default_monitor_does_not_import_scikit_learn():
    code = (
        "import sys, numpy; from eddyline import Monitor;"
        "Monitor().update(numpy.random.default_rng(0).normal(size=(3000, 2)));"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
