"""Explains the alarms of the segment tests, and finds the segment behind any other."""

import math
from dataclasses import replace

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.icd3.significance import rate_test
from eddyline.monitor import wording
from eddyline.monitor.descriptions import current_labels
from eddyline.monitor.detect import cells
from eddyline.monitor.detect.alarms import Alarm
from eddyline.monitor.events import Kind
from eddyline.monitor.explain.concepts import MEAN_SIZE
from eddyline.monitor.explain.findings import (
    Change,
    Finding,
    Stream,
    Traffic,
    rate_change,
    rate_severity,
    severity,
    whole_stream,
)
from eddyline.monitor.explain.subjects import subject_of
from eddyline.monitor.recent import Rows, from_onset
from eddyline.monitor.vocabulary import RARE

# Once something is known to have changed, this -log p names its segment, after allowing for their number.
PLAIN = 4.0
# A segment must hold this share of the drifted rows, or show this share of the change that was found.
CONFINED = 0.8
# A value has vanished if none came when this many were due.
ROWS_MISSED = 8
# A segment is a cluster if each holds this share of the other.
SAME_ROWS = 0.8


def explain_cell(alarm: Alarm, stream: Stream) -> Finding:
    cell, j, (before, after, deviation) = alarm.cell, alarm.fields[0], alarm.figures[0].tolist()
    assert cell
    rows, name = stream.recent.rows(alarm.first_seq), stream.names[j]
    inside = _in_segment(rows, cell.segment, stream)
    if cell.concept is not None:
        inside = stream.tests.place(rows.values).members == cell.concept
    values = _measured(alarm, rows, inside, stream)
    rows, after = _since_onset(rows, values, before, after)
    values, inside = values[-len(rows.labels) :], inside[-len(rows.labels) :]
    scores, level = np.nan_to_num((values - before) * np.sign(after - before)), rate_severity(before, after)
    kind: Kind
    if cell.value is not None:
        kind, words, changes = _mix(alarm, rate_change(j, before, after), rows, inside, stream)
    elif alarm.test == "nulls":
        kind, changes = "missing" if after > before else "changed", [rate_change(j, before, after)]
        old, new = (
            wording.percents(before, after) if after > before else wording.percents(1 - before, 1 - after)
        )
        words = f"{name} is {'missing from' if after > before else 'present in'} {new} of rows, up from {old}"
    else:
        if alarm.test == "deviation":
            before, after, name = before / MEAN_SIZE, after / MEAN_SIZE, f"the standard deviation of {name}"
        changes = [Change(j, before, after, deviation if alarm.test == "mean" else before)]
        kind, level = (
            "shifted" if alarm.test == "mean" else "spread",
            severity(changes[0].shift_sd, inside.mean()),
        )
        words = wording.moved(name, before, after) + wording.multiple(before, after, deviation)
    finding = whole_stream(kind, words, changes, level, rows, scores, stream)
    if cell.segment is not None:
        return _confined(finding, words, cell.segment, stream)
    if cell.concept is not None:
        return _in_concept(finding, cell.concept, inside, stream)
    return (
        replace(finding, summary=f"the whole stream: {words}") if kind in ("shifted", "spread") else finding
    )


def localised(finding: Finding, stream: Stream) -> Finding:
    """The same finding, in the words of a segment if it is confined to one."""
    if not stream.segments or finding.segment or not (stream.vocabulary.values and len(finding.rows.labels)):
        return finding
    is_marked = finding.kind in ("out_of_range", "missing", "new_value", "repeats", "appeared")
    slot = _holding_drifted(finding, stream) if is_marked else None
    if slot is not None and finding.kind == "out_of_range":
        return _shift_in(finding, slot, finding.changes[0].field, stream) or finding
    may_be_shift = finding.kind in ("shifted", "spread", "changed", "share", "appeared") or _has_moved_over(
        finding, stream
    )
    if may_be_shift and (shifted := _plainest_shift(finding, slot, stream)):
        return shifted
    return finding if slot is None else _confined(finding, finding.summary, slot, stream, "; these are rows")


def _has_moved_over(finding: Finding, stream: Stream) -> bool:
    """Whether a concept's mix changed and the stream's did not, as when rows shift to another concept."""
    if finding.kind != "mix" or finding.reference.share == 1 or not stream.segments:
        return False
    change, values = finding.changes[0], stream.vocabulary.values
    slots = [
        slot for slot, value in enumerate(values) if (value.field, value.text) == (change.field, change.value)
    ]
    if not slots:
        return False
    overall = (
        _in_segment(finding.rows, slots[0], stream).mean()
        - stream.segments.tables["mix"][0, slots[0], cells.MEAN]
    )
    own = (change.after - change.before) * finding.current.share
    return bool(overall * own < own * own / 2)


