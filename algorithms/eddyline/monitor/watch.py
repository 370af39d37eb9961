"""What the default variant keeps between one reference and the next."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.icd3 import snapshot
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.ellipsoids import Ellipsoids
from eddyline.icd3.labels import agreement
from eddyline.icd3.scaling import LARGEST, NARROW
from eddyline.monitor.course import Course
from eddyline.monitor.episodes import Episodes
from eddyline.monitor.lookout import Lookout
from eddyline.monitor.recent import Rows
from eddyline.monitor.reference import Reference
from eddyline.monitor.review import Review
from eddyline.monitor.scout import FEWEST_ROWS, Scout
from eddyline.monitor.settings import Settings
from eddyline.monitor.tallies import HISTORY, MOSTLY, Tallies

# The baseline takes in quiet rows until it is this many references long, or holds this many rows.
# A slowly varying stream's rows say less, so it gets twice as many.
GROWTH = 8
FULL_GROWN = 16_000
MOST_FLAPS = 2
FOLLOW_EVERY = 4  # chunks between looks at the clusterer's ids, once the baseline is whole


@dataclass
class Watch:
    reference: Reference
    ellipsoids: Ellipsoids
    tallies: Tallies
    scout: Scout | None  # for wide rows
    absorbed: int  # the first row that the baseline has not yet taken in or passed over
    quiet_from: int  # no test has objected to the rows from this one on
    reverted: int = 0  # episodes
    courses: dict[int, Course] = field(default_factory=dict)  # by episode

    @classmethod
    def learn(cls, rows: Rows, next_seq: int, settings: Settings) -> Self:
        # A feature that is mostly filling must count for nothing, as it does in a huge unit.
        absent = rows.missing.mean(axis=0) >= MOSTLY
        concepts = Concepts.learn(np.where(absent, 0.0, rows.values), "default", rows.labels)
        concepts.unit[absent] = LARGEST
        Z, located = concepts.locate(rows.values)
        ellipsoids, held_out = Ellipsoids.fit(Z, located, concepts.count)
        members, radii = ellipsoids.place(Z, located)
        scores = ellipsoids.scores(Z, members, np.where(members == located, held_out, radii))
        tallies = Tallies.learn(scores, members, rows.missing, concepts.count, settings.chunk_size, next_seq)
        reference = Reference.describe(concepts, rows.values, members, rows.labels)
        wide = Z.shape[1] > NARROW and min(len(Z), settings.rows_held) >= FEWEST_ROWS
        return cls(reference, ellipsoids, tallies, Scout.learn(Z) if wide else None, next_seq, next_seq)

    def review(self, review: Review) -> int | None:
        """Test the chunk that has just closed. If it is time to relearn, say from how many rows."""
        chunk = review.rows
        Z, members, radii = self._place(chunk)
        tally = self.tallies.open_chunk(
            members, chunk.missing, chunk.first_seq, review.moment.chunk.span()[0]
        )
        self.ellipsoids.tally(Z, members, radii, tally)
        lookout = Lookout(self.reference, self.ellipsoids, self.tallies, self.courses, review)
        self.reverted += lookout.follow_episodes()
        lookout.report_changes()
        if self.scout:
            lookout.send(self.scout, Z)
        if not lookout.is_quiet:
            self.quiet_from = review.moment.next_seq
        self._keep_up(review)
        is_due = (
            self._has_settled(review) or self._has_regained_a_feature(review) or self._missed_a_mode(review)
        )
        return review.settings.reference_size if is_due else None

    def refined(self, rows: Rows, next_seq: int, settings: Settings) -> Self:
        """This watch, or one learned anew from quiet rows if that matches their clusters much better.

        The clusterer goes on telling clusters apart long after the first reference is learned.
        """
        if (own := self._match(rows)) > 0.8:
            return self
        rival = self.learn(rows, next_seq, settings)
        return rival if rival._match(rows) > own + 0.1 else self

    def latest(self) -> Floats:
        """For each concept: its rows in the latest chunks, and how many were outside its descriptor."""
        counts: Floats = self.tallies.history[:4, :, [0, self.tallies.columns.outside]].sum(axis=0)
        return counts

    def _match(self, rows: Rows) -> float:
        return agreement(*self.reference.concepts.locate(rows.values), rows.labels)

    def _place(self, rows: Rows) -> tuple[Floats, Ints, Floats]:
        """The scaled rows, their concepts and their radii."""
        Z, located = self.reference.concepts.locate(rows.values)
        return Z, *self.ellipsoids.place(Z, located)

    def _keep_up(self, review: Review) -> None:
        """Learn from the oldest rows held, which the tests have had a few chunks to object to."""
        recent, size = review.recent, review.settings.chunk_size
        if self.absorbed + 4 * size > recent.seen:
            return
        rows = recent.rows(self.absorbed, size)
        whole = min(GROWTH * review.settings.reference_size, FULL_GROWN) * (2 if self.tallies.is_slow else 1)
        if not review.pinned and rows.first_seq >= self.quiet_from and self.tallies.rows < whole:
            self.absorbed = rows.first_seq + size
            Z, members, radii = self._place(rows)
            self.tallies.absorb(self.ellipsoids.scores(Z, members, radii), members, rows.missing, size)
            self.reference.follow(members, rows.labels)
            return
        self.absorbed = rows.first_seq + FOLLOW_EVERY * size
        members = self.reference.concepts.locate(rows.values)[1]
        drifting = np.zeros(len(self.reference.counts), np.bool_)
        for episode in review.episodes.open:
            drifting[episode.concepts] = True
        self.reference.follow(members, np.where(drifting[members], -1, rows.labels))

    def _has_settled(self, review: Review) -> bool:
        """Relearning ends every episode, so all must have settled, and the rows must all be from after."""
        episodes, settings = review.episodes.open, review.settings
        if review.pinned or not episodes:
            return False
        if (
            review.moment.next_seq - max(episode.settled_from for episode in episodes)
            < settings.reference_size
        ):
            return False
        scouted = bool(self.scout and self.scout.has_lasted(HISTORY * settings.chunk_size))
        courses = [self.courses.get(episode.started.episode) for episode in episodes]
        overdue = any(course and course.is_overdue for course in courses)
        return overdue or all(course.settled if course else scouted for course in courses)

    def _missed_a_mode(self, review: Review) -> bool:
        """A reference that passing episodes keep from growing has missed one of the stream's usual modes.

        When another starts, the latest rows hold that mode beside the known ones.
        """
        is_stunted = self.tallies.rows < 2 * review.settings.reference_size and not review.pinned
        has_recurred = any(
            e.settled_from == review.moment.next_seq and e.started.seen_before for e in review.episodes.open
        )
        return is_stunted and self.reverted >= MOST_FLAPS and has_recurred

    def _has_regained_a_feature(self, review: Review) -> bool:
        first = review.recent.seen - review.settings.reference_size
        if not self.tallies.lacks_features or review.pinned or review.episodes.open or first < 0:
            return False
        return bool(review.recent.rows(first).missing[:, ~self.tallies.present].mean(axis=0).min() < 0.25)

    def state(self) -> snapshot.State:
        return {
            **vars(self),
            "reference": self.reference.state(),
            "ellipsoids": vars(self.ellipsoids),
            "tallies": self.tallies.state(),
            "scout": self.scout.state() if self.scout else None,
            "courses": {str(episode): vars(course) for episode, course in self.courses.items()},
        }

    @classmethod
    def from_state(
        cls, state: snapshot.State, reference: Reference, episodes: Episodes, chunk_start: int
    ) -> Self:
        count, width = reference.means.shape
        tallies = Tallies.from_state(state["tallies"], count, width, chunk_start)
        scout = None if state["scout"] is None else Scout.from_state(state["scout"], width)
        numbers = [
            e.started.episode for e in episodes.open if not scout or e.started.episode != scout.episode
        ]
        return cls(
            reference,
            Ellipsoids.from_state(state["ellipsoids"], count, width),
            tallies,
            scout,
            snapshot.integer(state, "absorbed"),
            snapshot.integer(state, "quiet_from"),
            snapshot.integer(state, "reverted"),
            {n: Course.from_state(state["courses"][str(n)], tallies.usual.shape) for n in numbers},
        )
