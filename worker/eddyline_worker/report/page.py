"""Fills the page's templates."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from eddyline_worker.outputs.events import describe_end, describe_outcome, describe_window
from eddyline_worker.report import charts, drawing
from eddyline_worker.report.episode import Episode
from eddyline_worker.report.field_charts import field_charts
from eddyline_worker.report.report import ModelHistory, ReplayReport
from eddyline_worker.report.summary import MOST_NAMED_MODELS

# Up to this many episodes are simply listed. More get an overview, and the list is folded.
FEW_EPISODES = 8
MOST_FIELDS_LISTED = 20


def write_page(report: ReplayReport, path: str | Path) -> None:
    episodes, fields = list(report.episodes.values()), report.summary.ranked()[:MOST_FIELDS_LISTED]
    many = report.summary.episodes > FEW_EPISODES
    drawn = [episode for episode in episodes if episode.trace]
    if many:
        ranks = {name: rank for rank, (name, _) in enumerate(report.summary.ranked())}
        drawn.sort(key=lambda episode: ranks[episode.started.field])
    with drawing.style():
        _write(
            "replay.html",
            path,
            title=report.title,
            report=report,
            episodes=episodes,
            drawn=drawn,
            many=many,
            fields=fields,
            most_named=MOST_NAMED_MODELS,
            overview=charts.episodes_by_field(episodes, [name for name, _ in fields]) if many else None,
            models=[_model(history, report) for history in report.drawn()],
            left_out=_left_out(report),
        )


def write_episode_page(episode: Episode, path: str | Path) -> None:
    with drawing.style():
        _write("explain.html", path, title=episode.started.model, episode=episode)


def _write(template: str, path: str | Path, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {"count": "{:,}".format, "number": "{:.5g}".format, "percent": "{:.1%}".format}
    environment.filters |= {"window": describe_window, "end": describe_end, "outcome": describe_outcome}
    environment.globals |= {"before_and_after": charts.before_and_after, "field_charts": field_charts}
    Path(path).write_text(
        environment.get_template(template).render(values), encoding="utf-8", errors="replace"
    )


def _model(history: ModelHistory, report: ReplayReport) -> dict[str, Any]:
    assert history.monitor and history.sample
    clusterer, colours = history.monitor.clusterer, charts.palette(history.timeline)
    model = {"name": history.name, "clusterer": clusterer, "timeline": None, "network": None}
    if history.timeline.clusters:
        model["timeline"] = charts.timeline_charts(history.timeline, colours)
    if clusterer and report.names and clusterer.n_nodes and len(history.sample.rows):
        # The sample has a counter's totals, and the nodes its rates.
        rows = clusterer.nodes() if report.counters.keys() & report.names else history.sample.rows
        model["network"] = charts.network(clusterer, rows, report.names, colours)
    shares = {status.cluster: status.share for status in history.monitor.status().clusters}
    described = [
        (c, shares[c], about.words) for c, about in history.monitor.describe_clusters().items() if c in shares
    ]
    return model | {"clusters": sorted(described, key=lambda row: -row[1])[: charts.MOST_MAP_ROWS]}


def _left_out(report: ReplayReport) -> dict[str, list[str]]:
    """The names for each reason."""
    by_reason = defaultdict(list)
    for name, reason in report.left_out.items():
        by_reason[reason].append(name)
    return by_reason


def _visible(value: object) -> object:
    """Spell out control characters, such as those that turn the following text around."""
    if not isinstance(value, str) or value.isprintable() or hasattr(value, "__html__"):
        return value
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value)
