"""Brings a stored layout up from format 1, which had features and nothing else that was watched."""

from eddyline.storage import Tree

# Fields left out for these reasons become unknown, so they are watched from their first value.
_NOW_WATCHED = {
    "text",
    "true or false",
    "beside features",
    "beside an embedding",
    "absent from most records",
    "always empty",
    "varies in type or length",
}
_CHANGE_EVENT_KEYS = ("before", "source", "op", "ts_ms", "ts_us", "ts_ns", "transaction")


def layout_from_1(layout: Tree, inputs: Tree) -> Tree:
    left_out = [[name, why] for name, why in layout.get("left_out", []) if why not in _NOW_WATCHED]
    return {key: value for key, value in layout.items() if key != "bare"} | {
        "envelope": _envelope(inputs.get("rows_field")),
        "left_out": left_out + [[name, "about the message"] for name in _metadata(layout["fields"])],
        "watches_new_numbers": not inputs.get("features"),
    }


def _envelope(rows_field: str | None) -> list[Tree]:
    """Format 1 looked for each of these in every message."""
    root: Tree = {"kind": "rows"}
    if rows_field:
        paths = dict.fromkeys([(rows_field,), tuple(rows_field.split("."))])
        return [root, *({"kind": "rows", "path": list(path)} for path in paths)]
    return [
        root,
        {"kind": "rows", "path": ["metrics"], "beside": ["metrics"]},
        {
            "kind": "rows",
            "path": ["instances"],
            "beside": ["instances", "id", "parameters", "signature_name"],
        },
        {"kind": "tensors", "path": ["inputs"]},
    ]


def _metadata(features: list[Tree]) -> list[str]:
    """Format 1 did not list what lay outside the body. The features' paths show which envelope it was."""
    starts = {
        tuple(feature["path"][:end]) for feature in features for end in (1, 2) if len(feature["path"]) > end
    }
    names = ["schema"] if ("payload",) in starts else []
    if ("payload", "after") in starts:
        names += [f"payload.{key}" for key in _CHANGE_EVENT_KEYS]
    return [*names, *_CHANGE_EVENT_KEYS] if ("after",) in starts else names
