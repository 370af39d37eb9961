"""The pictures of whole models, and of an episode's rows in two dimensions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from eddyline.arrays import Floats
from eddyline.cae import Clusterer
from eddyline_worker.outputs.events import clock_time
from eddyline_worker.report.drawing import (
    AFTER,
    BEFORE,
    COLOURS,
    DAY,
    DRIFT,
    INK,
    REST,
    image,
    is_time,
    label_x_axis,
    short,
)
from eddyline_worker.report.episode import Episode
from eddyline_worker.report.history import DRIFTING, THETA, UNNAMED, Timeline
from eddyline_worker.report.views import Comparison, overview

MOST_MAP_ROWS = 24
MOST_ARROWS = 40


def episodes_by_field(episodes: list[Episode], fields: list[str]) -> str:
    """A bar for each episode, in its field's band."""
    windows = [(episode.started.window, (episode.ended or episode.started).window) for episode in episodes]
    times = np.array([[at.timestamp() if at else np.nan for at in (a.start, b.end)] for a, b in windows])
    is_timed = bool(is_time(times).all() and np.ptp(times) >= 10)
    spans = times / DAY if is_timed else np.array([[a.first_seq, b.last_seq] for a, b in windows], np.float64)
    spans[[episode.ended is None for episode in episodes], 1] = spans.max()
    figure = Figure(figsize=(9, 1.1 + 0.26 * len(fields)), layout="constrained")
    axes = figure.subplots()
    for severity, colour in (("warning", AFTER), ("critical", DRIFT)):
        chosen = [
            i for i, e in enumerate(episodes) if e.started.severity == severity and e.started.field in fields
        ]
        bands = [fields.index(episodes[i].started.field) for i in chosen]
        axes.hlines(bands, spans[chosen, 0], spans[chosen, 1], colors=colour, linewidths=7, alpha=0.35)
        # A short episode would have no width.
        axes.plot(
            spans[chosen, 0], bands, "|", color=colour, markersize=11, markeredgewidth=1.5, label=severity
        )
    axes.set_yticks(range(len(fields)), [short(name, 30) or "the stream" for name in fields])
    axes.set_ylim(len(fields) - 0.4, -0.6)
    label_x_axis(axes, is_timed)
    figure.legend(loc="outside upper right", ncols=2)
    return image(figure)


def palette(timeline: Timeline) -> dict[int, str]:
    named = [cluster for cluster in timeline.notable() if cluster != UNNAMED]
    return dict(zip(sorted(named[: len(COLOURS)]), COLOURS, strict=False))


def network(clusterer: Clusterer, rows: Floats, names: Sequence[str], colours: dict[int, str]) -> str:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    view = overview(rows, names)
    points, nodes, clusters = view(rows), view(clusterer.nodes()), clusterer.node_clusters()
    _dots(axes, points, REST, "rows")
    edges = list(nodes[clusterer.edges()])
    axes.add_collection(LineCollection(edges, colors=INK, linewidths=0.4, alpha=0.25, rasterized=True))
    for cluster, colour in colours.items():
        _dots(axes, nodes[clusters == cluster], colour, f"cluster {cluster}", size=24)
    _dots(axes, nodes[~np.isin(clusters, list(colours))], "#6e7781", "other nodes", size=14)
    _frame(axes, view.labels, points)
    figure.legend(loc="outside right upper")
    return image(figure)


