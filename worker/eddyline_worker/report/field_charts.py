"""An episode's blamed fields: each over time, and before the episode beside during it."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eddyline.arrays import Floats, Ints, Mask
from eddyline_worker.report import drawing
from eddyline_worker.report.episode import BEFORE, DURING, Episode, Trace, blamed_fields
from eddyline_worker.report.rows import MISSING, OTHER, FieldValues
from eddyline_worker.report.views import FARTHEST

MOST_VALUES = 6  # of a category, besides "other"
TIME_BINS, VALUE_BINS = 40, 30
# With fewer rows from just before the episode, the reference stands in for them.
FEWEST_BEFORE = 30
# A histogram whose values span this ratio gets a logarithmic axis, or the smaller would be one bar.
WIDE_RATIO = 50
_ABOUT_PRESENCE = ("missing", "schema")


class Axis(NamedTuple):
    """Where each row of a trace lies."""

    x: Floats
    is_timed: bool
    periods: Ints
    affected: Mask


def field_charts(episode: Episode) -> str | None:
    trace, event = episode.trace, episode.started
    if trace is None or not len(trace.rows.seqs):
        return None
    axis = _axis(trace)
    names = [name for name in blamed_fields(event) if name in trace.rows.fields]
    if not names:
        return _volume_chart(trace, axis) if event.kind in ("volume", "silent") and axis.is_timed else None
    figure = Figure(figsize=(9, 0.5 + 2.1 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), 2, width_ratios=[2, 1], squeeze=False)
    for name, (left, right) in zip(names, panels, strict=True):
        field = trace.rows.fields[name]
        before, during = (field.values[axis.affected & (axis.periods == at)] for at in (BEFORE, DURING))
        if event.kind == "appeared":  # the group had no rows then
            before = field.values[(axis.periods == BEFORE) & ~axis.affected]
        if len(before) < FEWEST_BEFORE and name in episode.reference:
            before = episode.reference[name]
        if event.kind in _ABOUT_PRESENCE:
            _category(left, right, axis, field._replace(texts=None), before, during, [MISSING])
        elif field.texts is None:
            _number(left, right, axis, field.values, before, during)
        else:
            named = [feature.value for feature in event.features if feature.name == name and feature.value]
            _category(left, right, axis, field, before, during, named)
        _mark_episode(left, trace, axis)
        left.set_title(
            drawing.short(name, 45) + (f" per {trace.counters[name]}" if name in trace.counters else ""),
            loc="left",
            weight="bold",
        )
    return drawing.image(figure)


def _axis(trace: Trace) -> Axis:
    rows = trace.rows
    periods, affected, timed = trace.periods(rows), trace.affected.among(rows), drawing.is_time(rows.times)
    times = np.interp(rows.seqs, rows.seqs[timed], rows.times[timed]) if timed.mean() > 0.5 else np.zeros(1)
    # A stray time must not stretch the axis.
    times = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(times, 2, "edge"), 5), axis=1)
    # Rows that were sent in one burst, or out of order, are told apart better by their number.
    if np.ptp(times) >= 10 and np.corrcoef(times, rows.seqs)[0, 1] > 0.5:
        return Axis(times / drawing.DAY, True, periods, affected)
    return Axis(rows.seqs.astype(np.float64), False, periods, affected)


def _mark_episode(axes: Axes, trace: Trace, axis: Axis) -> None:
    seqs = [
        trace.first_seq,
        trace.found_seq,
        trace.rows.seqs[-1] if trace.last_seq is None else trace.last_seq,
    ]
    first, found, last = np.interp(seqs, trace.rows.seqs, axis.x)
    axes.axvspan(first, last, color=drawing.DRIFT, alpha=0.08, linewidth=0, zorder=0)
    axes.axvline(found, color=drawing.DRIFT, linewidth=0.8, linestyle="--")
    drawing.label_x_axis(axes, axis.is_timed)


def _number(left: Axes, right: Axes, axis: Axis, values: Floats, before: Floats, during: Floats) -> None:
    values, before, during = (part.clip(-FARTHEST, FARTHEST) for part in (values, before, during))
    before, during = before[~np.isnan(before)], during[~np.isnan(during)]
    parts = [part for part in (before, during) if len(part)]
    if not parts:
        right.set_visible(False)
        return
    # Each period's own extremes count, so that a few drifted rows are shown and one old outlier is not.
    ends = np.array([np.percentile(part, [0.5, 99.5], method="nearest") for part in parts])
    ends = np.append(ends, [during.min(initial=ends.min()), during.max(initial=ends.max())])
    low, high = float(ends.min()), float(ends.max())
    is_log = low > 0 and high > WIDE_RATIO * low
    margin = 0.05 * (high - low) if high - low > 1e-9 * abs(high) else max(abs(high) * 0.01, 1)
    edges = (
        np.geomspace(low / 1.2, high * 1.2, VALUE_BINS + 1)
        if is_log
        else np.linspace(low - margin, high + margin, VALUE_BINS + 1)
    )
    in_episode = axis.periods == DURING
    for chosen, colour, size in (
        (~axis.affected, drawing.REST, 3),
        (axis.affected & ~in_episode, drawing.BEFORE, 5),
        (axis.affected & in_episode, drawing.AFTER, 5),
    ):
        left.scatter(axis.x[chosen], values[chosen], s=size, c=colour, linewidths=0, rasterized=True)
    for part, colour, label in ((before, drawing.BEFORE, "before"), (during, drawing.AFTER, "during")):
        if len(part):
            shares = np.histogram(part, edges)[0] / len(part)
            right.stairs(shares, edges, fill=True, color=colour, alpha=0.65, label=label)
    if is_log:
        left.set_yscale("log")
        right.set_xscale("log")
        # The default labels are math text, which is turned off.
        for scale in (left.yaxis, right.xaxis):
            scale.set_major_formatter("{x:,g}")
            scale.set_minor_formatter("")
    else:
        right.locator_params("x", nbins=4)
    left.set_ylim(edges[0], edges[-1])
    right.yaxis.set_major_formatter(_percent)
    right.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2)


def _category(
    left: Axes, right: Axes, axis: Axis, field: FieldValues, before: Floats, during: Floats, named: list[str]
) -> None:
    """Without texts, the two values are "present" and "missing"."""

    def texts(values: Floats) -> np.typing.NDArray[np.object_]:
        one = field._replace(values=values)
        words = [one.text(row) for row in range(len(values))]
        return np.array([w if field.texts is not None or w == MISSING else "present" for w in words], object)

    def share(words: np.typing.NDArray[np.object_], value: str) -> float:
        return float(np.mean(words == value)) if len(words) else 0.0

    earlier, later, every = texts(before), texts(during), texts(field.values[axis.affected])
    values = sorted({*earlier, *later} - {OTHER})
    values.sort(key=lambda value: (value not in named, -abs(share(later, value) - share(earlier, value))))
    values = values[:MOST_VALUES]
    for words in (earlier, later):
        words[~np.isin(words, values)] = OTHER
    bars = values + [OTHER] * (OTHER in earlier or OTHER in later)
    for words, colour, label, at in (
        (earlier, drawing.BEFORE, "before", -0.2),
        (later, drawing.AFTER, "during", 0.2),
    ):
        right.barh(
            np.arange(len(bars)) + at, [share(words, bar) for bar in bars], 0.4, color=colour, label=label
        )
    right.set_yticks(range(len(bars)), [drawing.short(bar, 18) for bar in bars])
    right.invert_yaxis()
    right.xaxis.set_major_formatter(_percent)
    right.locator_params("x", nbins=4)
    right.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2)
    # Bins of equal counts within each period, so that none straddles the episode's start.
    x, periods = axis.x[axis.affected], axis.periods[axis.affected]
    groups = [np.flatnonzero(periods == period) for period in np.unique(periods)]
    bins = [
        part for rows in groups for part in np.array_split(rows, np.clip(len(rows) // 50, 1, TIME_BINS // 2))
    ]
    drawn = [value for value in values if value != "present"][:3]
    lines = [
        left.plot(
            [x[rows].mean() for rows in bins], [share(every[rows], value) for rows in bins], ".-", c=colour
        )[0]
        for value, colour in zip(drawn, drawing.COLOURS[2:], strict=False)
    ]
    left.set_ylim(bottom=0)
    left.yaxis.set_major_formatter(_percent)
    left.legend(
        lines, [drawing.short(v, 18) for v in drawn], loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3
    )


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.3g}%"


def _volume_chart(trace: Trace, axis: Axis) -> str:
    """The rows are a sample, but their seqs count those in between."""
    edges = np.linspace(axis.x.min(), axis.x.max(), 2 * TIME_BINS + 1)
    counts = np.diff(np.interp(edges, np.maximum.accumulate(axis.x), trace.rows.seqs))
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.stairs(
        counts / np.diff(edges) / (24 * 60), edges, color=drawing.BEFORE, linewidth=1.4, baseline=None
    )
    axes.set_ylim(bottom=0)
    axes.set_title("Rows a minute", loc="left", weight="bold")
    _mark_episode(axes, trace, axis)
    return drawing.image(figure)
