"""Online clustering (CAE) and per-cluster drift detection (ICD3), with no IO and no clock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eddyline.storage import SnapshotError

if TYPE_CHECKING:
    from eddyline.cae.estimator import CAE
    from eddyline.icd3.estimator import ICD3
    from eddyline.monitor import Event, Monitor

__all__ = ["CAE", "ICD3", "Event", "Monitor", "SnapshotError"]

# Imported on first use: the worker needs only Monitor, and scikit-learn takes a second to load.
_HOMES = {"CAE": "cae.estimator", "ICD3": "icd3.estimator", "Event": "monitor", "Monitor": "monitor"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eddyline' has no attribute {name!r}")
    return getattr(import_module(f"eddyline.{_HOMES[name]}"), name)
