"""What a monitor reports."""

import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from eddyline.arrays import Floats, Mask
from eddyline.icd3 import snapshot


@dataclass(frozen=True)
class Event:
    """The start or the end of an episode of drift. Every value is plain JSON, and finite."""

    number: int
    episode: int
    cluster: int | None
    kind: str
    status: str
    theta: float
    p_value: float
    reference: dict[str, float]
    current: dict[str, float]
    features: list[dict[str, Any]]
    examples: list[Any]
    window: dict[str, Any]
    summary: str
    seen_before: bool

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: snapshot.State) -> Self:
        event = cls(**state)
        # Raises on anything that is not finite JSON, but for the examples, which are the user's.
        json.dumps({**state, "examples": None}, allow_nan=False)
        for name in ("number", "episode", *(() if event.cluster is None else ("cluster",))):
            snapshot.integer(state, name)
        snapshot.integer(event.window, "first_seq")
        for part, name in (
            (state, "theta"),
            (state, "p_value"),
            (event.reference, "share"),
            (event.current, "share"),
        ):
            snapshot.number(part, name, 0, 1)
        texts, lists = (event.kind, event.status, event.summary), (event.features, event.examples)
        well_typed = all(isinstance(text, str) for text in texts) and all(isinstance(x, list) for x in lists)
        snapshot.require(well_typed and isinstance(event.seen_before, bool), "an event is malformed")
        return event


class Evidence(NamedTuple):
    """The rows behind an event, in the user's units (the paper's Fig. 7)."""

    before: Floats  # a sample of the reference
    after: Floats  # the window, or as much of its end as is still held
    drifted: Mask  # which of `after` drifted
    offsets: Floats  # each of `after` minus its nearest prototype


ENDINGS = {
    "reverted": "back to normal",
    "adopted": "now the new normal",
    "dropped": "no longer watched",
}


def summarize(
    kind: str, cluster: int | None, before: float, after: float, features: list[dict[str, Any]]
) -> str:
    """One line for a person, given the share of the traffic before and after."""
    subject = "the whole stream" if cluster is None else f"cluster {cluster} ({_percent(before)} of traffic)"
    top: dict[str, Any] = features[0] if features else {"name": "", "before": 0.0, "after": 0.0}
    name, verb = top["name"], "rose" if top["after"] > top["before"] else "fell"
    old, new = _distinct(top["before"], top["after"])
    match kind:
        case "shifted":
            return f"{subject}: {name} {verb} from {old} to {new}"
        case "spread":
            return f"{subject}: the standard deviation of {name} {verb} from {old} to {new}"
        case "share":
            return f"{subject}: its share {'rose' if after > before else 'fell'} to {_percent(after)}"
        case "vanished":
            return f"{subject} vanished"
        case "appeared":
            return (
                f"a new group ({_percent(after)} of traffic) appeared: {name} is {new}, against {old} nearby"
            )
        case "missing":
            return (
                f"{name} is missing from {_percent(top['after'])} of rows, up from {_percent(top['before'])}"
            )
    return f"{subject} changed: more of its rows lie outside its usual shape"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"


def _distinct(a: float, b: float) -> tuple[str, str]:
    """Both numbers, with just enough digits to tell them apart."""
    size = max(abs(a), abs(b))
    digits = next((n for n in range(3, 12) if abs(a - b) * 10 ** (n - 2) >= size), 3)
    digits = max(digits, len(f"{size:.0f}")) if size < 1e12 else digits
    return f"{a:.{digits}g}", f"{b:.{digits}g}"
