"""Counts every episode by its field, and chooses those that are drawn."""

from collections import Counter
from dataclasses import dataclass, field

from eddyline_worker.report.episode import Episode

MOST_DRAWN = 24
# Up to this many are drawn as they come, two of a kind at most. The other places are kept for new kinds.
FREELY_DRAWN = 12
MOST_FIELDS = 1000
MOST_NAMED_MODELS = 5


@dataclass
class FieldSummary:
    first: Episode
    kinds: Counter[str] = field(default_factory=Counter)
    critical: int = 0
    models: dict[str, None] = field(default_factory=dict)  # the first few, and one more if there are others
    drawn: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and severity


class Summary:
    def __init__(self) -> None:
        self.episodes = self.critical = self.drawn = 0
        self.fields: dict[str, FieldSummary] = {}

    def add(self, episode: Episode) -> bool:
        """Whether to draw it. Fifty machines with one fault must not take the place of a second fault."""
        event = episode.started
        self.episodes += 1
        self.critical += event.severity == "critical"
        if event.field not in self.fields and len(self.fields) >= MOST_FIELDS:
            return False
        summary = self.fields.setdefault(event.field, FieldSummary(episode))
        summary.kinds[event.kind] += 1
        summary.critical += event.severity == "critical"
        if len(summary.models) <= MOST_NAMED_MODELS:
            summary.models[event.model] = None
        like_it = summary.drawn[event.kind, event.severity]
        if like_it >= (2 if self.drawn < FREELY_DRAWN else 1) or self.drawn >= MOST_DRAWN:
            return False
        summary.drawn[event.kind, event.severity] += 1
        self.drawn += 1
        return True

    def ranked(self) -> list[tuple[str, FieldSummary]]:
        return sorted(self.fields.items(), key=lambda item: (-item[1].critical, -item[1].kinds.total()))
