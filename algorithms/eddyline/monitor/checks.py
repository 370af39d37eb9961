"""The rules that a loaded model must keep, beyond those that its parts' annotations state."""

from typing import TYPE_CHECKING

from eddyline.monitor.detect import guards
from eddyline.monitor.schema import CATEGORY, LEFT_OUT
from eddyline.storage import MAX_COUNT, require

if TYPE_CHECKING:
    from eddyline.monitor.model import Model


def check_model(model: "Model") -> None:
    settings, schema, seen = model.settings, model.schema, model.recent.seen
    require(
        model.clusterer.n_features == schema.width == model.width, "its feature names do not match its width"
    )
    require(model.recent.capacity == settings.rows_held, "it holds the wrong number of rows")
    require(model.recent.others.shape[1] == len(schema.others), "it holds the wrong number of fields")
    require(
        isinstance(model.refs, list) and len(model.refs) <= min(settings.chunk_size - 1, seen), "bad chunk"
    )
    counted = model.vocabulary.counting["field"].tolist()
    categories = [
        j for j in range(schema.width, len(schema.names)) if schema.roles[j] in (CATEGORY, LEFT_OUT)
    ]
    require(
        set(counted) <= set(categories) and len(set(counted)) == len(counted), "it counts the wrong fields"
    )
    if model.detectors is None:
        is_ahead = max(seen + 1, settings.reference_size) <= model.learn_at <= seen + settings.reference_size
        require(is_ahead and not model.tracker.open, "its first reference is overdue")
    else:
        _check_detectors(model)


def _check_detectors(model: "Model") -> None:
    detectors, is_default, fields = (
        model.detectors,
        model.settings.variant == "default",
        len(model.schema.names),
    )
    assert detectors
    has_field_tests = (detectors.fields is None) != (detectors.normal_rows is None)
    require((detectors.concepts.paper is None) == is_default == has_field_tests, "it has the wrong tests")
    if tests := detectors.fields:
        sizes = {tests.summary.shape[1], len(tests.guards.fields), len(tests.history.fields), fields}
        require(len(sizes) == 1, "its tests have the wrong number of fields")
        require(
            tests.guards.fields["role"].tolist() == model.schema.roles.tolist(), "its guards are misplaced"
        )
    count = len(detectors.concepts.reference.counts)
    limits = {"guards": guards.GUARDS * fields, "history": fields, "paper": count, "repeats": 2}
    for episode in model.tracker.open:
        require(all(c < count for c in episode.concepts or []), "an episode is malformed")
        require(all(j < fields for j in (*episode.named, *episode.sizes)), "an episode is malformed")
        alarms = episode.holding + episode.side_effects
        require(all(key < limits.get(source, MAX_COUNT) for source, key in alarms), "an alarm is unknown")
