"""The migrations of `Monitor.state()`."""

from eddyline.storage.migrations.clusterer import CLUSTERER
from eddyline.storage.migrations.steps import Migrations

MONITOR = Migrations(steps={}, parts={"clusterer": CLUSTERER})
