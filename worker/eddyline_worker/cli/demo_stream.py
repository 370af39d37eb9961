"""The demo's made-up stream: a delivery service's orders, which follow the time of day."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from eddyline.arrays import Floats, Mask

HOUR, DAY = 3600, 86_400
Columns = dict[str, np.typing.NDArray[Any]]
Fault = Callable[[Columns, Mask], None]  # it changes the chosen orders

VEHICLES = {"bike": 0.5, "van": 0.35, "truck": 0.15}
APPS = {"android": 0.5, "ios": 0.33, "web": 0.12, "kiosk": 0.05}
NUMBERS = ("distance_km", "weight_kg", "wait_minutes")
# For each vehicle, the mean and deviation of each number.
CENTRES = np.array([[4.0, 4.0, 12.0], [14.0, 30.0, 12.0], [24.0, 16.0, 12.0]])
SPREADS = np.array([[0.9, 0.9, 2.0], [1.5, 2.5, 2.0], [1.5, 2.0, 2.0]])
EXTRA_WAIT = 7.0


def slow_kiosks(orders: Columns, chosen: Mask) -> None:
    orders["wait_minutes"][chosen & (orders["app"] == "kiosk")] += EXTRA_WAIT


def no_distance_from_the_web(orders: Columns, chosen: Mask) -> None:
    orders["distance_km"][chosen & (orders["app"] == "web")] = np.nan


def renamed_app(orders: Columns, chosen: Mask) -> None:
    orders["app"][chosen & (orders["app"] == "ios")] = "iphone"


def busyness(times: Floats) -> Floats:
    """From -1 at night to 1 in the afternoon, by UTC."""
    return -np.cos(2 * np.pi * (times - 3 * HOUR) / DAY)


def order_times(start: float, stop: float, per_second: float, rng: np.random.Generator) -> Floats:
    """Three times as many come in the afternoon as at night."""
    times = np.sort(rng.uniform(start, stop, rng.poisson(1.5 * per_second * (stop - start))))
    return times[rng.random(len(times)) < (1 + busyness(times) / 2) / 1.5]


def orders_at(times: Floats, rng: np.random.Generator) -> Columns:
    vehicles = rng.choice(len(VEHICLES), len(times), p=list(VEHICLES.values()))
    numbers = rng.normal(CENTRES[vehicles], SPREADS[vehicles])
    numbers[:, NUMBERS.index("wait_minutes")] += busyness(times)  # more orders, longer waits
    return {
        "vehicle": np.array(list(VEHICLES))[vehicles],
        "app": rng.choice(list(APPS), len(times), p=list(APPS.values())),
        "express": rng.random(len(times)) < 0.2,
        **dict(zip(NUMBERS, numbers.T, strict=True)),
    }


def as_messages(orders: Columns, first_id: int) -> list[tuple[None, bytes]]:
    columns = [(values.round(2) if name in NUMBERS else values).tolist() for name, values in orders.items()]
    return [
        (None, msgspec.json.encode({"id": f"order-{number}", **dict(zip(orders, row, strict=True))}))
        for number, row in enumerate(zip(*columns, strict=True), first_id)
    ]
