"""The HTML page that `replay --report` writes."""

from eddyline_worker.report.report import ReplayReport

__all__ = ["ReplayReport"]
