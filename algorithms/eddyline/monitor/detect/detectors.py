"""All of a model's detectors, and the reference that those on concepts share."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.labels import agreement
from eddyline.icd3.prototypes import FEWEST_ROWS
from eddyline.icd3.scaling import LARGEST, NARROW
from eddyline.monitor.detect import directions, guards
from eddyline.monitor.detect.alarms import Alarm, Chunk, Detector, Ending, Placement, Source
from eddyline.monitor.detect.clusters import ClusterTests
from eddyline.monitor.detect.directions import DirectionTests
from eddyline.monitor.detect.fields import FieldTests
from eddyline.monitor.detect.paper import PaperRule
from eddyline.monitor.detect.segments import SegmentTests
from eddyline.monitor.detect.wandering import find_wandering
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.reference import Reference
from eddyline.monitor.settings import Settings
from eddyline.storage import Array, require

# A feature that is missing from this share of the reference is left out of the concepts.
MOSTLY_MISSING = 0.5


@dataclass
class ConceptTests:
    """A reference and its detectors, which are relearned together. It has either `clusters` or `paper`."""

    reference: Reference
    clusters: ClusterTests | None
    directions: DirectionTests | None  # for wide rows
    paper: PaperRule | None
    awaited: Annotated[Mask, Array("features")]  # the features left out until they are present and sound

    def check_loaded(self) -> None:
        require((self.clusters is None) != (self.paper is None), "it has no one set of descriptors")
        require(
            len(self.main.latest()) == len(self.reference.counts), "it has the wrong number of descriptors"
        )

    @classmethod
    def learn(cls, rows: Rows, next_seq: int, settings: Settings, faulty: Mask | None = None) -> Self:
        """The `faulty` features are left out."""
        if settings.variant == "paper":
            concepts = Concepts.learn(rows.values, "paper")
            rule, members = PaperRule.learn(concepts, rows.values)
            return cls(
                Reference.describe(concepts, rows.values, members, rows.labels),
                None,
                None,
                rule,
                np.zeros(len(concepts.unit), np.bool_),
            )
        awaited = (rows.missing.mean(axis=0) >= MOSTLY_MISSING) | (False if faulty is None else faulty)
        concepts = _learn_concepts(rows, awaited)
        if wandering := find_wandering(rows, concepts, settings.chunk_size):
            concepts = _learn_concepts(rows, awaited | wandering.left_out)
        wanders = bool(wandering and wandering.is_seen)
        clusters, members = ClusterTests.learn(concepts, rows, next_seq, settings.chunk_size, wanders)
        is_wide = len(awaited) > NARROW and min(len(members), settings.rows_held) >= directions.FEWEST_ROWS
        probes = DirectionTests.learn(concepts.scale(rows.values)) if is_wide else None
        return cls(
            Reference.describe(concepts, rows.values, members, rows.labels), clusters, probes, None, awaited
        )

    @property
    def main(self) -> ClusterTests | PaperRule:
        main = self.clusters or self.paper
        assert main
        return main

    def least_spread(self) -> Floats:
        """The smallest deviation that any of the tests measures each feature by."""
        reference = self.reference
        is_sound = reference.counts >= min(FEWEST_ROWS, reference.counts.max())
        spread: Floats = np.abs(reference.deviations[is_sound]).min(axis=0)
        if self.directions:
            spread = np.minimum(spread, self.directions.deviation * reference.concepts.unit)
        return spread

    def place(self, X: Floats) -> Placement:
        return self.main.place(self.reference.concepts, X)

    def members_of(self, chunk: Chunk) -> Ints:
        """Call it after `test`, which has usually found them already."""
        known = self.clusters.members if self.clusters else None
        return self.place(chunk.rows.values).members if known is None else known

    def agreement(self, rows: Rows) -> float:
        """How well the concepts match the rows' clusters, from 0 to 1."""
        return agreement(*self.reference.concepts.locate(rows.values), rows.labels)

    def test(self, chunk: Chunk, recent: Recent, settings: Settings) -> list[Alarm]:
        if self.clusters is None:
            assert self.paper
            return self.paper.test(chunk, self.reference)
        alarms = self.clusters.test(chunk, self.reference, recent, settings)
        if self.directions:
            time = self.clusters.baseline.correlation_time
            alarms += self.directions.test(chunk, recent, self.reference.concepts.scale, time)
        return alarms


@dataclass
class Detectors:
    concepts: ConceptTests
    fields: FieldTests | None  # the paper's variant has none
    segments: SegmentTests | None = None  # only if there is more to watch than complete features
    # State of format 1 had no field tests. They are learned from these rows as it is loaded.
    normal_rows: (
        Annotated[Floats, Array(None, "features", low=-2 * LARGEST, high=2 * LARGEST, nan=True)] | None
    ) = None

    def by_source(self) -> dict[Source, Detector]:
        concepts, fields = self.concepts, self.fields
        every: dict[Source, Detector | None] = {
            "guards": fields.guards if fields else None,
            "history": fields.history if fields else None,
            "clusters": concepts.clusters,
            "directions": concepts.directions,
            "paper": concepts.paper,
            "segments": self.segments,
            "repeats": fields.repeats if fields else None,
            "volume": fields.volume if fields else None,
        }
        return {source: detector for source, detector in every.items() if detector}

    def is_growing(self, alarms: list[tuple[Source, int]]) -> bool:
        clusters = self.concepts.clusters
        return bool(clusters and clusters.is_growing([key for source, key in alarms if source == "clusters"]))

    def end(self, alarms: list[tuple[Source, int]], ending: Ending, false_event_rate: float) -> None:
        for source, detector in self.by_source().items():
            detector.end([key for own, key in alarms if own == source], ending)
        if self.fields and ending.adopted:
            for source, key in alarms:
                if source == "guards" and key % guards.GUARDS == guards.RANGE:
                    self.fields.history.forget_field(key // guards.GUARDS)
            self.fields.refresh(false_event_rate)


def _learn_concepts(rows: Rows, ignored: Mask) -> Concepts:
    concepts = Concepts.learn(np.where(ignored, 0.0, rows.values), "default", rows.labels)
    concepts.unit[ignored] = LARGEST  # a huge unit removes a feature from every distance
    return concepts
