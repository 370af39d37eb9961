"""Settings, errors and replay, through the command line."""

import gc
import io
import json
import re
import shlex
import signal
import subprocess
import weakref
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest

from eddyline_worker.cli import dispatch, steer
from eddyline_worker.config import loading, secrets
from eddyline_worker.config.settings import Connection, ModelShape, Service, flag
from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client import admin
from eddyline_worker.kafka.client.clients import Clients
from eddyline_worker.telemetry import logs
from eddyline_worker.telemetry.memory import memory_limit
from testkit.broker import free_port
from testkit.trial import EDDYLINE, Worker


@pytest.fixture
def eddyline(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = dispatch.main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    on_sigterm = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_sigterm)


def write_readings(path, count=6000):
    rng = np.random.default_rng(0)
    small = rng.random(count) < 0.1
    temp = rng.normal(50 + 30 * small + 4 * small * (np.arange(count) >= 5000))
    rows = zip(temp, rng.normal(9 - 5 * small), strict=True)
    path.write_text(
        "machine,temp,\x1b[2Jflow\n" + "".join(f"m{i % 2},{t},{f}\n" for i, (t, f) in enumerate(rows))
    )


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "e.toml").write_text(
        'brokers = "file:1"\nchunk-size = 10\nreference_size = 100\nmodel_per = "key"\ntopic = "a"\n'
        '[kafka]\nsasl.username = "file"\n"linger.ms" = 7\nsocket.keepalive.enable = true\n',
        encoding="utf-8-sig",
    )
    monkeypatch.setenv("EDDYLINE_CHUNK_SIZE", "20")
    monkeypatch.setenv("EDDYLINE_REFERENCE_SIZE", "200")
    monkeypatch.setenv("EDDYLINE_KAFKA_SASL_USERNAME", "a=b,c")
    flags = dispatch._build_parser().parse_args(
        ["run", "--config", str(tmp_path / "e.toml"), "--chunk-size", "30"]
    )
    sections = (Connection, ModelShape, Service)
    known = {setting.name for setting in loading.settings_of(sections)}
    connection, shape, service = loading.load(sections, flags, known)
    assert (shape.chunk_size, shape.reference_size, shape.model_per, service.topic) == (
        30,
        200,
        "key",
        ("a",),
    )
    assert connection.kafka == {"sasl.username": "a=b,c", "linger.ms": "7", "socket.keepalive.enable": "true"}


RUN = "run --brokers 127.0.0.1:1 --topic t"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "choose a command"),
        ("run --topic t", "--brokers is required"),
        (f"{RUN} --chunk-size many", "--chunk-size cannot be 'many'"),
        (f"{RUN} --chunk-size 0", "--chunk-size cannot be '0'"),
        (f"{RUN} --false-event-rate nan", "--false-event-rate cannot be"),
        (f"{RUN} --model-per machine", "choose from"),
        (f"{RUN} --group a/b", "a Kafka name"),
        (f"{RUN} --chunk-sise 5", "unexpected --chunk-sise"),
        (f"{RUN} --expire-seconds 5", "needs --model-per key"),
        (f"{RUN} --reference-file absent.csv", "absent.csv"),
        (f"{RUN} --kafka isolation.level=read_uncommitted", "isolation.level cannot be set"),
        (f"{RUN} --kafka topic.acks=0", "cannot be set"),
        (f"{RUN} --kafka no.such=1", "no.such"),
        (f"{RUN} --kafka sasl.password hunter22", "unexpected argument"),
        (f"{RUN} --config typo.toml", "did you mean chunk_size"),
        (f"{RUN} --config absent.toml", "absent.toml"),
        ("replay typo.toml --assignments typo.toml", "would be overwritten"),
        ("replay typo.toml --model-per key", "needs --key-field"),
    ],
)
def test_bad_usage_gets_one_line_and_exit_code_2(eddyline, arguments, cause):
    Path("typo.toml").write_text("chunk_sise = 5")
    code, _, errors = eddyline(*arguments.split())
    (line,) = errors.splitlines()
    assert code == 2 and cause in line and "hunter22" not in line


