"""Volume, repeats, a frozen source and a silent key."""

import numpy as np
import pytest

from eddyline import Monitor
from testkit.requests import request_log
from testkit.rig import Rig, batch_of, batches
from testkit.telemetry import DAY, MONDAY, sensors, started, story

HOUR = 3600


def arrivals(days, rate, seed=0):
    """Poisson times, for a function that gives the rows a second."""
    minutes = MONDAY + 60.0 * np.arange(round(days * 1440))
    rng = np.random.default_rng(seed)
    counts = rng.poisson(60 * rate(minutes - MONDAY))
    return np.sort(np.repeat(minutes, counts) + 60 * rng.random(counts.sum()))


def events_at(times):
    return Monitor().update(np.random.default_rng(0).normal(size=(len(times), 2)), times).events


def daily(t):
    return 0.3 + 0.25 * np.sin(2 * np.pi * t / DAY)


@pytest.mark.parametrize("factor", [0.03, 0.3, 4])
@pytest.mark.parametrize(("days", "rate"), [(0.06, lambda t: 20 + 0 * t), (3.25, daily), (10.25, daily)])
def test_a_fall_or_surge_is_one_episode(days, rate, factor):
    hours = 0.25 if days < 1 else 3
    onset = days * DAY
    times = arrivals(
        days + 2 * hours / 24,
        lambda t: rate(t) * np.where((t > onset) & (t < onset + hours * HOUR), factor, 1),
    )
    events = events_at(times)
    assert story(events) == [("started", "volume", None), ("reverted", "volume", None)]
    assert ("rose" if factor > 1 else "fell") in events[0].summary
    assert 0 < times[events[0].window["last_seq"]] - MONDAY - onset < hours * HOUR / 3


def test_a_fall_on_the_first_day_lasts_into_hours_that_are_new():
    assert story(events_at(arrivals(0.4, lambda t: np.where(t < 2 * HOUR, 2, 0.4)))) == [
        ("started", "volume", None)
    ]


def test_a_slow_fall_at_the_busiest_hour_is_seen_once_the_rhythm_is_known():
    times = arrivals(10.4, lambda t: daily(t) * np.clip(1 - (t - 10.2 * DAY) / (3 * HOUR), 0.15, 1))
    assert story(events_at(times)) == [("started", "volume", None)]


def test_office_hours_and_weekends_are_learned():
    def rate(t):
        return np.where((t % DAY > 8 * HOUR) & (t % DAY < 18 * HOUR), 0.5, 0.05) * np.where(
            t // DAY % 7 >= 5, 0.4, 1
        )

    times = arrivals(22, rate)
    days = [(times[event.window["last_seq"]] - MONDAY) // DAY for event in started(events_at(times))]
    assert len(days) <= 6 and max(days, default=0) < 14, days


def test_a_pause_that_is_over_and_rows_that_come_in_batches_are_no_event():
    times = arrivals(0.3, lambda t: 2.0 * ((t < 3 * HOUR + 20) | (t > 4 * HOUR + 20)))
    assert events_at(times) == [] == events_at(times // 600 * 600)


@pytest.mark.parametrize("what", ["rows", "ids"])
def test_a_flood_of_repeats_is_one_episode(what):
    frame, _ = request_log(12_000)
    frame["id"] = "r" + frame.index.astype(str)
    copies, columns = (
        np.arange(6000, 9000, 3),
        frame.columns != "id" if what == "rows" else frame.columns == "id",
    )
    frame.iloc[copies, columns] = frame.iloc[copies - 7, columns].to_numpy()
    events = Monitor().update(frame).events
    assert story(events) == [("started", "repeats", None), ("reverted", "repeats", None)]
    assert ("earlier row" if what == "rows" else "id of") in events[0].summary


def test_ids_that_repeat_by_nature_are_no_flood():
    frame, _ = request_log(20_000)
    assert Monitor().update(frame.assign(id=[f"pump-{n % 40}" for n in frame.index])).events == []


@pytest.mark.parametrize("seconds", [0.01, 60])
def test_a_frozen_source_is_one_episode_and_is_never_adopted(seconds):
    X, times = sensors(12_000, seconds)
    X[6100:9000] = X[6100]
    events = Monitor().update(X, times).events
    assert [(event.status, event.kind) for event in events] == [("started", "stuck"), ("reverted", "stuck")]
    assert "frozen" in events[0].summary and events[0].window["last_seq"] < 6200


def fleet_with(is_absent, machines=6, minutes=400):
    """Each machine reports once a minute."""
    minute, machine = np.divmod(np.arange(machines * minutes), machines)
    kept = ~is_absent(minute, machine)
    X = np.random.default_rng(0).normal(size=(kept.sum(), 3))
    return batch_of(X, [b"m%d" % m for m in machine[kept]], MONDAY + 60.0 * minute[kept] + machine[kept])


@pytest.mark.parametrize("machines", [2, 6])
@pytest.mark.parametrize("largest", [20, 10_000])
def test_a_key_that_goes_silent_is_reported_once(machines, largest):
    batch = fleet_with(
        lambda minute, machine: (machine == 1) & ((minute // 50 == 2) | (minute > 330)), machines
    )
    rig, rng = Rig(sizes=(500, 2000), part_size=500_000), np.random.default_rng(0)
    for part in batches(rng, batch, largest):
        rig.process(part)
        if rng.random() < 0.1:
            rig.restore()
    told = [
        (event["model"], event["kind"], event["status"], event["window"]["last_seq"]) for event in rig.events
    ]
    assert told == [
        ("t/key/m1", "silent", *end) for end in (("started", 99), ("reverted", 100), ("started", 280))
    ]
    assert rig.models.by_name["t/key/m1"].monitor.status().open_episodes


def test_a_pause_of_every_key_and_keys_that_come_one_after_another_are_no_silence():
    rig, paused = Rig(), fleet_with(lambda minute, _: minute // 100 == 2)
    rig.process(paused)
    rig, first = Rig(), rig
    rig.process(paused.take(np.argsort(paused.keys, kind="stable")))
    assert first.events == rig.events == []


def test_a_key_that_is_off_every_night_is_soon_expected():
    rig = Rig(sizes=(500, 50_000), part_size=500_000)
    rig.process(fleet_with(lambda minute, machine: (machine == 0) & (minute % 1440 > 1000), 3, 6 * 1440))
    assert [event["status"] for event in rig.events] == ["started", "reverted"] * 2
