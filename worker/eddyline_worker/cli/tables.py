"""Tables on the terminal, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

from eddyline_worker.telemetry.logs import printable


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*map(printable, columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    # So wide that no name is cut short: people copy them into other commands.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