@pytest.mark.parametrize(
    "arguments",
    [
        "--kafka sasl.password=hunter22 run",
        "--kafka=sasl.password=hunter22 run",
        "--registry-auth me:hunter22 run",
        "--kafka sasl.pasword=hunter22 run",
        f"{RUN} --kafka sasl.password:hunter22",
        f"{RUN} --kafka sasl.password:hunter22=",
        f"{RUN} --kafka linger.ms=x,sasl.password=hunter22",
        f"{RUN} --sasl.password=hunter22",
        f"{RUN} --sasl-password:hunter22",
        f"{RUN} --group sasl.password=hunter22",
        f"{RUN} --chunk-size sasl.oauthbearer.client.secret=hunter22",
        "run --topic t --brokers me:hunter22@127.0.0.1:1 --model-per me:hunter22@127.0.0.1:1",
        "recover sasl.password=hunter22 --brokers 127.0.0.1:1 --topic t",
        "recover --kafka sasl.password= hunter22 --brokers 127.0.0.1:1 --topic t",
        "replay --registry-auth me:hunter22",
    ],
)
def test_a_slip_never_prints_the_password(eddyline, monkeypatch, arguments):
    monkeypatch.setattr(secrets, "_secrets", {})
    code, shown, errors = eddyline(*arguments.split())
    assert code == 2 and errors and "hunter22" not in shown + errors


def test_the_variables_of_kubernetes_services_are_ignored(monkeypatch):
    for service in ("EDDYLINE", "EDDYLINE_METRICS", "EDDYLINE_KAFKA", "EDDYLINE_KAFKA_0"):
        for suffix in (
            "SERVICE_HOST",
            "SERVICE_PORT",
            "SERVICE_PORT_HTTP",
            "PORT_80_TCP_ADDR",
            "PORT_80_TCP_PORT",
        ):
            monkeypatch.setenv(f"{service}_{suffix}", "80")
        for suffix in ("PORT", "PORT_80_TCP"):
            monkeypatch.setenv(f"{service}_{suffix}", "tcp://10.0.0.7:80")
    monkeypatch.setenv("EDDYLINE_KAFKA_SASL_KERBEROS_SERVICE_NAME", "kafka")
    sections = (Connection, Service)
    known = {setting.name for setting in loading.settings_of(sections)}
    connection, service = loading.load(sections, dispatch._build_parser().parse_args(RUN.split()), known)
    assert (connection.kafka, service.metrics_port) == ({"sasl.kerberos.service.name": "kafka"}, None)


@pytest.mark.parametrize(
    "command",
    ["- --assignments in.csv < in.csv", "in.csv --events link.csv", "in.csv --assignments - >> in.csv"],
)
def test_replay_never_writes_to_its_input(tmp_path, command):
    write_readings(tmp_path / "in.csv", 100)
    (tmp_path / "link.csv").hardlink_to(tmp_path / "in.csv")
    before = (tmp_path / "in.csv").read_bytes()
    line = f"{shlex.join(EDDYLINE)} replay {command}"
    result = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "would be overwritten" in result.stderr
    assert (tmp_path / "in.csv").read_bytes() == before


def test_sigterm_during_start_up_exits_0(tmp_path):
    worker = Worker(
        [*EDDYLINE, "run", "--brokers", f"127.0.0.1:{free_port()}", "--topic", "t"], None, tmp_path / "log"
    )
    worker.wait_until_unready("starting")
    worker.stop()


