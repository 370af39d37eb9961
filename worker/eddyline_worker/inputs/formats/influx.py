"""InfluxDB's line protocol. A line becomes the object that Telegraf's JSON format has for it."""

import re
from typing import Any

from eddyline_worker.inputs.limits import MAX_ROWS

_NAME = r"(?:[^\\,= \n]|\\.)++"
_VALUE = r'"(?:[^\\"]|\\.)*+"|-?[0-9]{1,20}[iu]|[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?'
_VALUE += "|(?i:true|false|t|f)"
_TAG, _FIELD = re.compile(rf"({_NAME})=({_NAME})"), re.compile(rf"({_NAME})=({_VALUE})")
_LINE = re.compile(
    rf"(?:\s|#.*+)*+((?:[^\\, \n]|\\.)++)((?:,{_NAME}={_NAME})*+) ++"
    rf"((?:,?{_NAME}=(?:{_VALUE})(?![^,\s]))++)(?: ++(-?[0-9]{{1,20}}))? *+\r?(?:\n\s*+|\Z)"
)


def parse_lines(data: bytes) -> object:
    """One object, a list of them for several lines, or None if this is not line protocol."""
    text, end = data.decode(errors="replace"), 0
    metrics: list[dict[str, Any]] = []
    while end < len(text) and len(metrics) <= MAX_ROWS:
        if (line := _LINE.match(text, end)) is None:
            return None
        (name, tags, fields, time), end = line.groups(), line.end()
        metrics.append(
            {
                "name": _unescaped(name),
                "tags": {_unescaped(key): _unescaped(value) for key, value in _TAG.findall(tags)},
                "fields": {_unescaped(key): _value(value) for key, value in _FIELD.findall(fields)},
                "timestamp": time and int(time),
            }
        )
    return metrics[0] if len(metrics) == 1 else metrics or None


def _unescaped(text: str) -> str:
    return re.sub(r'\\([\\,=" ])', r"\1", text) if "\\" in text else text


def _value(text: str) -> object:
    if text[0] == '"':
        return _unescaped(text[1:-1])
    return text[0] in "tT" if text[0].isalpha() else int(text[:-1]) if text[-1] in "iu" else float(text)
