"""Records of a model's past that stay the same size however long the stream is."""

from collections import defaultdict

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.monitor import Event, Monitor

BINS = 160
MOST_CLUSTERS = 100
SAMPLE_ROWS = 3000
SAMPLE_VALUES = 2_000_000

UNNAMED = -1  # the map's row for episodes with no cluster: a new group, or the whole stream
COUNT, THETA, DRIFTING = range(3)


class Timeline:
    """Each cluster's count, highest θ and drift flag, in bins of rows. Bins double in width as they fill."""

    def __init__(self, chunk_size: int) -> None:
        self.bin_rows = chunk_size
        self.rows = self.chunks_tested = 0
        self.totals = np.zeros(BINS)
        self.marks = np.full((BINS, 2), np.nan)  # a row of each bin, and its time
        self.clusters: dict[int, Floats] = defaultdict(_empty_track)

    def record(self, monitor: Monitor, clusters: Ints, times: Floats) -> int:
        """Add the latest rows, and return how many chunks they completed."""
        self.rows = monitor.rows_seen
        while self.rows > BINS * self.bin_rows:
            self._coarsen()
        bins = np.arange(self.rows - len(clusters), self.rows) // self.bin_rows
        firsts = np.flatnonzero((np.diff(bins, prepend=-1) > 0) & np.isnan(self.marks[bins, 1]))
        self.marks[bins[firsts]] = np.column_stack([self.rows - len(clusters) + firsts, times[firsts]])
        labelled = clusters >= 0
        self.totals += np.bincount(bins[labelled], minlength=BINS)
        for cluster in np.unique(clusters[labelled]).tolist():
            if cluster in self.clusters or len(self.clusters) < MOST_CLUSTERS:
                self.clusters[cluster][COUNT] += np.bincount(bins[clusters == cluster], minlength=BINS)
        tested = monitor.chunks_tested - self.chunks_tested
        if tested:
            self.chunks_tested = monitor.chunks_tested
            self._record_test(monitor, slice(bins[0], max(bins[0] + 1, bins[-1])))
        return tested

    def _record_test(self, monitor: Monitor, at: slice) -> None:
        status = monitor.status()
        figures = [(cluster, theta, drifting) for cluster, _, theta, drifting in status.clusters]
        # An episode keeps the id it started with, which its cluster may have lost since.
        self._mark(figures + [_figures(event) for event in status.open_episodes], at)

    def record_start(self, event: Event) -> None:
        """An episode may be over before its chunk is."""
        self._mark([_figures(event)], event.window["last_seq"] // self.bin_rows)

    def _mark(self, figures: list[tuple[int, float, bool]], at: int | slice) -> None:
        for cluster, theta, drifting in figures:
            if cluster in self.clusters or len(self.clusters) < MOST_CLUSTERS * (1 + drifting):
                track = self.clusters[cluster]
                track[THETA, at] = np.fmax(track[THETA, at], theta)
                track[DRIFTING, at] = np.maximum(track[DRIFTING, at], drifting)

    def _coarsen(self) -> None:
        self.bin_rows *= 2
        self.marks = np.pad(self.marks[::2], ((0, BINS // 2), (0, 0)), constant_values=np.nan)
        self.totals = np.pad(self.totals[::2] + self.totals[1::2], (0, BINS // 2))
        for cluster, track in self.clusters.items():
            merged = _empty_track()
            merged[:, : BINS // 2] = np.fmax(track[:, ::2], track[:, 1::2])
            merged[COUNT, : BINS // 2] = track[COUNT, ::2] + track[COUNT, 1::2]
            self.clusters[cluster] = merged

    @property
    def edges(self) -> Ints:
        """The rows at which the used bins start, and the end of the last."""
        return np.append(np.arange(0, self.rows, self.bin_rows), self.rows)

    def series(self, cluster: int, part: int) -> Floats:
        return self.clusters[cluster][part, : len(self.edges) - 1]

    def shares(self, cluster: int) -> Floats:
        """NaN before the cluster's first row, and in a bin of so few rows that it would only add a spike."""
        counts, totals = self.series(cluster, COUNT), self.totals[: len(self.edges) - 1]
        return counts / np.where((totals >= self.bin_rows / 4) & (counts.cumsum() > 0), totals, np.nan)

    def was_tested(self, cluster: int) -> bool:
        return not np.isnan(self.clusters[cluster][THETA]).all()

    def notable(self) -> list[int]:
        """The clusters that drifted, then the largest."""

        def rank(cluster: int) -> tuple[bool, float]:
            return not self.clusters[cluster][DRIFTING].any(), -self.clusters[cluster][COUNT].sum()

        return sorted(self.clusters, key=rank)


def _figures(event: Event) -> tuple[int, float, bool]:
    return UNNAMED if event.cluster is None else event.cluster, event.theta, True


def _empty_track() -> Floats:
    track = np.zeros((3, BINS))
    track[THETA] = np.nan  # not tested
    return track


class Reservoir:
    """A random sample of a stream. Each row has the same chance, which halves whenever the sample fills."""

    def __init__(self, width: int) -> None:
        self.rows: Floats = np.empty((0, width))
        self._most = min(SAMPLE_ROWS, SAMPLE_VALUES // max(width, 1))
        self._chance = 1.0
        self._random = np.random.default_rng(0)

    def add(self, values: Floats) -> None:
        chosen = values[self._random.random(len(values)) < self._chance]
        if len(chosen):
            self.rows = np.concatenate([self.rows, chosen])
        while len(self.rows) > self._most:
            self._chance /= 2
            self.rows = self.rows[self._random.random(len(self.rows)) < 0.5]