@pytest.mark.parametrize(
    ("cgroup", "files", "limit"),
    [
        ("0::/pod/worker", {"pod/worker/memory.max": "max", "pod/memory.max": "3000"}, 3000),
        ("0::/", {"memory.max": "2000"}, 2000),
        ("4:cpu,memory:/docker/1", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("0::/", {"memory.max": "max"}, 8192),
    ],
)
def test_the_memory_limit_is_the_least_that_applies(tmp_path, cgroup, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroup, "proc/meminfo": "MemTotal: 8 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limit(tmp_path) == limit


@pytest.mark.parametrize(("typed", "goes_on"), [("y\n", True), ("\n", False), ("", False)])
def test_reset_asks_before_it_drops_several_models(monkeypatch, capsys, typed, goes_on):
    terminal = io.StringIO(typed)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    with nullcontext() if goes_on else pytest.raises(EddylineError, match="nothing was reset"):
        steer._confirm_reset(["t/key/a", "t/key/b"])
    assert "2 models have learned: t/key/a, t/key/b" in capsys.readouterr().err


def test_a_misspelt_variable_is_refused(eddyline, monkeypatch):
    monkeypatch.setenv("EDDYLINE_HOME", "meant for another program")
    monkeypatch.setenv("EDDYLINE_CHUNKSIZE", "100")
    code, _, errors = eddyline("replay", "any.csv")
    assert code == 2 and "did you mean EDDYLINE_CHUNK_SIZE" in errors


def test_an_unreachable_broker_gets_one_line_and_exit_code_1(eddyline, monkeypatch):
    monkeypatch.setattr(admin, "REQUEST_SECONDS", 1)
    code, _, errors = eddyline("run", "--brokers", f"127.0.0.1:{free_port()}", "--topic", "t")
    (line,) = errors.splitlines()
    assert code == 1 and "cannot reach Kafka" in line and "refused" in line


def test_an_outage_leaves_no_clients_behind(monkeypatch):
    monkeypatch.setattr(admin, "REQUEST_SECONDS", 0.05)
    unreachable = admin.Admin(Clients(Connection(brokers=f"127.0.0.1:{free_port()}"), "g"))
    made = []
    make = unreachable.clients.admin
    monkeypatch.setattr(unreachable.clients, "admin", lambda: made.append(weakref.ref(new := make())) or new)
    gc.disable()  # as good as: an idle worker allocates too little to set it off
    try:
        for ask in [unreachable.describe, unreachable.config, lambda topic: unreachable.ends(topic, [0])]:
            with suppress(TryLaterError):
                ask("t")
        assert [client() is not None for client in made] == [False, False, True]
    finally:
        gc.enable()


def test_logs_hide_secrets_and_control_characters(eddyline, capsys):
    eddyline("run", "--brokers", "b", "--kafka", "ssl.key.password=s3cr3t-value")
    logs.log.error("s3cr3t-value at https://me:pass@registry/ \x1b[2J\nforged")
    assert capsys.readouterr().err.endswith(r"*** at https://***@registry/ \x1b[2J\nforged" + "\n")


def test_replay_numbers_rows_from_zero_and_lists_what_it_rejects(eddyline):
    write_readings(Path("pump.csv"))
    lines = Path("pump.csv").read_text().splitlines()
    lines[1001] = "m0,broken,1"
    Path("pump.csv").write_text("\n".join(lines))
    code, shown, _ = eddyline(
        "replay", "pump.csv", "--assignments", "a", "--events", "e", "--dead-letters", "d"
    )
    assignments, (event,), (letter,) = ([*map(json.loads, Path(n).read_text().splitlines())] for n in "aed")
    assert code == 0 and event["summary"].replace("\x1b", "\\x1b") in shown and "\x1b" not in shown
    assert [a["offset"] for a in assignments] == [*range(1000), *range(1001, 6000)]
    assert (letter["offset"], letter["reason"]) == (1000, "not_numbers")
    assert (event["id"], event["features"][0]["name"]) == ("eddyline/pump/0/0", "temp")
    assert all(example["offset"] >= 5000 for example in event["examples"])


def test_replay_by_key_and_of_a_file_too_short_to_test(eddyline):
    write_readings(Path("pump.csv"), 3000)
    flags = "--model-per", "key", "--key-field", "machine", "--assignments", "-"
    code, shown, errors = eddyline("replay", "pump.csv", *flags)
    last = json.loads(shown.splitlines()[-1])
    assert (code, last["model"], last["seq"]) == (0, "pump/key/m1", 1499)
    assert "2 of 2 models are too short" in errors and "--reference-size 500 --chunk-size 125" in errors


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")
def test_replay_fails_when_its_last_write_does(eddyline):
    write_readings(Path("readings.csv"))
    code, _, errors = eddyline("replay", "readings.csv", "--assignments", "/dev/full")
    assert code == 1 and "No space left" in errors.splitlines()[-1]


def test_the_manual_lists_every_setting_and_no_other():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    sections = [section for command in dispatch.COMMANDS.values() for section in command.sections]
    flags = {flag(s.name) for s in loading.settings_of(sections) if not s.extra.get("positional")}
    assert set(re.findall(r"`(--[a-z-]+)", manual)) - {
        "--help",
        "--no-follow",
        "--no-metrics-keys",
    } == flags | {
        "--config",
        "--log-format",
        "--log-level",
    }
