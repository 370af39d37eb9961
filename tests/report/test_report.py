import base64
import os
import pickle
import re
import subprocess
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from eddyline import Monitor
from eddyline_worker.cli import demo_stream, dispatch
from eddyline_worker.config.settings import ModelPolicy
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.models import Models
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.report import ReplayReport, drawing, recent
from eddyline_worker.report import report as gathering
from eddyline_worker.report.history import BINS, COUNT, DRIFTING, SAMPLE_ROWS, Reservoir
from eddyline_worker.report.page import write_page
from eddyline_worker.report.rows import FieldValues, Rows
from testkit.telemetry import MONDAY, sensors
from testkit.tools import program

HOSTILE = [
    "<script>document.title='owned'</script>",
    '"><img src=x onerror="document.title=1">',
    "$\\frac{$ {{ 7*7 }} ]]> &amp; 温度",
    "\x00\x1b[2J\u202e" + "w" * 200,
]


def drifting_rows(width, rows=8000, seed=0):
    """Two large clusters and a small one, which moves in its first features from 60% of the way on."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.55, 0.37, 0.08])
    values = rng.normal(size=(rows, width)) + np.array([0, 14, 32])[labels, None] * (-1) ** np.arange(width)
    values[(labels == 2) & (np.arange(rows) >= 0.6 * rows), : max(2, width // 4)] += 5
    return values


def watch(report, values, model="m", times=None, **settings):
    engine = Engine(
        model, 0, "topic", ModelPolicy(), Models(), partial(Monitor, feature_names=report.names, **settings)
    )
    batch, size = Batch.of(values), settings.get("chunk_size", 500)
    batch.times = batch.times if times is None else times
    for start in range(0, len(values), size):
        report.observe(engine.process(batch.take(np.arange(start, min(start + size, len(values))))))
    return report


def new_report(width):
    return ReplayReport([f"x{i}" for i in range(width)], "rows.csv")


def html_of(report, folder):
    write_page(report, folder / "report.html")
    return (folder / "report.html").read_text()


def pictures(html):
    """The text in each picture. Parsing them also shows that they are well formed."""
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    return [" ".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


def test_an_episode_shorter_than_a_chunk_is_on_the_drift_map():
    X, times = sensors(4000)
    X[3100:3200, 0] += 20
    report = watch(new_report(4), X, times=times)
    [history], [episode] = report.drifted, report.episodes.values()
    assert episode.ended.window.last_seq < 3499
    assert np.flatnonzero(history.timeline.series(0, DRIFTING)).tolist() == [6]


def test_the_page_shows_the_planted_drift(tmp_path):
    report = watch(new_report(4), drifting_rows(4))
    [history], [episode, *_] = report.drifted, report.episodes.values()
    html = html_of(report, tmp_path)
    assert episode.started.summary in html
    fields, comparison, *_, timeline, network = pictures(html)
    assert {"x0", "x1", "before", "during"} <= set(fields.split())
    assert f"cluster {episode.started.cluster}" in timeline and "principal component" in network
    assert "drifted rows" in comparison and set(episode.comparison.labels) == {"x0", "x1"}

    red = history.timeline.edges[:-1][history.timeline.series(episode.started.cluster, DRIFTING) > 0]
    assert 4500 <= red.min() <= 5500
    moved = episode.comparison.drifted
    arrows = episode.comparison.after[moved] - episode.comparison.prototypes[moved]
    assert (arrows.mean(axis=0) > 2).all()

    rows, trace = episode.trace.rows, episode.trace
    x0, affected = rows.fields["x0"].values, trace.affected.among(rows)
    assert (x0 == drifting_rows(4)[rows.seqs, 0]).all() and rows.seqs[-1] > 7900
    assert ((x0 > 25) == affected)[rows.seqs > 500].mean() > 0.99
    for example, cells in zip(episode.started.examples, episode.examples.rows, strict=True):
        shown = dict(zip(episode.examples.columns, cells, strict=True))
        assert float(shown["x1"]) == pytest.approx(drifting_rows(4)[example.offset, 1])


def test_a_hundred_episodes_are_summed_up_by_field_with_clock_times(tmp_path):
    X, times = sensors(53_000, correlation=0.3)
    for number in range(100):
        X[3000 + 500 * number :][:20, number % 2] *= 100 + number
    report = watch(new_report(4), X, times=times, adopt_after=np.inf)
    html = html_of(report, tmp_path)
    assert {name: field.kinds.total() for name, field in report.summary.fields.items()} == {
        "x0": 50,
        "x1": 50,
    }
    assert "100 episodes of drift" in html and "2026-01-07 02:0" in html
    assert len(pictures(html)) < 20 and html.count("<details open>") == 1
    assert set(re.findall(r'href="#([\w-]+)"', html)) == set(re.findall(r' id="([\w-]+)"', html))


def replayed(frame, folder, *flags):
    frame.to_csv(folder / "rows.csv", index=False)
    arguments = ["replay", folder / "rows.csv", "--time-field", "time", "--report", folder / "page", *flags]
    assert dispatch.main(list(map(str, arguments))) == 0
    return (folder / "page").read_text()


@pytest.mark.parametrize("has_numbers", [True, False])
def test_categories_are_drawn_but_rare_values_and_left_out_fields_are_not(tmp_path, has_numbers):
    rng, times = np.random.default_rng(0), MONDAY + np.arange(12_000.0)
    orders = demo_stream.orders_at(times, rng)
    demo_stream.slow_kiosks(orders, times > times[6000])
    demo_stream.renamed_app(orders, times > times[10_000])
    frame = pd.DataFrame(orders).drop(columns=[] if has_numbers else list(demo_stream.NUMBERS))
    frame["time"], frame["email"] = times, [f"secret{n}@example.org" for n in rng.permutation(12_000)]
    is_rare = rng.random(12_000) < np.where(frame["app"] == "iphone", 1, 0.02)
    frame["city"] = np.where(
        is_rare, [f"secret-{n}" for n in range(12_000)], rng.choice(["Oslo", "Rome"], 12_000)
    )
    html = replayed(frame, tmp_path)
    drawn, text = pictures(html), " ".join(Page(html).text.split())
    assert "secret" not in text + " ".join(drawn)
    assert text.partition("Example rows")[2].count(" other ") >= 5
    assert "Why they are not watched email" in text and "What sets it apart" in text
    assert any({"iphone", "ios", "before", "during"} <= set(picture.split()) for picture in drawn)
    assert ("Affected rows: app = kiosk" in text) == ("principal component" in drawn[-1]) == has_numbers


def test_a_key_that_goes_silent_is_drawn_by_its_volume(tmp_path):
    X, times = sensors(600)
    keys = [pd.DataFrame({"temp": X[:, 0], "time": times, "machine": f"m-{n}"}) for n in range(6)]
    frame = pd.concat([keys[0].drop(range(300, 500)), *keys[1:]]).sort_values("time", kind="stable")
    html = replayed(frame, tmp_path, "--model-per", "key", "--key-field", "machine", "--reference-size", 100)
    assert "no record has come" in html and "Rows a minute" in pictures(html)[0]


def test_a_counter_is_drawn_as_its_rate():
    seqs, totals = np.arange(4), {"bytes": FieldValues(np.array([10.0, 30, 5, 11]))}
    rows = Rows(seqs, 2.0 * seqs, seqs, np.zeros(4), totals).with_rates({"bytes": "second"})
    np.testing.assert_array_equal(rows.fields["bytes"].values, [np.nan, 10, np.nan, 3])  # it was reset once


@pytest.mark.parametrize("width", [1, 2, 100])
def test_any_width(tmp_path, width):
    assert len(pictures(html_of(watch(new_report(width), drifting_rows(width)), tmp_path))) >= 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        (np.empty((0, 3)), "Too few rows"),
        (np.ones((1, 3)), "Too few rows"),
        (np.ones((3000, 3)), "No drift"),
        (drifting_rows(3)[:4000] * [1e200, 1e-200, np.nan], "No drift"),
    ],
    ids=["empty", "one row", "constant", "extreme"],
)
def test_awkward_data_still_gives_a_page(tmp_path, values, verdict):
    assert verdict in html_of(watch(new_report(3), values), tmp_path)


def test_among_many_models_those_that_drifted_are_drawn(tmp_path):
    report, values = new_report(2), drifting_rows(2)
    for machine in range(30):
        watch(report, values if machine == 20 else values[:300], f"key/{machine}")
    assert [history.name for history in report.drawn()] == [f"key/{n}" for n in (20, 0, 1, 2, 3, 4)]
    assert "6 of the 30 models are drawn" in html_of(report, tmp_path)


def test_memory_does_not_grow_with_the_models(monkeypatch):
    monkeypatch.setattr(gathering, "MOST_MODELS", 10)
    monkeypatch.setattr(recent, "MOST_VALUES", 5000)
    report, sizes = new_report(2), []
    for machine in range(60):
        watch(report, drifting_rows(2, rows=100), f"key/{machine}")
        sizes.append(len(pickle.dumps(vars(report) | {"_numbers": None})))
    assert report.models == 60 and sizes[-1] < 1.02 * sizes[20]


def test_a_long_stream_is_binned_without_losing_rows():
    report = watch(new_report(2), drifting_rows(2, rows=10_000), chunk_size=20)
    timeline = report.drawn()[0].timeline
    assert BINS / 2 < len(timeline.edges) <= BINS + 1
    counts = sum(timeline.series(cluster, COUNT) for cluster in timeline.clusters)
    assert (counts[10:] == np.diff(timeline.edges)[10:]).all()


def test_the_sample_covers_the_whole_stream():
    sample = Reservoir(1)
    for chunk in np.arange(200_000.0).reshape(-1, 500, 1):
        sample.add(chunk)
    assert SAMPLE_ROWS / 3 < len(sample.rows) <= SAMPLE_ROWS
    assert sample.rows.mean() == pytest.approx(100_000, rel=0.05)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(gathering, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"\[report\]"):
        new_report(2)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += f"{data} "


def test_hostile_names_stay_text_in_a_browser(tmp_path):
    report, values = ReplayReport(HOSTILE, f"</title>{HOSTILE[0]}"), drifting_rows(4)
    watch(report, values, HOSTILE[1])
    watch(report, values[:, ::-1], HOSTILE[2])
    drawn = " ".join(pictures(html_of(report, tmp_path)))
    assert HOSTILE[0] in drawn and HOSTILE[2] in drawn

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1000,4000 --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    files = [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"]
    command = [program("chromium"), *flags.split(), *files, (tmp_path / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)

    assert "script" not in page.tags and not any(name.startswith("on") for name, _ in page.attributes)
    assert all(value.startswith(("data:", "#")) for name, value in page.attributes if name in ("src", "href"))
    assert all(name in page.text for name in HOSTILE[:3]) and "\u202e" not in page.text
    colour = np.frombuffer(bytes.fromhex(drawing.BEFORE[1:]), np.uint8) / 255
    assert (np.abs(imread(tmp_path / "page.png")[..., :3] - colour).max(axis=2) < 0.02).sum() > 500
