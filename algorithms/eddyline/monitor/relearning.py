"""When the concepts are learned anew. The old ones go on being tested until then."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from eddyline.monitor.detect import guards
from eddyline.monitor.detect.alarms import Ending
from eddyline.monitor.detect.detectors import MOSTLY_MISSING, ConceptTests
from eddyline.monitor.episodes.episode import Episode
from eddyline.monitor.field_changes import regroup
from eddyline.monitor.settings import Policy
from eddyline.storage import Count

if TYPE_CHECKING:
    from eddyline.monitor.model import Model

# The clusterer goes on telling clusters apart long after the first reference. So at doubling intervals, up
# to this many references, concepts that match its clusters less well than this...
LONGEST_INTERVAL = 256
GOOD_AGREEMENT = 0.8
# ...give way to new ones, if those are better by this much.
BETTER_AGREEMENT = 0.1


@dataclass
class Relearning:
    refine_at: Count
    clean_from: Count = 0  # the rows from this one on are all normal, unless an episode is open
    adopted: bool = False  # a change has been adopted, and the concepts may not fit it
    required: bool = False  # they certainly do not

    def note(self, episode: Episode, ending: Ending) -> None:
        if episode.concepts == []:
            return
        if not (ending.adopted and episode.is_flapping):  # if so, the rows before and after are both normal
            self.clean_from = max(self.clean_from, ending.settled_from if ending.adopted else ending.next_seq)
        self.adopted |= ending.adopted
        self.required |= ending.adopted and (episode.started.kind == "appeared" or episode.is_flapping)

    def review(self, model: "Model", policy: Policy) -> None:
        """Call it when a chunk has just closed."""
        assert model.detectors
        tests, fields, settings, seen = (
            model.detectors.concepts,
            model.detectors.fields,
            model.settings,
            model.recent.seen,
        )
        size = settings.reference_size
        if tests.clusters is None or fields is None:
            if self.adopted and not model.tracker.open:  # the published rule makes the drifted chunk the base
                self._replace(model, ConceptTests.learn(model.latest(settings.chunk_size), seen, settings))
                self.adopted = self.required = False
            return
        if not model.schema.features:
            return
        may_refine = seen >= self.refine_at and not policy.pinned
        if not (self.adopted or may_refine or tests.awaited.any()) or seen - self.clean_from < size:
            return
        # A stuck or impossible field may stay so for good. Any other episode is waited out.
        if any(episode.test not in guards.TESTS and episode.concepts != [] for episode in model.tracker.open):
            return
        is_misfit = self.adopted and (self.required or not tests.clusters.still_fits())
        self.adopted = self.required = False
        faulty = (fields.held | ~model.schema.is_number)[: model.schema.width]
        usable = (model.recent.latest(size).missing.mean(axis=0) < 0.8 * MOSTLY_MISSING) & ~faulty
        if is_misfit or ((usable & tests.awaited).any() and not policy.pinned):
            self._replace(model, ConceptTests.learn(model.latest(size), seen, settings, faulty))
        elif may_refine and seen - tests.clusters.quiet_from >= size:
            self.refine_at, rows = seen + min(seen, LONGEST_INTERVAL * size), model.latest(size)
            if (own := tests.agreement(rows)) <= GOOD_AGREEMENT:
                rival = ConceptTests.learn(rows, seen, settings, faulty)
                if rival.agreement(rows) > own + BETTER_AGREEMENT:
                    self._replace(model, rival)

    @staticmethod
    def _replace(model: "Model", tests: ConceptTests) -> None:
        assert model.detectors
        model.detectors.concepts = tests
        for episode in model.tracker.open:
            episode.forget_concept_alarms()
        regroup(model, new_concepts=True)
