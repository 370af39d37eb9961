"""Labelled incidents: the worker's pages, beside those of PCA and river's detectors.

Each stream is a Parquet file with a time column `ts`. Its schema's metadata has, under `trial`, a JSON
object: `incidents` as [first row, last row, fields], `scored_from`, and `grace` in rows.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.drift import row_peers
from testkit.trial import EDDYLINE

# For each group: its files, and whether the worker gets the rows before the scored ones as a training file.
GROUPS = {
    "Servers": ("incidents/*.parquet", False),
    "Tennessee Eastman": ("plant/tep_*.parquet", True),
    "BATADAL": ("plant/batadal_*.parquet", True),
}
# A peer's alarm is a page if this many rows have passed without one. Each peer gets the best of these.
QUIET_ROWS = (10, 30, 120, 500)

Page = tuple[int, str | None]  # its row, and the field that it blames


class Stream(NamedTuple):
    frame: pd.DataFrame
    incidents: list[tuple[int, int, list[str]]]
    scored_from: int
    grace: int

    @classmethod
    def read(cls, path: Path) -> "Stream":
        return cls(pd.read_parquet(path), **json.loads(pq.read_schema(path).metadata[b"trial"]))


@dataclass
class Score:
    delays: list[int] = field(default_factory=list)
    named: list[bool] = field(default_factory=list)
    outside: int = 0

    @classmethod
    def of(cls, streams: list[Stream], pages: list[list[Page]]) -> "Score":
        score = cls()
        for stream, every in zip(streams, pages, strict=True):
            scored, inside = [page for page in every if page[0] >= stream.scored_from], set()
            for first, last, fields in stream.incidents:
                hits = [k for k, (row, _) in enumerate(scored) if first <= row <= last + stream.grace]
                inside.update(hits)
                if hits:
                    row, blamed = scored[hits[0]]
                    score.delays.append(row - first)
                    score.named += [blamed in fields] * bool(fields)
            score.outside += len(scored) - len(inside)
        return score

    def cells(self) -> list[object]:
        delay = f"{np.median(self.delays):g}" if self.delays else ""
        named = f"{sum(self.named)} of {len(self.named)}" if self.named else ""
        return [len(self.delays), self.outside, delay, named]


def worker_pages(stream: Stream, trained: bool) -> list[Page]:
    split = stream.scored_from * trained
    with tempfile.TemporaryDirectory() as folder:
        rows, training = Path(folder, "rows.parquet"), Path(folder, "training.parquet")
        stream.frame[split:].to_parquet(rows, index=False)
        stream.frame[:split].to_parquet(training, index=False)
        command = [*EDDYLINE, "replay", rows, "--time-field", "ts", "--events", "-"]
        done = subprocess.run(
            command + ["--reference-file", training] * trained, capture_output=True, text=True, check=True
        )
    return [
        (split + event["window"]["last_seq"], event["features"][0]["name"] if event["features"] else None)
        for event in map(json.loads, done.stdout.splitlines())
        if event["status"] == "started"
    ]


def peer_scores(peer: row_peers.Peer, streams: list[Stream]) -> Iterator[Score]:
    """One for each of its settings, which all the streams share."""
    frames = [stream.frame.drop(columns="ts") for stream in streams]
    runs = [peer(frame.to_numpy(float), s.scored_from) for frame, s in zip(frames, streams, strict=True)]
    for alarms in zip(*runs, strict=True):
        for quiet in QUIET_ROWS:
            pages = []
            for frame, (rows, blamed) in zip(frames, alarms, strict=True):
                is_page = np.diff(rows, prepend=-quiet - 1) > quiet
                pages.append(list(zip(rows[is_page].tolist(), frame.columns[blamed[is_page]], strict=True)))
            yield Score.of(streams, pages)


def table(folder: Path) -> Iterator[list[object]]:
    yield ["Streams", "Detector", "Found", "Pages outside", "Median delay (rows)", "Right field first"]
    for group, (pattern, trained) in GROUPS.items():
        streams = [Stream.read(path) for path in sorted(folder.glob(pattern))]
        own = Score.of(streams, [worker_pages(stream, trained) for stream in streams])
        yield [f"{group}: {sum(len(s.incidents) for s in streams)} incidents", "Eddyline", *own.cells()]
        for name, peer in row_peers.PEERS.items():
            best = min(
                peer_scores(peer, streams),
                key=lambda s: (max(s.outside - own.outside, 0), -len(s.delays), np.median(s.delays or 0)),
            )
            yield ["", name, *best.cells()]
