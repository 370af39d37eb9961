"""From an event's id to its records, on a real broker."""

import json

import numpy as np
import pytest

from eddyline_worker.cli import demo_stream, dispatch
from testkit.telemetry import MONDAY
from testkit.workload import FLAGS


@pytest.fixture
def eddyline(trial, capsys, monkeypatch):
    """The command in this process, which is quicker than starting one each time."""
    for name, value in trial.environment.items():
        monkeypatch.setenv(name, value)
    return lambda *arguments: (dispatch.main(list(map(str, arguments))), *capsys.readouterr())


def test_an_event_leads_to_its_records_its_rows_and_its_page(trial, eddyline, tmp_path):
    rng = np.random.default_rng(0)
    small = rng.random(9000) < 0.2
    hot = small & (np.arange(9000) >= 6000) & (np.arange(9000) < 7000)
    readings = zip(rng.normal(50 + 30 * small + 6 * hot), rng.normal(200 - 100 * small, 5), strict=True)
    rows = [
        {"id": f"r{i}", "pump": {"temp": temp, "flow": flow}, "note": f"\x1b[2Jprivate note {i}"}
        for i, (temp, flow) in enumerate(readings)
    ]
    trial.create().send([rows[i : i + 3] for i in range(0, 9000, 3)])  # three to a message
    trial.run_until_done(*FLAGS)
    started, ended = trial.events()
    assert started["id"] in eddyline("events", "--no-follow")[1]

    code, shown, _ = eddyline("explain", ended["id"], "--report", tmp_path / "page.html")
    assert code == 0 and started["summary"] in shown and "reverted at 20" in shown and "\x1b" not in shown
    examples = [rows[int(example["id"][1:])] for example in started["examples"]]
    assert all(f"private note {row['id'][1:]}\n" in shown for row in examples)
    page = (tmp_path / "page.html").read_text()
    assert "<img" in page and f"{examples[0]['pump']['temp']:.10g}" in page and "private" not in page

    listed = [json.loads(line) for line in eddyline("explain", started["id"], "--rows", "-")[1].splitlines()]
    first, last = ended["window"]["first_seq"], ended["window"]["last_seq"]
    assert [row["id"] for row in listed] == [f"r{i}" for i in range(first, last + 1) if small[i]]
    assert all(row["record"]["id"] == row["id"] for row in listed)

    trial.delete_records(trial.ends())
    code, shown, errors = eddyline("explain", started["id"], "--json", "--rows", tmp_path / "rows")
    assert {example["problem"] for example in json.loads(shown)["examples"]} == {
        "it is no longer on the topic"
    }
    assert f"{last - first + 1:,} of the episode's rows are no longer in Kafka" in errors

    code, _, errors = eddyline("explain", f"{trial.group}/{trial.topic}/0/99")
    assert code == 1 and "has no event" in errors
    code, _, errors = eddyline("explain", "17")
    assert code == 2 and "GROUP/MODEL/EPOCH/NUMBER" in errors


def test_a_segment_is_explained_and_its_model_described(trial, eddyline, tmp_path):
    rng, times = np.random.default_rng(0), MONDAY + np.arange(9000.0)
    orders = demo_stream.orders_at(times, rng)
    demo_stream.slow_kiosks(orders, times > times[6000])
    orders["at"], orders["member"] = times, rng.integers(0, 2, 9000)
    orders["email"] = np.array([f"secret{n}@example.org" for n in rng.permutation(9000)])
    trial.create().send(value for _, value in demo_stream.as_messages(orders, 0))
    trial.run_until_done("--time-field", "at")
    [event] = trial.events()

    files = "--rows", tmp_path / "rows", "--report", tmp_path / "page"
    shown = eddyline("explain", event["id"], *files)[1]
    assert "Affected  app = kiosk" in shown and "Window    2026-01-05 01:" in shown and "secret" in shown
    listed = [json.loads(line)["offset"] for line in (tmp_path / "rows").read_text().splitlines()]
    assert listed == [i for i in range(event["window"]["first_seq"], 9000) if orders["app"][i] == "kiosk"]
    page = (tmp_path / "page").read_text()
    assert ">kiosk<" in page and "secret" not in page

    assert "2026-01-05 02:29:59 UTC" in eddyline("inspect")[1]
    details = eddyline("inspect", trial.topic)[1]
    assert "vehicle = truck" in details and "Left out: email (" in details and "secret" not in details
    columns = next(line for line in details.splitlines() if "what sets it apart" in line)
    assert columns.index("weight_kg") < columns.index("wait_minutes")
    for cluster in json.loads(eddyline("inspect", trial.topic, "--json")[1])["clusters"]:
        ones = cluster["centre"]["member"]
        assert cluster["spread"]["member"] == pytest.approx(np.sqrt(ones * (1 - ones)))
