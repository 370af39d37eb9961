"""`eddyline replay`: the worker's decoding and models on a file, with no broker."""

import os
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import msgspec
import numpy as np

from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.config.settings import Group, ModelPolicy, ModelShape, Replay, check_models
from eddyline_worker.engine.effects import Effects
from eddyline_worker.engine.engine import Engine
from eddyline_worker.engine.models import Models
from eddyline_worker.engine.monitors import fitted_to_reference, monitor_maker
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.inputs.batch import Batch, Message, Reject
from eddyline_worker.inputs.files import open_table
from eddyline_worker.inputs.inference.infer import infer_layout
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.outputs.assignments import encode_assignments
from eddyline_worker.outputs.events import describe_event, event_message
from eddyline_worker.report import ReplayReport
from eddyline_worker.telemetry.logs import log, printable

_REJECTS_LOGGED = 5


def replay(
    options: Replay,
    group: Group,
    shape: ModelShape,
    policy: ModelPolicy,
    inputs: InputSettings,
    files: FileSettings,
) -> None:
    check_models(shape, policy)
    if shape.model_per == "key" and not inputs.key_field:
        raise UsageError("--model-per key needs --key-field, to say which column is the key")
    _check_paths(options, policy)

    def infer(sample: Sequence[Message]) -> Layout:
        layout = infer_layout(sample, inputs, RegistrySettings(), shape.model_per, more_may_come=False)
        return fitted_to_reference(layout, policy, inputs, files)

    with ExitStack() as stack:
        table = stack.enter_context(open_table(options.file, inputs, files, infer))
        log.info("%s", table.layout.describe())
        topic = options.topic or (
            "features" if options.file == "-" else Path(options.file).name.split(".")[0]
        )
        new_monitor = monitor_maker(shape, policy, table.layout, inputs, files)
        engine = Engine(topic, 0, shape.model_per, policy, Models(), new_monitor)
        report = (
            ReplayReport(
                table.layout.names, Path(options.file).name, table.layout.left_out, table.layout.counters
            )
            if options.report
            else None
        )
        results = _Results(options, group.group, stack)
        batches = table.batches()
        # A pipe is not read ahead, since a read that blocks would keep the process from stopping.
        if Path(options.file).is_file() and options.file != "-":
            batches = _read_ahead(batches, stack.enter_context(ThreadPoolExecutor(1)))
        first_offset = 0
        for batch in batches:
            batch.offsets = first_offset + batch.sources
            results.add(first_offset, list(_process(engine, batch, report, shape.chunk_size)))
            first_offset += batch.messages
    if report and options.report:
        from eddyline_worker.report.page import write_page  # its libraries are an extra, and slow to import

        report.add_left_out(model.monitor for model in engine.models.by_name.values())
        write_page(report, options.report)
    results.conclude()
    _explain_short(engine.models, shape)


def _check_paths(options: Replay, policy: ModelPolicy) -> None:
    written = [
        Path(p)
        for p in (options.assignments, options.events, options.dead_letters, options.report)
        if p and p != "-"
    ]
    taken = {_identity(path) for path in (options.file, policy.reference_file) if path}
    if "-" in (options.assignments, options.events, options.dead_letters) and _identity_of(
        sys.stdout
    ) in taken - {None}:
        raise UsageError("standard output is the input file, which would be overwritten")
    for path in written:
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
        is_inside = any(
            it and Path(it).resolve() in path.resolve().parents
            for it in (options.file, policy.reference_file)
        )
        if is_inside:
            raise UsageError(f"{path} is in a folder that is read, where it would be taken for data")
        if _identity(str(path)) in taken - {None}:
            raise UsageError(f"{path} is also an input or another output, and would be overwritten")
        taken.add(_identity(str(path)))


def _identity(path: str) -> object:
    """The same for every name of a regular file, links and standard input included. Otherwise None."""
    if path == "-":
        return _identity_of(sys.stdin)
    return _inode(Path(path).stat()) if Path(path).exists() else Path(path).resolve()


def _identity_of(stream: TextIO) -> object:
    try:
        return _inode(os.fstat(stream.fileno()))
    except (OSError, ValueError):  # it is closed, or not a file
        return None


def _inode(status: os.stat_result) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _process(engine: Engine, batch: Batch, report: ReplayReport | None, chunk_size: int) -> Iterator[Effects]:
    # The report follows each model chunk by chunk.
    for part in _split(batch, chunk_size * max(len(engine.models.by_name), 1) if report else None):
        yield (effects := engine.process(part))
        if report:
            report.observe(effects)


