"""Draw a labelled stream with every page that `eddyline replay` raises on it, using its defaults.

    python -m benchmarks.drift.incident_picture STREAM.parquet docs/images/incident.png --label Temperature

The file is one of those that `incidents.py` describes. Its first field is drawn.
"""

import argparse
import json
import subprocess
import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter, date2num
from matplotlib.figure import Figure

from benchmarks.drift.incidents import Stream
from testkit.trial import EDDYLINE

LINE, INCIDENT, PAGE = "#0072b2", "#f6d9a0", "#b00020"

Page = tuple[int, str]  # the row that raised it, and the event's summary


def replayed_pages(path: Path) -> list[Page]:
    command = [*EDDYLINE, "replay", path, "--time-field", "ts", "--events", "-"]
    events = map(json.loads, subprocess.check_output(command).splitlines())
    return [(e["window"]["last_seq"], e["summary"]) for e in events if e["status"] == "started"]


def first_field(stream: Stream) -> pd.Series:
    return stream.frame.drop(columns="ts").iloc[:, 0]


def draw_stream(axes: Axes, stream: Stream) -> None:
    times = stream.frame["ts"]
    axes.plot(times, first_field(stream), color=LINE, linewidth=0.7)
    for index, (first, last, _) in enumerate(stream.incidents):
        label = None if index else "Incident, as the data set labels it"
        axes.axvspan(times[first], times[last], color=INCIDENT, linewidth=0, zorder=0, label=label)
    axes.margins(x=0)
    axes.xaxis.set_major_formatter(DateFormatter("%d %b\n%Y"))
    axes.spines[["top", "right"]].set_visible(False)


def draw_pages(axes: Axes, stream: Stream, pages: list[Page]) -> None:
    """Mark the row that raised each page, and quote the summaries side by side above the plot."""
    for index, (row, summary) in enumerate(pages):
        time = date2num(stream.frame["ts"][row])
        label = None if index else "Page from Eddyline"
        axes.plot(time, first_field(stream)[row], "o", color=PAGE, label=label)
        axes.axvline(time, color=PAGE, linewidth=0.8, linestyle=":", zorder=1)
        axes.annotate(
            textwrap.fill(summary, 110 // len(pages)),
            xy=(time, 1),
            xycoords=axes.get_xaxis_transform(),
            xytext=((index + 0.5) / len(pages), 1.13),
            textcoords="axes fraction",
            horizontalalignment="center",
            color=PAGE,
            bbox={"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": PAGE},
            arrowprops={"arrowstyle": "-", "color": PAGE, "relpos": (0.5, 0), "shrinkB": 0},
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path, help="a labelled stream, as a Parquet file")
    parser.add_argument("picture", type=Path, help="the picture to write")
    parser.add_argument("--label", help="the name of the vertical axis")
    options = parser.parse_args()
    stream = Stream.read(options.stream)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots()
    draw_stream(axes, stream)
    draw_pages(axes, stream, replayed_pages(options.stream))
    axes.set_ylabel(options.label)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(options.picture, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
