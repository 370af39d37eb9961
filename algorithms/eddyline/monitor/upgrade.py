"""The part of the migration from format 1 that needs the detectors' own code."""

import numpy as np

from eddyline.monitor.field_changes import regroup
from eddyline.monitor.model import Model, learn_fields
from eddyline.monitor.review import after_episodes
from eddyline.monitor.settings import Policy


def finish_upgrade(model: Model, policy: Policy) -> None:
    """Format 1 had no guards or history tests, so they learn from rows that it took as normal."""
    detectors = model.detectors
    if detectors is None or detectors.normal_rows is None:
        return
    detectors.fields = learn_fields(detectors.normal_rows, np.zeros(0), False, model, policy)
    detectors.normal_rows = None
    # Some of those rows were copies, which would look like repeats.
    detectors.fields.repeats.guards["usual"] = detectors.fields.repeats.guards["highest"] = 0
    detectors.fields.repeats.guards["learning"] = model.settings.reference_size
    held = [key for episode in model.tracker.open for source, key in episode.holding if source == "guards"]
    detectors.fields.guards.resume(held)
    after_episodes(model)
    regroup(model)
