"""Explains an alarm on a concept: what kind of change it is, in which features, and which rows show it."""

import math

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.icd3.scaling import NARROW, rescale
from eddyline.monitor import wording
from eddyline.monitor.descriptions import current_labels
from eddyline.monitor.detect.alarms import Alarm, ConceptWindow
from eddyline.monitor.events import Kind
from eddyline.monitor.explain import groups
from eddyline.monitor.explain.findings import (
    MAX_FEATURES,
    Change,
    Finding,
    Stream,
    Traffic,
    clusters_of,
    rate_severity,
    severity,
)
from eddyline.monitor.explain.subjects import Subject, subject_of
from eddyline.monitor.recent import Rows
from eddyline.monitor.reference import Profile

# This many standard errors name a kind, once something is known to have changed.
PLAIN = 4.0
# The tests' scores are clipped, so they cannot rank shifts beyond this many standard deviations.
LARGE_SHIFT = 1.5
# A concept has vanished if this many of its rows were due since the last one came.
ROWS_MISSED = 12
# A Gaussian's mean absolute offset, in standard deviations.
MEAN_SIZE = math.sqrt(2 / math.pi)


def explain_concept(alarm: Alarm, stream: Stream) -> Finding:
    concept, window, reference = alarm.concept, alarm.window, stream.tests.reference
    assert concept is not None and window
    rows = stream.recent.rows(alarm.first_seq)
    members, depth = stream.tests.place(rows.values)
    own: Mask = members == concept
    before = _normal(concept, window, stream)
    # A second fault must not be announced under the first one's name.
    blamed = stream.blamed[: stream.schema.width]
    fresh = ~(blamed | reference.ignored) | np.isin(np.arange(len(blamed)), alarm.fields)
    Z = rescale(rows.values, *before) * fresh
    shifts, widenings = window.shifts[concept] * fresh, window.widenings[concept] * fresh
    errors = window.shift_errors[concept]

    group = groups.outlying_group(Z, own, depth, window.usual_outliers[concept])
    if not group.any() and alarm.test != "share" and Z.shape[1] > NARROW and own.any():
        known = reference.sample[reference.concepts.locate(reference.sample)[1] == concept]
        group = groups.leading_group(Z, own, rescale(known, *before))
    has_vanished = alarm.test == "share" and _has_vanished(own, window.usual_shares[concept])
    if group.any() and not has_vanished:
        return explain_group(rows, group, stream, window.usual_shares)
    if alarm.test == "share":
        return _share_finding(alarm, rows, own, has_vanished, stream)

    mean = Z[own].mean(axis=0) if own.any() else shifts
    widest = int((widenings / errors).argmax())
    # A cluster that has half moved is also wider, so a shift is looked for first.
    plain_shift = (np.abs(shifts) / (errors * np.maximum(1 + widenings / MEAN_SIZE, 1))).max() > PLAIN
    one_sided = alarm.test == "spread" and abs(shifts[widest]) > 1.1 * widenings[widest] > -widenings.min()
    kind: Kind = "changed"
    if alarm.test == "shift" or plain_shift or one_sided or groups.aligned(Z, own & (depth >= 1)).any():
        kind, ranking = "shifted", mean if np.abs(mean).max() > LARGE_SHIFT else shifts / errors
        typical = Z @ ranking
    elif alarm.test == "spread" or (np.abs(widenings) / errors).max() > PLAIN / 2:
        kind, ranking = "spread", widenings / errors
        typical = np.abs(Z) @ ranking
    else:
        ranking, typical = widenings / errors, depth * 1.0
    after = Profile.of(rows.values[own]) if own.any() else before
    changes = [_change(kind, j, before, after, shifts[j], widenings[j]) for j in _leading(ranking)]
    concepts = _moved_alike(kind, concept, changes, window, stream)
    subject = subject_of(concepts, window.usual_shares, stream)
    if kind == "shifted" and len(concepts) > 1:
        changes = [_pooled(change, concepts, window, stream) for change in changes]
    if kind == "changed" or not changes:
        words = "more of its rows lie outside its usual shape"
    else:
        name = stream.names[changes[0].field]
        words = wording.moved(
            name if kind == "shifted" else f"the standard deviation of {name}", *changes[0][1:3]
        )
    inside = np.isin(members, concepts)
    return Finding(
        kind,
        f"{subject.words}: {words}",
        changes,
        subject.cluster,
        subject.clusters,
        concepts,
        *_labelled_traffic(subject, window, rows, stream),
        theta=window.outside[concepts].sum() / max(window.counts[concepts].sum(), 1),
        severity=severity(changes[0].shift_sd if changes else 0, window.usual_shares[concepts].sum()),
        first_seq=alarm.first_seq,
        start=alarm.start,
        rows=rows,
        drifted=inside & (depth >= 1),
        typical=np.where(own, typical, -np.inf),
    )


