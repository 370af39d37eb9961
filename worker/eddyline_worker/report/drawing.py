"""What all of the pictures share: their style, their labels and their form as SVG images."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from eddyline.arrays import Floats
from eddyline_worker.inputs.layout import listing

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#7b52ab", "#9a9a00", "#17becf")
BEFORE, AFTER, DRIFT, REST, INK = "#0072b2", "#e69f00", "#d62728", "#c9ccd1", "#24292f"
DAY = 86_400
# The year 9000. A later time cannot be drawn, with the margins around it.
LAST_SECOND = 2.2e11


@contextmanager
def style() -> Iterator[None]:
    settings = {
        "svg.fonttype": "none",  # the browser draws the text, so names in any script show
        "svg.hashsalt": "eddyline",
        "text.parse_math": False,  # a $ in a name is a dollar
        "text.usetex": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def is_time(seconds: Floats) -> np.typing.NDArray[np.bool_]:
    return (seconds >= 0) & (seconds <= LAST_SECOND)


def label_x_axis(axes: Axes, is_timed: bool) -> None:
    """The axis is in days since 1970, or else in rows."""
    if is_timed:
        locator = AutoDateLocator(UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("UTC" if is_timed else "rows seen by the model")


def short(name: str, most: int = 40) -> str:
    text = listing([name]) if name else ""  # XML cannot hold control characters
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def image(figure: Figure) -> str:
    """A data URL. In an <img>, an SVG can neither run scripts nor load anything."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
