"""How the trees of earlier formats are brought up to date, with a file for each kind of stored thing."""

from eddyline.storage.migrations.clusterer import CLUSTERER
from eddyline.storage.migrations.monitor import MONITOR
from eddyline.storage.migrations.steps import Migrations

__all__ = ["CLUSTERER", "MONITOR", "Migrations"]
