"""A file as decoded rows, or as messages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain

from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import BadInput, Batch, Message, Payload
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.files.blocks import Block
from eddyline_worker.inputs.files.source import read_blocks
from eddyline_worker.inputs.formats.documents import parse_json
from eddyline_worker.inputs.formats.influx import parse_lines
from eddyline_worker.inputs.inference.infer import SAMPLE_SIZE, infer_layout
from eddyline_worker.inputs.inference.sample import Unsettled
from eddyline_worker.inputs.layout import Layout, listing
from eddyline_worker.inputs.records import lookup, path_in
from eddyline_worker.inputs.values import as_key

SEARCHED_ROWS = 100_000  # how far to look for rows that pass --filter

Infer = Callable[[Sequence[Message]], Layout]


class Table:
    def __init__(self, name: str, blocks: Iterator[Block], settings: InputSettings, infer: Infer) -> None:
        self._name, self._settings, self._rest = listing([name]), settings, blocks
        self._head: list[Block] = []
        self.layout = self._first_layout(infer)

    def batches(self, settings: InputSettings | None = None) -> Iterator[Batch]:
        decoder = Decoder(self.layout, settings or self._settings, RegistrySettings())
        head, self._head = self._head, []
        for block in chain(head, self._rest):
            while len(block):
                yield (batch := block.decode(decoder))
                block = block[batch.messages :]

    def _first_layout(self, infer: Infer) -> Layout:
        """From the first sample that shows a layout, as the worker would on the same messages."""
        first_reason = None
        for sample in self._samples():
            try:
                return infer(sample)
            except Unsettled as unsettled:
                first_reason = first_reason or str(unsettled)
                if not unsettled.may_pass:
                    raise UsageError(f"{self._name}: {unsettled}") from None
        raise UsageError(f"{self._name}: {first_reason or 'there are no data rows'}")

    def _samples(self) -> Iterator[list[Payload]]:
        sample: list[Payload] = []
        rows = 0
        for block in self._rest:
            self._head.append(block)
            while len(block):
                room = SAMPLE_SIZE - len(sample)
                sample, block = sample + block[:room].messages(), block[room:]
                if len(sample) == SAMPLE_SIZE:
                    yield sample
                    sample, rows = [], rows + SAMPLE_SIZE
                    if rows >= SEARCHED_ROWS:
                        return
        if sample:
            yield sample


@contextmanager
def open_table(
    path: str, settings: InputSettings, options: FileSettings, infer: Infer | None = None
) -> Iterator[Table]:
    """Open a file, a folder, or standard input for '-', and work out its layout."""
    infer = infer or partial(
        infer_layout, settings=settings, registry=RegistrySettings(), more_may_come=False
    )
    with closing(read_blocks(path, settings, options)) as blocks:
        yield Table("standard input" if path == "-" else path, blocks, settings, infer)


def file_messages(
    path: str, settings: InputSettings, options: FileSettings
) -> Iterator[list[tuple[bytes | None, bytes]]]:
    """Batches of (key, value), one for each data row. Whole rows are sent: the worker picks the features."""
    name, found_a_key = settings.key_field, False
    with closing(read_blocks(path, settings, options)) as blocks:
        for block in blocks:
            pairs = [(_key_in(data, name) if name else None, data) for (data,) in block.messages()]
            found_a_key = found_a_key or any(key is not None for key, _ in pairs)
            if name and not found_a_key and len(pairs) > 1:
                raise UsageError(f"--key-field {listing([name])} is in none of the first rows")
            yield pairs


def _key_in(data: bytes, name: str) -> bytes | None:
    with suppress(BadInput):
        record = parse_json(data) if data.startswith(b"{") else parse_lines(data) or parse_json(data)
        return as_key(lookup(record, path_in(record, name))) if isinstance(record, dict) else None
    return None
