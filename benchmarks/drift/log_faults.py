"""Things that go wrong in a request log. Each is a column, and what a day's rows then have in it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

Spoil = Callable[[pd.DataFrame, np.random.Generator], pd.Series]


def some(column: str, share: float, value: object) -> tuple[str, Spoil]:
    return column, lambda day, rng: day[column].mask(rng.random(len(day)) < share, value)


def changed(
    column: str, change: Callable[[pd.Series], object], where: str = "index >= 0"
) -> tuple[str, Spoil]:
    return column, lambda day, _: day[column].mask(day.eval(where), change(day[column]))


FAULTS: dict[str, tuple[str, Spoil]] = {
    "miles become kilometres": changed("distance", lambda v: v * 1.609),
    "minutes become seconds": changed("dep_delay", lambda v: v * 60),
    "Fahrenheit becomes Celsius": changed("temp", lambda v: (v - 32) / 1.8),
    "a percentage becomes a fraction": changed("humid", lambda v: v / 100),
    "an age becomes a year": changed("plane_age", lambda v: 2013 - v),
    "a sign flips": changed("wind_speed", lambda v: -v),
    "local time becomes UTC": changed("sched_hour", lambda v: (v + 5) % 24),
    "a default replaces a number": some("seats", 1, 0),
    "a default in a third of the rows": some("distance", 0.3, 0),
    "an error code in 2%": some("temp", 0.02, -9999),
    "a number is stuck": changed("plane_age", lambda v: v.median()),
    "a number is capped": changed("distance", lambda v: v.clip(upper=1000)),
    "a join fails": some("seats", 1, np.nan),
    "a join half fails": some("distance", 0.5, np.nan),
    "nulls in a tenth": some("humid", 0.1, np.nan),
    "one carrier's unit changes": changed("distance", lambda v: v * 100, "carrier == 'FL'"),
    "one airport's unit changes": changed("seats", lambda v: v / 10, "origin == 'LGA'"),
    "one carrier loses a field": changed("distance", lambda v: np.nan, "carrier == 'WN'"),
    "a carrier is renamed": changed("carrier", lambda v: "United", "carrier == 'UA'"),
    "a small carrier is renamed": changed("carrier", lambda v: "Southwest", "carrier == 'WN'"),
    "codes become lower case": changed("origin", lambda v: v.str.lower()),
    "codes gain a space": changed("dest", lambda v: v + " "),
    "a new value in 5%": some("origin", 0.05, "HPN"),
    "a category's default in a fifth": some("dest", 0.2, "unknown"),
    "a category is stuck": some("carrier", 1, "DL"),
    "one value takes another's rows": changed("origin", lambda v: "JFK", "origin == 'LGA'"),
    "a category is null in a third": some("carrier", 0.3, None),
    "a new model version": some("model_version", 1, "v-next"),
    "the score is inverted": changed("score", lambda v: 1 - v),
    "the score is constant": some("score", 1, 0.5),
    "the score becomes a percentage": changed("score", lambda v: v * 100),
}