def explain_direction(alarm: Alarm, stream: Stream) -> Finding:
    assert alarm.beyond
    rows = stream.recent.rows(alarm.first_seq)
    beyond = alarm.beyond(rows.values)
    group = beyond >= min(0, beyond.max())
    finding = explain_group(rows, group, stream)
    finding.typical = np.where(group, beyond, -np.inf)
    return finding


def explain_group(rows: Rows, group: Mask, stream: Stream, usual_shares: Floats | None = None) -> Finding:
    """Rows in a new place are a new cluster, unless a concept's rows stopped just as they began."""
    reference, members = stream.tests.reference, stream.tests.place(rows.values).members
    total = float(reference.counts.sum())
    usual_shares = reference.counts / total if usual_shares is None else usual_shares
    host = int(np.bincount(members[group]).argmax())
    source = groups.source_of(group, members, usual_shares, host)
    before, after = reference.profile(host if source is None else source), Profile.of(rows.values[group])
    Z = rescale(rows.values, *before) * ~reference.ignored
    offset = Z[group].mean(axis=0)
    unblamed = offset * ~stream.blamed[: len(offset)]
    fresh = unblamed if np.abs(unblamed).max() > LARGE_SHIFT else offset
    changes = [Change(j, before.mean[j], after.mean[j], before.deviation[j]) for j in _leading(fresh) or [0]]
    # The group may have begun late in the window, so its share is taken since then.
    share = float(group.sum() / min(len(group), (len(group) - group.argmax()) * (1 + 1 / group.sum())))
    name, (old, new) = stream.names[changes[0].field], wording.numbers(*changes[0][1:3])
    finding = Finding(
        "appeared",
        f"a new group ({wording.percent(share)} of traffic) appeared: {name} is {new}, against {old} nearby",
        changes,
        cluster=None,
        clusters=clusters_of(rows, group, stream),
        concepts=[host],
        reference=Traffic(0, 0.0),
        current=Traffic(float(group.sum()), share),
        theta=1.0,
        severity=severity(changes[0].shift_sd, share),
        first_seq=rows.first_seq,
        start=float(rows.times[0]),
        rows=rows,
        drifted=group,
        typical=np.where(group, Z @ offset / (np.linalg.norm(Z, axis=1) + 1e-9), -np.inf),
    )
    if source is not None:
        subject = subject_of([source], usual_shares, stream)
        usual = float(subject.weights @ usual_shares)
        finding.kind, finding.summary = "shifted", f"{subject.words}: {wording.moved(name, *changes[0][1:3])}"
        finding.cluster, finding.clusters = subject.cluster, subject.clusters
        finding.concepts, finding.reference = sorted({source, host}), Traffic(usual * total, usual)
        now = max(usual + share - usual_shares[source], 0)
        finding.current = Traffic(now / share * group.sum(), now)
    return finding


def _share_finding(alarm: Alarm, rows: Rows, own: Mask, has_vanished: bool, stream: Stream) -> Finding:
    concept, window = alarm.concept, alarm.window
    assert concept is not None and window
    subject = subject_of([concept], window.usual_shares, stream)
    before, after = float(window.usual_shares[concept]), window.counts[concept] / max(window.counts.sum(), 1)
    usual, current = _traffic(subject.weights, window)
    # The cluster's other concepts may have made up for this one, and then it is only a part that changed.
    is_part = subject.is_part or (current.share - usual.share) / (after - before or 1) < 0.5
    is_part |= has_vanished and current.share > after + 0.1 * usual.share
    if is_part:
        whole = subject.words.split(", in a part")[0]
        old, new = wording.percents(before, after)
        change = f"with {old} of traffic vanished" if has_vanished else f"went from {old} to {new} of traffic"
        summary = f"{whole}: a part of it {change}"
    elif has_vanished:
        summary = f"{subject.words} vanished"
    else:
        verb, new = "rose" if after > before else "fell", wording.percents(usual.share, current.share)[1]
        summary = (
            f"{subject.words}: {'its' if subject.cluster is not None else 'their'} share {verb} to {new}"
        )
    return Finding(
        "changed" if is_part else "vanished" if has_vanished else "share",
        summary,
        [],
        subject.cluster,
        subject.clusters,
        [concept],
        usual,
        current,
        theta=window.outside[concept] / max(window.counts[concept], 1),
        severity=rate_severity(before, 0 if has_vanished else after),
        first_seq=alarm.first_seq,
        start=alarm.start,
        rows=rows,
        drifted=own,
        typical=np.where(own, 0.0, -np.inf),
    )


