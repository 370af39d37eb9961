"""The tests of --filter."""

import re
from contextlib import suppress
from typing import NamedTuple, Self

from eddyline_worker.errors import UsageError


class Condition(NamedTuple):
    """`field=a|b`, or `field!=a|b`. `header:name` in place of the field tests a Kafka header."""

    field: str
    texts: frozenset[str]
    numbers: frozenset[float]  # the texts that are numbers, so that 7 matches 7.0
    negated: bool
    on_header: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([^=<>]+?)\s*(!=|==?)\s*(.*)", text.strip())
        if match is None:
            raise UsageError(f"--filter {text!r} must look like field=value, field=a|b or field!=value")
        field, operator, choices = match.groups()
        texts = frozenset(choice.strip() for choice in choices.split("|"))
        numbers: set[float] = set()
        for choice in texts:
            with suppress(ValueError):
                numbers.add(int(choice) if choice.isdigit() else float(choice))
        name = field.removeprefix("header:")
        return cls(name, texts, frozenset(numbers), operator == "!=", name != field)

    def passes(self, value: object) -> bool:
        return self._equals(value) != self.negated

    def _equals(self, value: object) -> bool:
        if value is None:
            return "null" in self.texts
        if isinstance(value, bool):
            return not self.texts.isdisjoint((str(value), str(value).lower(), str(value).upper()))
        if isinstance(value, int | float):
            return value in self.numbers
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return isinstance(text, str) and text in self.texts
