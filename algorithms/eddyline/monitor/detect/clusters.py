"""The cluster tests (ICD3): each concept's latest chunks against its baseline. They find faint changes."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.icd3.concepts import Concepts
from eddyline.icd3.ellipsoids import SHELLS, SLOW, Columns, Ellipsoids
from eddyline.icd3.prototypes import FEWEST_ROWS, group_sums
from eddyline.icd3.scaling import WIDE
from eddyline.monitor.detect.alarms import SUSPICIOUS, Alarm, Chunk, ConceptWindow, Ending, Placement, Test
from eddyline.monitor.detect.baseline import Baseline
from eddyline.monitor.detect.comparison import JOINT_SHIFT, JOINT_SPREAD, OUTLIERS, SHARE, compare, gaps
from eddyline.monitor.detect.latches import Latch
from eddyline.monitor.detect.ranges import Ranges, no_ranges
from eddyline.monitor.detect.windows import LENGTHS, Windows
from eddyline.monitor.recent import Recent, Rows
from eddyline.monitor.reference import Reference
from eddyline.monitor.settings import Settings
from eddyline.storage import Count, require

# Far out in their tails the tests' p-values are approximations, so they must pass by a factor of five.
TAIL_MARGIN = math.log(5)
# The baseline takes in quiet rows, this many chunks late, until it is so many references or rows long.
# A slowly varying stream's rows say less, so it gets twice as many.
ABSORB_DELAY = 4
MAX_REFERENCES = 8
MAX_BASELINE_ROWS = 16_000
# An adopted change is measured over this many chunks.
ADOPTION_CHUNKS = 8
# A concept no longer fits its rows if their mean is this far off, since scores are clipped at twice that...
MISFIT_OFFSET = 1.5
# ...or if this many more of them are outliers.
MISFIT_OUTLIERS = 0.25


@dataclass
class ClusterTests:
    ellipsoids: Ellipsoids
    baseline: Baseline
    ranges: Ranges
    windows: Windows
    absorbed: Count  # the first row that the baseline has not yet taken in or passed over
    quiet_from: Count  # no test has objected to the rows from this one on
    order_known: bool  # false for training rows that may have been shuffled, until the first live chunk
    latches: list[Latch] = field(default_factory=list)
    keys_used: Count = 0
    members: Ints | None = field(init=False, default=None)  # of the chunk just tested, unless it was skipped

    def check_loaded(self) -> None:
        count, width = self.ellipsoids.centre.shape
        shapes = self.baseline.scores.sums.shape, self.ranges.following.shape, self.windows.chunks.shape[1:]
        require(set(shapes) == {(count, Columns(width).outside + SHELLS)}, "its sums do not agree")
        require(
            all(
                (latch.tests.shape[1], latch.drift.shape) == (2 * width + 4, shapes[0])
                for latch in self.latches
            ),
            "bad alarm",
        )

    @classmethod
    def learn(
        cls, concepts: Concepts, rows: Rows, next_seq: int, chunk_size: int, wanders: bool
    ) -> tuple[Self, Ints]:
        """Also returns each row's concept."""
        Z, located = concepts.locate(rows.values)
        ellipsoids, held_out = Ellipsoids.fit(Z, located, concepts.count)
        members, radii = ellipsoids.place(Z, located)
        scores = ellipsoids.scores(Z, members, np.where(members == located, held_out, radii))
        baseline = Baseline.learn(scores, members, concepts.count, Z.shape[1], chunk_size, wanders)
        chunks = max(len(Z) // chunk_size, 1)
        groups = np.arange(len(Z)) * chunks // len(Z) * concepts.count + members
        sums = group_sums(scores, groups, chunks * concepts.count).reshape(chunks, concepts.count, -1)
        age = float(np.nan_to_num(rows.times[-1] - rows.times[0]).clip(0))
        ranges, windows = Ranges.learn(sums, baseline, age), Windows.empty(sums.shape[1:], next_seq)
        return cls(ellipsoids, baseline, ranges, windows, next_seq, next_seq, True), members

    def place(self, concepts: Concepts, X: Floats) -> Placement:
        members, radii = self.ellipsoids.place(*concepts.locate(X))
        return Placement(members, self.ellipsoids.depth(members, radii))

    def test(self, chunk: Chunk, reference: Reference, recent: Recent, settings: Settings) -> list[Alarm]:
        rows, self.members = chunk.rows.since(self.windows.skip_before), None
        if 2 * len(rows.values) < len(chunk.rows.values):
            return []
        Z, members, radii = self._locate(reference.concepts, rows)
        self.members = members if len(members) == len(chunk.rows.values) else None
        if not self.order_known:
            self.baseline.allow_for_order(self.ellipsoids.scores(Z, members, radii), members)
            self.order_known = True
        self.ellipsoids.tally(Z, members, radii, self.windows.open_chunk(rows))
        if Z.shape[1] > WIDE:
            self.windows.round_chunk(slice(Columns(Z.shape[1]).mean_size))
        windows = self.windows.sums()
        self.ranges.follow_adopted(windows, self.baseline)
        # Before the test, since a rhythm moves a long way during a slow chunk.
        self.ranges.grow(windows, self.baseline, chunk, ~(chunk.in_episodes | self._drifting()))
        evidence = self._compare(windows, self.baseline.scores.sums, self.ranges.ends)
        usual = self.baseline.means[:, 0]
        normal = [
            latch.normal_chunks(evidence, windows, self.baseline, self.windows.filled, self._between)
            for latch in self.latches
        ]
        if any(normal):
            self.latches = [latch for latch, chunks in zip(self.latches, normal, strict=True) if not chunks]
            self.windows.keep(min(filter(None, normal)))
            windows = self.windows.sums()
            evidence = self._compare(windows, self.baseline.scores.sums, self.ranges.ends)

        corrected = evidence - _allowances(Z.shape[1])
        strongest = corrected.max(axis=2)
        threshold = chunk.threshold + _overall_allowance(len(usual)) + TAIL_MARGIN
        alarms = self._raise(corrected, windows, threshold) if strongest.max() > threshold else []

        steady = ~(chunk.in_episodes | self._drifting())
        quiet = steady & (strongest[: LENGTHS.index(ABSORB_DELAY) + 1].max(axis=0) < SUSPICIOUS)
        reference.follow_ids(members, rows.labels, quiet)
        if not quiet.all():
            self.quiet_from = recent.seen
        if not chunk.pinned:
            self._absorb(reference.concepts, recent, settings)
        return alarms

    def is_raised(self, key: int) -> bool:
        return any(latch.key == key for latch in self.latches)

    def is_growing(self, keys: list[int]) -> bool:
        return any(latch.growing for latch in self.latches if latch.key in keys)

    def end(self, keys: list[int], ending: Ending) -> None:
        if not keys and ending.concepts == []:
            return
        own = [latch for latch in self.latches if latch.key in keys]
        self.latches = [latch for latch in self.latches if latch.key not in keys]
        if ending.adopted:
            seen = int((self.windows.first_seqs[: self.windows.filled] >= ending.settled_from).sum())
            self.ranges.adopt(self._scores_changed(own, ending), max(ADOPTION_CHUNKS - seen, 2))
        else:
            self.windows.keep(0)
            self.windows.skip_before = ending.next_seq
        self.ranges.forget_episode()
        self.quiet_from = ending.next_seq

    def latest(self) -> Floats:
        """For each concept: its rows in the latest chunks, and how many were outside its descriptor."""
        outside = Columns(self.ellipsoids.centre.shape[1]).outside
        counts: Floats = self.windows.chunks[:4, :, [0, outside]].sum(axis=0)
        return counts

    def deviations_needed(self, threshold: float) -> float:
        """About how many standard errors one feature's mean must move, for a chunk's threshold."""
        count, width = self.ellipsoids.centre.shape
        return math.sqrt(
            2 * (threshold + _overall_allowance(count) + TAIL_MARGIN + _allowances(width)[0] - 2)
        )

    def still_fits(self) -> bool:
        """Whether the concepts still describe the latest rows well enough to show a further change."""
        sums, columns = self.windows.chunks[:4].sum(axis=0), Columns(self.ellipsoids.centre.shape[1])
        change = (sums / np.maximum(sums[:, :1], 1) - self.baseline.means)[sums[:, 0] >= FEWEST_ROWS]
        offsets, outliers = np.abs(change[:, columns.offsets]), change[:, columns.outside + 1]
        return bool(offsets.max(initial=0) < MISFIT_OFFSET and outliers.max(initial=0) < MISFIT_OUTLIERS)

    def _locate(self, concepts: Concepts, rows: Rows) -> tuple[Floats, Ints, Floats]:
        """The scaled rows, their concepts and their radii."""
        Z, located = concepts.locate(rows.values)
        return Z, *self.ellipsoids.place(Z, located)

    def _drifting(self) -> Mask:
        drifting = np.zeros(len(self.baseline.couplings), np.bool_)
        for latch in self.latches:
            drifting[latch.concept] = True
        return drifting

    def _compare(self, windows: Floats, usual: Floats, ends: Floats) -> Floats:
        return compare(windows, (usual, ends[0], ends[1]), tuple(self.baseline.noise), self._drifting())

    def _between(self, sums: Floats, other: Floats) -> Floats:
        """The evidence that two sums differ, whatever is normal."""
        evidence: Floats = self._compare(sums[None], other, no_ranges(sums.shape))[0]
        return evidence

    def _raise(self, corrected: Floats, windows: Floats, threshold: float) -> list[Alarm]:
        """An alarm for each concept with a test newly past the threshold, the likeliest cause first."""
        for latch in self.latches:
            corrected[:, latch.tests] = 0
        best, usual = corrected.max(axis=0), self.baseline.means[:, 0]
        alarms: list[tuple[tuple[int, float], Alarm]] = []
        for concept in np.flatnonzero(best.max(axis=1) > threshold).tolist():
            own = best[concept].copy()
            # A change of shape may cause a neighbour's outliers, and either may cause a change of share.
            if own[:SHARE].max() > 0.7 * threshold:
                own[SHARE] = 0
            test = int(own.argmax())
            w = int(corrected[:, concept, test].argmax())
            alarm = self._alarm(concept, test, w, best[concept] > threshold / 2, windows[w], threshold)
            alarm.neg_log_p = float(best[concept].max()) - _overall_allowance(len(usual))
            rank = (0, -own[:OUTLIERS].max()) if own[:OUTLIERS].max() > threshold else (1, -own[OUTLIERS])
            if alarm.test == "share":  # when one share rises another falls, so blame the larger ratio
                rows = windows[w, :, 0]
                rank = (
                    2,
                    -abs(math.log((abs(rows[concept]) + 0.5) / (usual[concept] * abs(rows.sum()) + 0.5))),
                )
            tests = np.zeros(best.shape, np.bool_)
            tests[concept] = best[concept] > threshold / 2
            self.latches.append(Latch(alarm.key, tests, concept, windows[w].copy()))
            alarms.append((rank, alarm))
        return [alarm for _, alarm in sorted(alarms, key=lambda pair: pair[0])]

    def _alarm(self, concept: int, test: int, w: int, passed: Mask, sums: Floats, threshold: float) -> Alarm:
        width, window = (len(passed) - 4) // 2, self._describe(sums)
        name = _name(test, width)
        change = np.abs((window.widenings if name == "spread" else window.shifts)[concept])
        fields = [test % width] if test < 2 * width else []
        self.keys_used += 1
        return Alarm(
            "clusters",
            self.keys_used,
            name,
            0.0,
            *self.windows.start(LENGTHS[w]),
            absent_at=self._absent_at(concept, test, threshold),
            size=float(change[fields].sum()),
            fields=fields,
            concept=concept,
            window=window,
        )

    def _absent_at(self, concept: int, test: int, threshold: float) -> int | None:
        """If a window differs from the chunks just before it too, the change came after they began."""
        chunks = self.windows.chunks
        for length in LENGTHS[:-1]:
            reach = length + max(length, 2)
            if reach <= self.windows.filled:
                now, before = chunks[:length].sum(axis=0), chunks[length:reach].sum(axis=0)
                if self._between(now, before)[concept, test] > 0.7 * threshold:
                    return self.windows.start(reach)[0]
        return None

    def _describe(self, sums: Floats) -> ConceptWindow:
        baseline, columns = self.baseline, Columns(self.ellipsoids.centre.shape[1])
        ends, offsets = self.ranges.ends, columns.offsets
        beyond, errors = gaps(sums, (baseline.scores.sums, ends[0], ends[1]), tuple(baseline.noise))
        means = sums / np.maximum(sums[:, :1], 1)
        means[:, 0] = sums[:, 0] / max(sums[:, 0].sum(), 1)
        normal = np.where(np.isfinite(errors), means - beyond, baseline.means)
        return ConceptWindow(
            baseline.rows,
            normal[:, 0].clip(0, 1),
            sums[:, 0],
            sums[:, columns.outside],
            normal[:, columns.outside + 1],
            (normal - baseline.means)[:, offsets],
            beyond[:, offsets],
            errors[:, offsets],
            beyond[:, columns.sizes],
        )

    def _scores_changed(self, latches: list[Latch], ending: Ending) -> Mask:
        """The scores that an episode's change has moved, with those that any change may move."""
        count, width = self.ellipsoids.centre.shape
        features = np.zeros((count, width), np.bool_)
        concepts = np.arange(count) if ending.concepts is None else np.array(ending.concepts, np.int64)
        features[concepts[:, None], [j for j in ending.fields if j < width]] = True
        for latch in latches:
            features |= latch.tests[:, :width] | latch.tests[:, width : 2 * width]
            features[latch.concept] |= latch.tests[latch.concept, [JOINT_SHIFT, JOINT_SPREAD]].any()
        always = np.ones((count, 1), np.bool_)
        return np.hstack([always, features, features, *[always] * (1 + SHELLS)])

    def _absorb(self, concepts: Concepts, recent: Recent, settings: Settings) -> None:
        size = settings.chunk_size
        self.absorbed = max(self.absorbed, self.quiet_from)
        full = min(MAX_REFERENCES * settings.reference_size, MAX_BASELINE_ROWS)
        if self.baseline.rows >= full * (2 if self.baseline.correlation_time > SLOW else 1):
            return
        if self.absorbed + ABSORB_DELAY * size <= recent.seen:
            rows = recent.rows(self.absorbed, size)
            Z, members, radii = self._locate(concepts, rows)
            self.baseline.absorb(self.ellipsoids.scores(Z, members, radii), members, size)
            self.absorbed = rows.first_seq + size


@cache
def _allowances(width: int) -> Floats:
    """Bonferroni's, within each kind of test: a concept's shifts together count as one, and so on."""
    joint = [math.log(2), math.log(2), math.log(SHELLS / 2), 0]
    return np.array([math.log(2 * width)] * 2 * width + joint)


def _overall_allowance(concepts: int) -> float:
    """Bonferroni's, for the windows, the concepts and the four kinds of test."""
    return math.log(len(LENGTHS) * 4 * concepts)


def _name(test: int, width: int) -> Test:
    if test < 2 * width:
        return "shift" if test < width else "spread"
    names: dict[int, Test] = {
        JOINT_SHIFT: "shift",
        JOINT_SPREAD: "spread",
        OUTLIERS: "outliers",
        SHARE: "share",
    }
    return names[test - (2 * width + 4)]