def _measured(alarm: Alarm, rows: Rows, inside: Mask, stream: Stream) -> Floats:
    """What the test took the mean of, with NaN for the rows that it left out."""
    assert alarm.cell and stream.segments
    j = alarm.fields[0]
    column = rows.raw_column(j)
    if alarm.cell.value is not None:
        column = np.where(np.isnan(column), np.nan, _in_segment(rows, alarm.cell.value, stream))
    elif alarm.test == "nulls":
        column = np.isnan(column) * 1.0
    elif alarm.test == "deviation":
        column = np.abs(column - stream.segments.baseline(None, j)[cells.MEAN])
    return np.where(inside, column, np.nan)


def _since_onset(rows: Rows, values: Floats, before: float, after: float) -> tuple[Rows, float]:
    """The test saw whole chunks, and clipped its values, so the change may be larger than it found."""
    excess = np.nan_to_num((values - (before + after) / 2) * np.sign(after - before))
    later = from_onset(rows, excess)
    own = values[-len(later.labels) :]
    own = own[~np.isnan(own)]
    if len(own) < 10 or (own.mean() - after) * (after - before) <= 0:
        return rows, after
    return later, float(own.mean())


def _mix(
    alarm: Alarm, change: Change, rows: Rows, inside: Mask, stream: Stream
) -> tuple[Kind, str, list[Change]]:
    assert alarm.cell and alarm.cell.value is not None and stream.segments
    value, name = stream.vocabulary.values[alarm.cell.value], stream.names[change.field]
    old, new = wording.percents(change.before, change.after)
    if value.code == RARE:
        return "mix", f"{name} has rare or private values in {new} of rows, up from {old}", [change]
    changes, codes = [change._replace(value=value.text)], rows.raw_column(change.field)[inside]
    codes = codes[~np.isnan(codes)]
    shares = stream.segments.shares(alarm.cell.concept)
    gone = {
        other.text: share
        for other, share in zip(stream.vocabulary.values, shares.tolist(), strict=True)
        if other.field == change.field and other.code != RARE and _has_vanished(codes == other.code, share)
    }
    if value.text in gone:
        return (
            "mix",
            f"{name} = {value.text} vanished; it was in {old} of rows",
            [changes[0]._replace(after=0.0)],
        )
    if alarm.test == "new_value":
        hits = np.count_nonzero(codes == value.code)
        words = f"{name} has a new value, {value.text}, in {hits:,} of the last {len(codes):,} rows"
    else:
        verb = "rose" if change.after > change.before else "fell"
        words = f"{name} = {value.text} {verb} from {old} to {new} of rows"
    if gone:
        words += f", and {wording.listed(sorted(gone, key=gone.__getitem__, reverse=True), 3)} vanished"
    return "new_value" if alarm.test == "new_value" else "mix", words, changes


def _has_vanished(is_hit: Mask, share: float) -> bool:
    absence = int(is_hit[::-1].argmax()) if is_hit.any() else len(is_hit)
    return absence * share >= ROWS_MISSED and 2 * absence > len(is_hit)


def _in_segment(rows: Rows, slot: int | None, stream: Stream) -> Mask:
    if slot is None:
        return np.ones(len(rows.labels), np.bool_)
    inside: Mask = (stream.vocabulary.slots(rows.others, stream.schema.width) == slot).any(axis=1)
    return inside


def _confined(finding: Finding, words: str, slot: int, stream: Stream, link: str = "") -> Finding:
    assert stream.segments
    value, held = stream.vocabulary.values[slot], stream.recent.rows(0)
    segment, inside = f"{stream.names[value.field]} = {value.text}", _in_segment(held, slot, stream)
    share, labels = float(inside.mean()), current_labels(held, stream.current_id)
    clusters, counts = np.unique(labels[inside & (labels >= 0)], return_counts=True)
    cluster = int(clusters[counts.argmax()]) if len(clusters) else None
    is_cluster = counts.max(initial=0) >= SAME_ROWS * max(inside.sum(), (labels == cluster).sum(), 1)
    current = _in_segment(finding.rows, slot, stream)
    return replace(
        finding,
        summary=f"{words}{link} where {segment} ({wording.percent(share)} of traffic)",
        segment=segment,
        cluster=cluster if is_cluster else None,
        clusters=clusters[counts >= 0.05 * counts.sum()].tolist(),
        reference=Traffic(share * finding.reference.rows / (finding.reference.share or 1), share),
        current=Traffic(float(current.sum()), float(current.mean())),
    )


def _in_concept(finding: Finding, concept: int, inside: Mask, stream: Stream) -> Finding:
    counts = stream.tests.reference.counts
    subject = subject_of([concept], counts / counts.sum(), stream)
    members = stream.tests.place(finding.rows.values).members
    usual, now = float(subject.weights @ counts), float(subject.weights[members].sum())
    return replace(
        finding,
        summary=f"{subject.words}: {finding.summary}",
        cluster=subject.cluster,
        clusters=subject.clusters,
        reference=Traffic(usual, usual / counts.sum()),
        current=Traffic(now, now / len(inside)),
    )


