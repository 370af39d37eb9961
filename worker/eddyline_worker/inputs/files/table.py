"""A file as decoded rows, or as messages."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain

from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Batch, Payload
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.files.blocks import Block
from eddyline_worker.inputs.files.source import read_blocks
from eddyline_worker.inputs.infer import SAMPLE_SIZE, settle
from eddyline_worker.inputs.layout import Layout, listing
from eddyline_worker.inputs.sample import Unsettled

SEARCHED_ROWS = 100_000  # how far to look for rows that pass --filter


class Table:
    def __init__(self, name: str, blocks: Iterator[Block], settings: InputSettings) -> None:
        self._name = listing([name])
        self._settings = settings
        self._head: list[Block] = []
        self._rest = blocks
        self.layout = self._infer()

    def batches(self) -> Iterator[Batch]:
        decoder = Decoder(self.layout, self._settings, RegistrySettings())
        head, self._head = self._head, []
        for block in chain(head, self._rest):
            yield block.decode(decoder)

    def _infer(self) -> Layout:
        """From the first sample that shows a layout, as the worker would on the same messages."""
        first_reason = None
        for sample in self._samples():
            try:
                return settle(sample, self._settings, RegistrySettings(), more_may_come=False)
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
            start = 0
            while start < len(block):
                stop = min(len(block), start + SAMPLE_SIZE - len(sample))
                sample += block.messages(list(range(start, stop)))
                start = stop
                if len(sample) == SAMPLE_SIZE:
                    yield sample
                    sample = []
                    rows += SAMPLE_SIZE
                    if rows >= SEARCHED_ROWS:
                        return
        if sample:
            yield sample


@contextmanager
def open_table(path: str, settings: InputSettings, file_settings: FileSettings) -> Iterator[Table]:
    """Open a file, or standard input for '-', and work out its layout."""
    with closing(read_blocks(path, settings, file_settings)) as blocks:
        yield Table("standard input" if path == "-" else path, blocks, settings)


def file_messages(
    path: str, settings: InputSettings, file_settings: FileSettings
) -> Iterator[list[tuple[bytes | None, bytes]]]:
    """Batches of (key, value), one for each data row. Whole rows are sent: the worker picks the features."""
    with closing(read_blocks(path, settings, file_settings)) as blocks:
        for block in blocks:
            yield list(block.messages())