def timeline_charts(timeline: Timeline, colours: dict[int, str]) -> str:
    """The drift map above the shares, on one axis of rows."""
    clusters = sorted(list(filter(timeline.was_tested, timeline.notable()))[:MOST_MAP_ROWS])
    map_height = 0.5 + 0.22 * len(clusters)
    figure = Figure(figsize=(9, map_height + 3.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[map_height, 2.4])
    if clusters:
        _drift_map(above, timeline, clusters)
    else:
        above.set_visible(False)
    _shares(below, timeline, colours)
    below.set(xlim=(0, timeline.rows), xlabel="rows seen by the model")
    below.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    below.xaxis.set_major_formatter(lambda rows, _: _row_and_time(timeline, rows))
    return image(figure)


def _row_and_time(timeline: Timeline, rows: float) -> str:
    known = is_time(timeline.marks[:, 1])
    if not known.any():
        return f"{rows:,.0f}"
    day, time, _ = clock_time(float(np.interp(rows, *timeline.marks[known].T))).split()
    return f"{rows:,.0f}\n{day}\n{time[:5]} UTC"


def _drift_map(axes: Axes, timeline: Timeline, clusters: list[int]) -> None:
    theta = np.array([timeline.series(cluster, THETA) for cluster in clusters])
    drifting = np.array([timeline.series(cluster, DRIFTING) for cluster in clusters]) > 0
    bands = np.arange(len(clusters) + 1)
    # The scales start below zero, so that a θ of zero still has a colour.
    for values, colours, lowest in (
        (theta, "Blues", -0.15),
        (np.where(drifting, theta, np.nan), "Reds", -1.2),
    ):
        axes.pcolormesh(timeline.edges, bands, values, cmap=colours, vmin=lowest, vmax=1, rasterized=True)
    axes.hlines(bands, 0, timeline.rows, colors="white", linewidths=1.5)
    axes.set_yticks(bands[:-1] + 0.5, ["no cluster" if c == UNNAMED else f"cluster {c}" for c in clusters])
    axes.set_ylim(len(clusters), 0)
    axes.set_title("Drift", loc="left", weight="bold")
    key = [Patch(color=DRIFT, label="drifting"), Patch(color="#c6dbef", label="steady")]
    axes.legend(handles=key, loc="upper left", bbox_to_anchor=(1, 1))


def _shares(axes: Axes, timeline: Timeline, colours: dict[int, str]) -> None:
    for cluster, colour in colours.items():
        shares = timeline.shares(cluster)
        axes.stairs(shares, timeline.edges, baseline=None, color=colour, lw=1.4, label=f"cluster {cluster}")
    # A square-root axis gives small clusters room.
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    axes.set(yticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1], ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Share of the rows", loc="left", weight="bold")
    if colours:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def before_and_after(comparison: Comparison) -> str:
    before, was_inside, after, inside, drifted, prototypes, labels = comparison
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    _dots(left, before[~was_inside], REST, "other rows")
    _dots(left, before[was_inside], BEFORE, "affected rows, before", size=10)
    _dots(right, after[~inside & ~drifted], REST, "")
    _dots(right, after[inside & ~drifted], AFTER, "affected rows, after", size=10)
    _dots(right, after[drifted], DRIFT, "drifted rows, with an arrow from the nearest prototype", size=14)
    step = max(1, -(-int(drifted.sum()) // MOST_ARROWS))
    for start, end in zip(prototypes[drifted][::step], after[drifted][::step], strict=True):
        arrow = {"arrowstyle": "->", "color": INK, "linewidth": 0.6, "alpha": 0.5, "shrinkA": 0}
        right.annotate("", tuple(end), tuple(start), arrowprops=arrow).set_in_layout(False)
    for axes, title in ((left, "Before"), (right, "After")):
        _frame(axes, labels, np.concatenate([before, after]), must_show=after[drifted])
        axes.set_title(title, loc="left", weight="bold")
    right.set_ylabel("")
    figure.legend(loc="outside lower center", ncols=4)
    return image(figure)


def _dots(axes: Axes, points: Floats, colour: str, label: str, size: int = 5) -> None:
    if len(points):
        x, y = points.T
        axes.scatter(x, y, s=size, c=colour, label=label, linewidths=0, zorder=size / 5, rasterized=True)


def _frame(axes: Axes, labels: tuple[str, str], points: Floats, must_show: Floats | None = None) -> None:
    """Label the axes, and leave out the few wild points that would squeeze the rest into a corner."""
    low, high = np.percentile(points, [0.5, 99.5], axis=0, method="nearest")
    if must_show is not None and len(must_show):
        least, most = np.percentile(must_show, [5, 95], axis=0, method="nearest")
        low, high = np.minimum(low, least), np.maximum(high, most)
    reach = (high - low) / 2
    near = points[((points >= low - reach) & (points <= high + reach)).all(axis=1)]
    low, high = np.vstack([near, low]).min(axis=0), np.vstack([near, high]).max(axis=0)
    margin = np.where(high > low, (high - low) * 0.04, np.maximum(np.abs(high) * 0.01, 1))
    x, y = (short(label) for label in labels)
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
    axes.set(xlabel=x, ylabel=y)
    if not y:
        axes.set_yticks([])
