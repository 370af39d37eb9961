"""The `eddyline` command. A subcommand's module is imported only when it runs, so --help is quick."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, NoReturn

from eddyline_worker.config import loading, secrets
from eddyline_worker.config import settings as s
from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.config.loading import Section
from eddyline_worker.errors import EddylineError, TryLaterError, UsageError
from eddyline_worker.telemetry import logs


class Subcommand(NamedTuple):
    function: str  # module:name within this package; it is called with one struct per section
    summary: str
    sections: tuple[Section, ...]


_MODELS = (s.ModelShape, s.ModelPolicy, InputSettings)
_LIVE = (s.Connection, s.Group)
_STEER = (s.Steer, *_LIVE, s.OutputTopics)

COMMANDS = {
    "demo": Subcommand("demo:demo", "watch a planted drift being found, with no set-up", (s.Demo,)),
    "run": Subcommand(
        "run:run",
        "run the worker",
        (*_LIVE, s.Service, s.OutputTopics, *_MODELS, RegistrySettings, FileSettings),
    ),
    "replay": Subcommand(
        "replay:replay", "run the same models on a file", (s.Replay, s.Group, *_MODELS, FileSettings)
    ),
    "feed": Subcommand(
        "feed:feed", "publish a file's rows", (s.Feed, s.Connection, InputSettings, FileSettings)
    ),
    "events": Subcommand(
        "events:events", "follow the drift events", (s.Follow, s.Connection, s.OutputTopics)
    ),
    "explain": Subcommand(
        "explain:explain",
        "show an event and the records behind it",
        (s.Explain, s.Connection, s.OutputTopics, RegistrySettings),
    ),
    "notify": Subcommand(
        "notify:notify", "send open episodes to Alertmanager", (s.Notify, s.Connection, s.OutputTopics)
    ),
    "inspect": Subcommand("inspect:inspect", "list the models, or show one", (s.Inspect, *_LIVE)),
    "reset": Subcommand("steer:reset", "make a model forget everything", _STEER),
    "pin": Subcommand("steer:pin", "freeze a model's reference", _STEER),
    "accept": Subcommand("steer:accept", "take a model's present as normal", _STEER),
    "recover": Subcommand(
        "recover:recover", "repair state that a worker refused", (s.Recover, *_LIVE, s.OutputTopics)
    ),
    "warm-up": Subcommand("warm_up:warm_up", "compile the kernels ahead of the first record", ()),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # The word in a command's place is not repeated: it may be the value of a misplaced option.
        if "invalid choice" in message:
            message = f"the command must come first, and be one of {', '.join(COMMANDS)}"
        raise UsageError(f"{message}; see {self.prog} --help")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="eddyline", description="Cluster a Kafka stream and report which cluster drifted.")
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            usage=f"eddyline {name} [options]",
            epilog="Each option is also an EDDYLINE_* variable and a key in the --config file.",
            allow_abbrev=False,
        )
        loading.add_flags(subparser, (*command.sections, s.LogSettings))
    return parser


def _dispatch(arguments: Sequence[str] | None) -> None:
    secrets.hide_in_arguments(sys.argv[1:] if arguments is None else arguments)
    parser = _build_parser()
    flags, extras = parser.parse_known_args(arguments)
    if extras:
        # Only a flag's name is repeated: a stray value may be a password.
        what = extras[0].split("=")[0] if extras[0].startswith("--") else "argument"
        raise UsageError(f"unexpected {what}; see eddyline {flags.command or 'COMMAND'} --help")
    if flags.version:
        print(import_module("importlib.metadata").version("eddyline"))
        return
    if not flags.command:
        raise UsageError(f"choose a command: {', '.join(COMMANDS)}")
    command = COMMANDS[flags.command]
    every_section = [section for other in COMMANDS.values() for section in other.sections]
    known = {setting.name for setting in loading.settings_of([s.LogSettings, *every_section])}
    log_settings, *sections = loading.load((s.LogSettings, *command.sections), flags, known)
    assert isinstance(log_settings, s.LogSettings)
    logs.start(log_settings)
    if flags.command == "run":
        # Until the worker joins the group it owns nothing, so there is nothing to hand over.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    module, function = command.function.split(":")
    getattr(import_module(f"eddyline_worker.cli.{module}"), function)(*sections)


def main(arguments: Sequence[str] | None = None) -> int:
    # The matrices are small, so BLAS threads would only take cores from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A batch makes many thousands of small objects and no cycles, so frequent collections are wasted.
    gc.set_threshold(200_000)
    logs.start(s.LogSettings())
    try:
        _dispatch(arguments)
    except EddylineError as error:
        logs.log.error("%s", error)
        return error.exit_code
    except BrokenPipeError:
        # The reader, such as head, closed the pipe. Redirect, or Python reports it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TryLaterError, OSError) as error:
        logs.log.error("%s", error)
        return 1
    except MemoryError:
        logs.log.error("there is not enough memory for the models; nothing that was committed is lost")
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        logs.log.exception("Eddyline failed unexpectedly")
        return 1
    return 0
