"""The kinds of panel that the dashboards use. Grafana generates this SDK from its schema."""

from typing import Any

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models import prometheus as formats

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")


def board(uid: str, title: str, description: str, variables: dict[str, str]) -> dashboard.Dashboard:
    """`variables` maps a label to the series that have its values."""
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    link = dashboard.DashboardLink("Eddyline").type(models.DashboardLinkType.DASHBOARDS).tags(["eddyline"])
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["eddyline"])
        .time("now-15m", "now")
        .refresh("10s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(_in_toolbar(link.keep_time(True).include_vars(True)))
        .with_variable(source)
    )
    for label, series in variables.items():
        built.with_variable(
            dashboard.QueryVariable(label)
            .label(label.capitalize())
            .datasource(SOURCE)
            .query(f"label_values({series}, {label})")
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .multi(True)
            .include_all(True)
            .current(models.VariableOption(text="All", value="$__all"))
        )
    return built


def _in_toolbar(control: Any) -> Any:
    """The SDK puts every control in a menu, where Grafana 12.3 does not show links to dashboards."""
    control.build().placement = None
    return control


def annotation(name: str, colour: str, query: str) -> dashboard.AnnotationQuery:
    """The step replaces the scrape interval in $__rate_interval, so the query must not use that."""
    return _in_toolbar(
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(SOURCE)
        .enable(True)
        .icon_color(colour)
        .expr(query)
        .step("5s")
        .title_format("{{topic}}: {{kind}}, {{status}}")
        .tag_keys("topic,kind,status")
    )


def figure(
    title: str,
    description: str,
    query: str,
    *,
    unit: str = "short",
    red_from: float | None = None,
) -> stat.Panel:
    """The present value of one query."""
    panel = stat.Panel().color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
    panel.graph_mode(options.BigValueGraphMode.NONE).text_mode(options.BigValueTextMode.VALUE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    panel.thresholds(_thresholds("text", None) if red_from is None else _thresholds("green", red_from))
    # Otherwise it would take the colour of a healthy value.
    absent = models.ValueMappingResult(text="No data", color="orange", index=0)
    when = models.DashboardSpecialValueMapOptions(models.SpecialValueMatch.NULL, absent)
    panel.no_value("No data").mappings([models.SpecialValueMap(options=when)])
    _fill(panel, title, description, {title: query}, unit, width=4, height=4, instant=True)
    return panel


def tiles(title: str, description: str, queries: dict[str, tuple[str, str]]) -> stat.Panel:
    """A tile for each series, or a grey "No data". `queries` maps a colour to a legend and its query."""
    panel = stat.Panel().color_scheme(
        dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("gray")
    )
    panel.graph_mode(options.BigValueGraphMode.NONE).text_mode(options.BigValueTextMode.VALUE_AND_NAME)
    panel.color_mode(options.BigValueColorMode.BACKGROUND).no_value("No data")
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    for name, colour in zip("ABCD", queries, strict=False):
        panel.override_by_query(
            name, [models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})]
        )
    _fill(panel, title, description, dict(queries.values()), "short", width=12, height=4, instant=True)
    return panel


def episode_table(title: str, description: str, query: str, columns: list[str]) -> table.Panel:
    """A row for each series, whose value is a time in milliseconds."""
    panel = table.Panel().filterable(True)
    _fill(panel, title, description, {}, "none", width=24, height=7)
    target = prometheus.Dataquery().ref_id("A").expr(query).format(formats.PromQueryFormat.TABLE)
    arrangement = {
        "excludeByName": {"Time": True},
        "indexByName": {name: place for place, name in enumerate([*columns, "Value"])},
        "renameByName": {"Value": "began"},
    }
    panel.with_target(target.instant())
    panel.with_transformation(models.DataTransformerConfig(id_val="organize", options=arrangement))
    panel.override_by_name("began", [models.DynamicConfigValue("unit", "dateTimeFromNow")])
    colours = {"critical": {"color": "red", "index": 0}, "warning": {"color": "orange", "index": 1}}
    severity = {
        "mappings": [{"type": "value", "options": colours}],
        "custom.cellOptions": {"type": "color-text"},
    }
    return panel.override_by_name("severity", [models.DynamicConfigValue(*item) for item in severity.items()])


def lines(
    title: str, description: str, queries: dict[str, str], unit: str, width: int = 8
) -> timeseries.Panel:
    """`queries` maps a legend to its query."""
    panel = timeseries.Panel().min(0).fill_opacity(8).show_points(options.VisibilityMode.NEVER)
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
    panel.legend(common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    _fill(panel, title, description, queries, unit, width, height=8)
    return panel


def drift_map(title: str, description: str, queries: dict[str, str]) -> statetimeline.Panel:
    """A band for each series: green at 0 and red at 1."""
    states = {
        "0": models.ValueMappingResult(text="steady", color="green", index=0),
        "1": models.ValueMappingResult(text="drifting", color="red", index=1),
    }
    panel = statetimeline.Panel().merge_values(True).show_value(options.VisibilityMode.AUTO).row_height(0.85)
    # Colouring by thresholds would label the bands with ranges in place of these words.
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("gray"))
    panel.mappings([models.ValueMap(options=states)]).fill_opacity(80).line_width(0)
    panel.legend(common.VizLegendOptions().show_legend(False))
    _fill(panel, title, description, queries, "none", width=24, height=9)
    return panel


def _thresholds(colour: str, red_from: float | None) -> dashboard.ThresholdsConfig:
    red = [] if red_from is None else [models.Threshold(red_from, "red")]
    steps = [models.Threshold(None, colour), *red]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _fill(
    panel: Any,
    title: str,
    description: str,
    queries: dict[str, str],
    unit: str,
    width: int,
    height: int,
    instant: bool = False,
) -> None:
    panel.title(title).description(description).datasource(SOURCE).unit(unit).span(width).height(height)
    for name, (legend, query) in zip("ABCD", queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend)
        panel.with_target(target.instant() if instant else target.range())
