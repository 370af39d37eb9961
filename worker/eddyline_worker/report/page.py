"""Fills the page's template."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from eddyline_worker.report import charts
from eddyline_worker.report.report import ModelHistory, ReplayReport


def write_page(report: ReplayReport, path: str | Path) -> None:
    Path(path).write_text(render(report), encoding="utf-8", errors="replace")


def render(report: ReplayReport) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {"count": "{:,}".format, "number": "{:.5g}".format, "percent": "{:.1%}".format}
    with charts.style():
        return environment.get_template("page.html").render(
            report=report,
            episodes=[
                (history, episode) for history in report.drifted for episode in history.episodes.values()
            ],
            models=[_model(history, report.names) for history in report.drawn()],
            before_and_after=charts.before_and_after,
        )


def _model(history: ModelHistory, names: tuple[str, ...]) -> dict[str, Any]:
    assert history.monitor and history.sample
    clusterer, colours = history.monitor.clusterer, charts.palette(history.timeline)
    model = {"name": history.name, "clusterer": clusterer, "timeline": None, "network": None}
    if history.timeline.clusters:
        model["timeline"] = charts.timeline_charts(history.timeline, colours)
    if clusterer and len(history.sample.rows):
        model["network"] = charts.network(clusterer, history.sample.rows, names, colours)
    return model


def _visible(value: object) -> object:
    """Spell out control characters, such as those that turn the following text around."""
    if not isinstance(value, str) or value.isprintable():
        return value
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value)