def _read_ahead(batches: Iterator[Batch], reader: ThreadPoolExecutor) -> Iterator[Batch]:
    """Reading a batch takes about as long as learning one, so a second core does it meanwhile."""
    coming = reader.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = reader.submit(next, batches, None)
        yield batch


def _write_behind(write: Callable[[bytes], object], stack: ExitStack) -> Callable[[bytes], object]:
    """Write on another thread. A failure is raised by the next write, or as the stack closes."""
    writer = stack.enter_context(ThreadPoolExecutor(1))
    going = writer.submit(write, b"")

    def write_next(data: bytes) -> None:
        nonlocal going
        going.result()
        going = writer.submit(write, data)

    stack.callback(write_next, b"")
    return write_next


def _split(batch: Batch, step: int | None) -> Iterator[Batch]:
    """Parts of at most `step` rows. The first has the rejects and skips."""
    if step is None:
        yield batch
        return
    for at in range(0, max(1, len(batch)), step):
        part = batch.take(np.arange(at, min(at + step, len(batch))))
        yield replace(part, rejects=[], skipped=Counter()) if at else part


class _Results:
    """Writes what the engine gives, and sums it up at the end."""

    def __init__(self, options: Replay, group: str, stack: ExitStack) -> None:
        self._group = group
        paths = options.assignments, options.events, options.dead_letters
        self._assignments, self._events, self._dead_letters = (_writer(path, stack) for path in paths)
        if options.assignments not in (None, "-"):
            self._assignments = _write_behind(self._assignments, stack)
        self._show_events = "-" not in paths
        self._counts: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()

    def add(self, first_offset: int, parts: list[Effects]) -> None:
        for reject in sorted((r for effects in parts for r in effects.batch.rejects), key=lambda r: r.source):
            self._reject(first_offset + reject.source, reject)
        for effects in parts:
            self._skipped += effects.batch.skipped
            self._counts.update(
                rows=len(effects.batch), chunks=effects.chunks_tested, events=len(effects.events)
            )
            self._assignments(encode_assignments(self._group, effects))
            for event in effects.events:
                message = event_message(self._group, event)
                self._events(msgspec.json.encode(message) + b"\n")
                if self._show_events:
                    print(printable(describe_event(message)))

    def _reject(self, offset: int, reject: Reject) -> None:
        self._counts["rejects"] += 1
        line = {"offset": offset, "row": reject.row, "reason": reject.reason, "detail": reject.detail}
        self._dead_letters(msgspec.json.encode(line) + b"\n")
        if self._counts["rejects"] <= _REJECTS_LOGGED:
            log.warning("the row at offset %d was rejected as %s: %s", offset, reject.reason, reject.detail)

    def conclude(self) -> None:
        counts = self._counts
        skipped = "".join(f", {count:,} skipped ({why})" for why, count in self._skipped.items())
        summary = f"{counts['rows']:,} rows assigned, {counts['rejects']:,} rejected{skipped}"
        if not counts["rows"]:
            raise EddylineError(f"no row could be used: {summary}")
        log.info("%s; %s", summary, f"{counts['chunks']:,} chunks tested, {counts['events']:,} drift events")
        if counts["rejects"] > _REJECTS_LOGGED:
            log.warning("--dead-letters FILE lists every rejected row with its reason")


def _explain_short(models: Models, shape: ModelShape) -> None:
    monitors = [model.monitor for model in models.by_name.values()]
    if short := [monitor.rows_seen for monitor in monitors if not monitor.chunks_tested]:
        subject = "the file is" if len(monitors) == 1 else f"{len(short)} of {len(monitors)} models are"
        reference, chunk = max(50, max(short) // 3), max(10, max(short) // 12)
        needed = f"{shape.reference_size:,} rows for the reference and {shape.chunk_size:,} for a chunk"
        fits = reference + chunk <= max(short)
        advice = (
            f"try --reference-size {reference} --chunk-size {chunk}"
            if fits
            else "even the least --reference-size needs 60"
        )
        log.warning("%s too short to test for drift, which takes %s; %s", subject, needed, advice)


def _writer(path: str | None, stack: ExitStack) -> Callable[[bytes], object]:
    if path is None:
        return lambda _: None
    return sys.stdout.buffer.write if path == "-" else stack.enter_context(Path(path).open("wb")).write