def _holding_drifted(finding: Finding, stream: Stream) -> int | None:
    """The value that nearly all the drifted rows have, and the rows among them mostly do not."""
    vocabulary, drifted = stream.vocabulary, finding.drifted
    # A few rows cannot show how common a value is, so some from before them count too.
    rows = stream.recent.latest(max(len(drifted), 200))
    drifted = np.pad(drifted, (len(rows.labels) - len(drifted), 0))
    slots, count = vocabulary.slots(rows.others, stream.schema.width), len(vocabulary.values)
    among = slots[-len(finding.drifted) :][~finding.drifted]
    if len(among) < 0.5 * drifted.sum():
        return None
    hits, rest = (np.bincount(own[own >= 0], minlength=count) for own in (slots[drifted], slots[~drifted]))
    mingled, changed = (
        np.bincount(among[among >= 0], minlength=count),
        {change.field for change in finding.changes},
    )
    found = {
        slot: rate_test(
            float(hits[slot]), float(drifted.sum()), float(rest[slot]), float((~drifted).sum()), 1.0, 1e9, 0.0
        )
        for slot, value in enumerate(vocabulary.values)
        if value.code != RARE and value.field not in changed and hits[slot] >= CONFINED * drifted.sum()
        if mingled[slot] < 0.6 * len(among)
    }
    best = max(found, key=found.__getitem__, default=None)
    return best if best is not None and found[best] > PLAIN + math.log(count) else None


def _plainest_shift(finding: Finding, known: int | None, stream: Stream) -> Finding | None:
    """`known` is the segment that holds the drifted rows, if one does."""
    assert stream.segments
    groups, first = stream.segments.groups, finding.changes[0] if finding.changes else None
    found = stream.segments.compare(finding.rows)[groups.first_slot :]
    usable = groups.columns_of("mean", stream.schema.is_number & ~stream.blamed)
    found = found * usable * ~(groups.is_rare | groups.columns_of("mix", stream.blamed))[:, None]
    # A field or a segment that is under suspicion already needs no allowance for how many there are.
    fields = np.arange(found.shape[1]) + groups.first_field
    found -= math.log(len(fields)) * (fields != (first.field if first else -1))
    suspicion = _outlier_excess(finding.rows, stream)
    for slot, value in enumerate(stream.vocabulary.values):
        if slot == known or (first and (first.field, first.value) == (value.field, value.text)):
            suspicion[slot] = math.inf
    found -= np.maximum(math.log(len(found)) - suspicion, 0)[:, None]
    if found.max() < PLAIN:
        return None
    slot, column = divmod(int(found.argmax()), found.shape[1])
    shifted = _shift_in(finding, slot, int(fields[column]), stream)
    if shifted and first and first.field == fields[column] and finding.kind == "shifted":
        # A segment that only overlaps the rows that changed shows a diluted change.
        own = shifted.changes[0]
        return shifted if abs(own.after - own.before) >= CONFINED * abs(first.after - first.before) else None
    return shifted


def _outlier_excess(rows: Rows, stream: Stream) -> Floats:
    """For each slot, how far past `PLAIN` the -log p of its surplus of outliers is."""
    is_outlier = stream.tests.place(rows.values).depth >= 2
    slots, count = stream.vocabulary.slots(rows.others, stream.schema.width), len(stream.vocabulary.values)
    hits, sizes = (np.bincount(own[own >= 0], minlength=count) * 1.0 for own in (slots[is_outlier], slots))
    found = [
        rate_test(hit, size, is_outlier.sum() - hit, len(is_outlier) - size, 1.0, 1e9, 0.0)
        for hit, size in zip(hits.tolist(), sizes.tolist(), strict=True)
    ]
    excess: Floats = np.maximum(np.array(found) - PLAIN, 0)
    return excess


def _shift_in(finding: Finding, slot: int, j: int, stream: Stream) -> Finding | None:
    assert stream.segments
    rows, groups = finding.rows, stream.segments.groups
    values = np.where(_in_segment(rows, slot, stream), rows.raw_column(j), np.nan)
    if j < groups.first_field or (cell := stream.segments.baseline(slot, j))[cells.ROWS] < 1:
        return _confined(finding, finding.summary, slot, stream, "; these are rows")
    if finding.kind == "out_of_range":
        values = np.where(finding.drifted, values, np.nan)
    if np.isnan(values).all():
        return None
    before, deviation = float(cell[cells.MEAN]), math.sqrt(abs(cell[cells.VARIANCE]))
    after = float(np.nanmean(values))
    rows, after = _since_onset(rows, values, before, after)
    change, values = Change(j, before, after, deviation), values[-len(rows.labels) :]
    words = wording.moved(stream.names[j], before, after) + wording.multiple(before, after, deviation)
    if finding.kind == "out_of_range" and np.nanmin(values) == np.nanmax(values):
        words = f"{stream.names[j]} is {wording.number(after)}, outside its range,"
    kind: Kind = "out_of_range" if finding.kind == "out_of_range" else "shifted"
    level = (
        finding.severity if kind == "out_of_range" else severity(change.shift_sd, (~np.isnan(values)).mean())
    )
    scores = np.nan_to_num((values - before) * np.sign(after - before))
    return _confined(whole_stream(kind, words, [change], level, rows, scores, stream), words, slot, stream)