def _normal(concept: int, window: ConceptWindow, stream: Stream) -> Profile:
    """The concept as the tests took it to be: its normal mean that is nearest to the window's."""
    mean, deviation = stream.tests.reference.profile(concept)
    return Profile(mean + deviation * window.usual_offsets[concept], deviation)


def _change(kind: Kind, j: int, before: Profile, after: Profile, shift: float, widening: float) -> Change:
    """From the rows that are still held, unless they are too few to agree with the test."""
    deviation = float(before.deviation[j])
    old, new, tested = (before.mean[j], after.mean[j], shift)
    if kind != "shifted":
        old, new, tested = deviation, after.deviation[j], max(widening / MEAN_SIZE, -1)
    if (new - old) * tested < 0.25 * deviation * tested**2:
        new = old + deviation * tested
    return Change(j, float(old), float(new), deviation)


def _pooled(change: Change, concepts: list[int], window: ConceptWindow, stream: Stream) -> Change:
    """The same shift, from the mean of several concepts together."""
    reference, j = stream.tests.reference, change.field
    means = reference.means[:, j] + reference.deviations[:, j] * window.usual_offsets[:, j]
    before = float(np.average(means[concepts], weights=window.counts[concepts] + 1e-9))
    return change._replace(before=before, after=before + change.after - change.before)


def _leading(ranking: Floats) -> list[int]:
    """The features that changed at least half as much as the one that changed most."""
    size = np.abs(ranking)
    top = np.argsort(-size, kind="stable")[:MAX_FEATURES].tolist()
    return [j for j in top if size[j] >= 0.5 * size.max() > 0]


def _moved_alike(
    kind: Kind, concept: int, changes: list[Change], window: ConceptWindow, stream: Stream
) -> list[int]:
    """The concepts that changed as this one did. One with too few rows to tell goes with the majority."""
    if not changes or kind == "changed":
        return [concept]
    j = changes[0].field
    gaps, errors = (window.shifts if kind == "shifted" else window.widenings)[:, j], window.shift_errors[:, j]
    deviations = np.maximum(stream.tests.reference.deviations[:, j], changes[0].deviation / 100)
    # What each would show, in its own deviations, if it had changed as much. Scores are clipped.
    expected = np.clip(gaps[concept] * (deviations[concept] / deviations) ** (kind == "shifted"), -2, 2)
    moved = gaps * np.sign(expected) > np.maximum(PLAIN / 2 * errors, np.abs(expected) / 3)
    stayed = ~moved & ((expected - gaps) * np.sign(expected) > 0.75 * PLAIN * errors)
    moved[concept], stayed[concept] = True, False
    if not stayed.any() and moved.sum() > 1 and window.counts[moved].sum() > 0.5 * window.counts.sum():
        return list(range(len(moved)))
    plainly = moved & (np.abs(gaps) > 1.25 * PLAIN * errors)
    return sorted({concept, *np.flatnonzero(plainly).tolist()})


def _traffic(weights: Floats, window: ConceptWindow) -> tuple[Traffic, Traffic]:
    usual, count = float(weights @ window.usual_shares), float(weights @ window.counts)
    return Traffic(usual * window.baseline_rows, usual), Traffic(count, count / max(window.counts.sum(), 1))


def _labelled_traffic(
    subject: Subject, window: ConceptWindow, rows: Rows, stream: Stream
) -> tuple[Traffic, Traffic]:
    """A concept may span clusters, and its old mix of them does not hold once it has changed."""
    usual, current = _traffic(subject.weights, window)
    if subject.cluster is None or not len(rows.labels):
        return usual, current
    share = float((current_labels(rows, stream.current_id) == subject.cluster).mean())
    return usual, Traffic(share * float(window.counts.sum()), share)


def _has_vanished(own: Mask, share: float) -> bool:
    silence = int(own[::-1].argmax()) if own.any() else len(own)
    return silence * share >= min(ROWS_MISSED, 0.75 * share * len(own))
