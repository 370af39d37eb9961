"""Clustering and drift detection together, over a stream.

rows -> label (CAE) -> summarise -> detect/ -> explain/ -> episodes/ -> events
"""

from eddyline.monitor.coverage import Coverage
from eddyline.monitor.descriptions import ClusterDescription
from eddyline.monitor.events import Event, Evidence, FieldEvidence
from eddyline.monitor.monitor import DEFAULT_ADOPT_AFTER, DEFAULT_FALSE_EVENT_RATE, Monitor, Result
from eddyline.monitor.status import Status

__all__ = [
    "DEFAULT_ADOPT_AFTER",
    "DEFAULT_FALSE_EVENT_RATE",
    "ClusterDescription",
    "Coverage",
    "Event",
    "Evidence",
    "FieldEvidence",
    "Monitor",
    "Result",
    "Status",
]
