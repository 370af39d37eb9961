"""One chunk's look at the tallies: end the episodes that are over, and start the new ones."""

import math
from functools import partial

import numpy as np

from eddyline.arrays import Floats
from eddyline.icd3.ellipsoids import Ellipsoids
from eddyline.monitor import attribution
from eddyline.monitor.course import Course, part_way
from eddyline.monitor.diagnosis import Alarm, Finding, Scene, diagnose, leaning_group, missing_values
from eddyline.monitor.episodes import MOST_OPEN, Episode
from eddyline.monitor.reference import Reference
from eddyline.monitor.review import Review
from eddyline.monitor.scout import BLOCK, PROBES, RETURNED, Scout
from eddyline.monitor.surprise import STRAYS, TESTS
from eddyline.monitor.tallies import HISTORY, WINDOWS, Surprises, Tallies

UNEASY = 9.0  # a surprise at which nothing is learned, so as not to take in the start of a drift
LATELY = 4  # chunks
LONGEST_PERIOD = 32

# Far out in their tails the tests' p-values are approximations, so they must pass by a factor of five.
TAIL_MARGIN = math.log(5)


class Lookout:
    def __init__(
        self,
        reference: Reference,
        ellipsoids: Ellipsoids,
        tallies: Tallies,
        courses: dict[int, Course],
        review: Review,
    ) -> None:
        self.reference, self.ellipsoids, self.tallies = reference, ellipsoids, tallies
        self.courses, self.review, self.episodes = courses, review, review.episodes
        # Bonferroni's allowance, for making many tests.
        self.allowance = math.log(len(WINDOWS) * (TESTS * len(reference.counts) + 1))
        self.threshold = self.allowance + review.rarity + TAIL_MARGIN
        self._measure()

    @property
    def is_quiet(self) -> bool:
        """No episode is open, and no test objects to the rows that are still held."""
        if self.episodes.open or self.surprises.largest < UNEASY:
            return not self.episodes.open
        lately = slice(WINDOWS.index(LATELY) + 1)
        return bool(max(self.surprises.concepts[lately].max(), self.surprises.missing[lately].max()) < UNEASY)

    def follow_episodes(self) -> int:
        """End those that have reverted, and count them."""
        before = len(self.episodes.open)
        for episode in list(self.episodes.open):
            course, gap = self.courses.get(episode.started.episode), partial(self._gap, episode)
            if course is None:  # the scout's
                continue
            course.advance(self.tallies.history[0], gap)
            if course.has_reverted(self.windows, _own(episode, self.surprises), gap):
                self.episodes.close(episode, "reverted", self.review.moment)
                del self.courses[episode.started.episode]
                normal = self.tallies.usual if course.home is None else course.home
                concepts = np.flatnonzero(self.calm).tolist() if episode.missing else episode.concepts
                self.tallies.overwrite(concepts, episode.missing, normal)
                self._measure()

        return before - len(self.episodes.open)

    def report_changes(self) -> None:
        if self.surprises.largest <= self.threshold:
            return
        if self.surprises.missing[:, self.watched].max(initial=0) > self.threshold:
            self._report_missing()
        if self.surprises.concepts[:, self.calm].max(initial=0) > self.threshold:
            self._report_departures()
        if not self.calm.all() and len(self.episodes.open) < MOST_OPEN:
            self._report_jumps()

    def send(self, scout: Scout, Z: Floats) -> None:
        """Give the scout the scaled chunk, and report what it finds."""
        review, scale = self.review, self.reference.concepts.scale
        own = next((e for e in self.episodes.open if e.started.episode == scout.episode), None)
        if own is None and (self.episodes.open or scout.episode is not None):
            scout.restart([], None)  # its probes would find the open episode again
            return
        scout.count(Z)
        if own:
            if scout.gone > RETURNED:
                self.episodes.close(own, "reverted", review.moment)
            return
        memory = self.tallies.memory
        surprise, probe = scout.strongest(memory)
        if probe and surprise - math.log(PROBES) > review.rarity:
            scene = self._scene(LATELY)
            finding = leaning_group(
                scene, *scout.lean(probe, scale(scene.rows.values)), surprise - math.log(PROBES)
            )
            episode = self.episodes.start(finding, scene, self.tallies.window(LATELY), review.moment)
            episode.concepts = []  # the tallies have seen nothing, so they go on testing its host
            scout.restart([probe], episode.started.episode)
        elif scout.waited >= min(BLOCK, review.settings.rows_held):
            block = review.recent.rows(review.moment.next_seq - scout.waited)
            scout.propose(scale(block.values), memory, grow=not review.pinned and surprise < UNEASY)

    def _measure(self) -> None:
        """Compare each window with the baseline."""
        self.watched = np.ones(self.tallies.width, np.bool_)  # features that have not gone missing
        self.calm = np.ones(len(self.reference.counts), np.bool_)  # concepts that are not drifting
        for episode in self.episodes.open:
            self.watched[episode.missing] = self.calm[episode.concepts] = False
        self.windows = self.tallies.windows()
        self.surprises = self._compare(self.windows, self.tallies.usual)

    def _compare(self, tallies: Floats, other: Floats) -> Surprises:
        return self.tallies.compare(tallies, other, self.watched, self.calm)

    def _gap(self, episode: Episode, tallies: Floats, other: Floats) -> Floats:
        return _own(episode, self._compare(tallies, other))

    def _report_missing(self) -> None:
        surprises = self.surprises.missing * self.watched
        window = int(surprises.max(axis=1).argmax())
        order = np.argsort(-surprises[window], kind="stable").tolist()
        features = [j for j in order if surprises[window, j] > self.threshold / 2]
        scene = self._scene(WINDOWS[window])
        finding = missing_values(
            scene, features, self.tallies.missing_rates, surprises.max() - self.allowance
        )
        self._start(finding, scene, window)
        self._measure()

    def _report_departures(self) -> None:
        """One concept at a time, since each one found leaves the peers that shares are judged among."""
        usual, found = self.tallies.usual, []
        while pick := attribution.strongest(
            self.surprises.concepts, self.calm, self.windows, usual, self.threshold
        ):
            window, concept, test, surprise = pick
            scene = self._scene(WINDOWS[window])
            finding = diagnose(scene, self._alarm(concept, test, surprise, self.windows[window], usual))
            found.append((finding, scene, window))
            self.calm[finding.concepts] = False
            self.surprises = self._compare(self.windows, usual)
        if attribution.is_everywhere([finding for finding, _, _ in found], self.reference):
            finding, scene, window = found[0]
            finding.whole_stream, finding.concepts = True, list(range(len(self.calm)))
            found = found[:1]
        for finding, scene, window in found:
            if episode := attribution.explained_by(finding, scene, self.episodes):
                episode.concepts = list(dict.fromkeys(episode.concepts + finding.concepts))
                episode.settled_from = self.review.moment.next_seq
            else:
                self._start(finding, scene, window)

    def _report_jumps(self) -> None:
        """A second change to drifting concepts shows against their own last chunks.

        It must come out of a calm, which a ramp does not, and not be the start of their return.
        """
        history, threshold = self.tallies.history, self.threshold
        lately = history[1 : 1 + LATELY].sum(axis=0)
        jumps = self._compare(history[:1], lately).concepts[0]
        if jumps[~self.calm].max() <= threshold:
            return
        jumps = np.minimum(
            jumps, self._compare(history[:1], part_way(history[0], lately, self.tallies.usual)).concepts[0]
        )
        jumps *= self._compare(history[1:2], history[2 : 2 + LATELY].sum(axis=0)).concepts[0] < threshold / 2
        jumps[self.calm] = 0
        for episode in self.episodes.open:
            # While a change is still in `lately`, only a flood of strays can be told from it.
            if episode.settled_from == self.review.moment.next_seq:
                jumps[episode.concepts] = 0
            elif episode.settled_from > self.tallies.starts[LATELY, 0]:
                jumps[episode.concepts] *= (np.arange(TESTS) == STRAYS) & (
                    jumps[episode.concepts] > 3 * threshold
                )
        if jumps.max() > threshold:
            concept, test = divmod(int(jumps.argmax()), TESTS)
            scene = self._scene(1)
            finding = diagnose(scene, self._alarm(concept, test, jumps.max(), history[0], lately))
            others = np.flatnonzero(jumps.max(axis=1) > threshold).tolist()
            self._start(finding, scene, 0, lately).concepts = list(dict.fromkeys(finding.concepts + others))

    def _scene(self, chunks: int) -> Scene:
        rows = self.review.recent.rows(int(self.tallies.starts[chunks - 1, 0]))
        members, radii = self.ellipsoids.place(*self.reference.concepts.locate(rows.values))
        return Scene(self.reference, rows, members, self.ellipsoids.depth(members, radii))

    def _alarm(self, concept: int, test: int, surprise: float, tally: Floats, home: Floats) -> Alarm:
        columns = self.tallies.columns
        now, usually = (sums[concept] / max(sums[concept, 0], 1) for sums in (tally, home))
        memory = self.tallies.noise.memory[concept, columns.offsets]
        weight = self.tallies.present * self.watched / np.sqrt(memory)
        moved, widened = ((now - usually)[part] * weight for part in (columns.offsets, columns.sizes))
        return Alarm(
            concept, test, surprise - self.allowance, moved, widened, memory, usually[columns.outside + 1]
        )

    def _start(self, finding: Finding, scene: Scene, window: int, home: Floats | None = None) -> Episode:
        chunks, settings = WINDOWS[window], self.review.settings
        episode = self.episodes.start(finding, scene, self.tallies.window(chunks), self.review.moment)
        shortest = max(HISTORY // 2, -(-settings.reference_size // (2 * settings.chunk_size)))
        pace = 2 * chunks if home is not None else self._pace(episode, chunks)
        period = max(shortest, min(pace, LONGEST_PERIOD))
        self.courses[episode.started.episode] = Course.begin(home, self.windows[window], period)
        return episode

    def _pace(self, episode: Episode, chunks: int) -> int:
        """How many chunks it may take to see that a change is still going on.

        A faint one that long windows show nearly as well as the best may be the start of a creep.
        """
        if any(abs(feature["shift_sd"]) > 1.5 for feature in episode.started.features):
            return 2 * chunks
        own = _own(episode, self.surprises)
        return 4 * WINDOWS[int(np.flatnonzero(own >= 0.6 * own.max()).max(initial=0))]


def _own(episode: Episode, surprises: Surprises) -> Floats:
    """For each tally, the largest surprise among an episode's missing features or concepts."""
    own = (
        surprises.missing[:, episode.missing] if episode.missing else surprises.concepts[:, episode.concepts]
    )
    largest: Floats = own.max(axis=tuple(range(1, own.ndim)), initial=0)
    return largest
