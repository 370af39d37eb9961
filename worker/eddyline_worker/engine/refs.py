"""A row's origin in the compact form that a model keeps, so that an event can name example records."""

import msgspec

from eddyline_worker.inputs.batch import Batch, RecordId

Origin = tuple[int, int, RecordId, int | None]  # partition, offset, id and row
# A fleet holds a million of these, so an origin is packed into a number or into JSON text where possible.
Ref = Origin | int | str
_PARTITIONS = 1 << 16


def refs_of(batch: Batch, compact: bool) -> list[Ref]:
    """A number for each row if none has an id or a place. Otherwise text if `compact`, or else a tuple."""
    nothing = [None] * len(batch)
    fits = batch.partitions.max(initial=0) < _PARTITIONS and batch.offsets.max(initial=0) < 1 << 46
    if fits and batch.ids == nothing and batch.rows == nothing:
        packed: list[Ref] = (batch.offsets * _PARTITIONS + batch.partitions).tolist()
        return packed
    origins = zip(batch.partitions.tolist(), batch.offsets.tolist(), batch.ids, batch.rows, strict=True)
    if compact:
        return [*msgspec.json.Encoder().encode_lines(origins).decode().split("\n")[:-1]]
    return list(origins)


def origin(ref: Ref) -> dict[str, RecordId]:
    if isinstance(ref, int):
        ref = ref % _PARTITIONS, ref // _PARTITIONS, None, None
    partition, offset, record_id, row = msgspec.json.decode(ref) if isinstance(ref, str) else ref
    return {"partition": partition, "offset": offset, "id": record_id} | ({} if row is None else {"row": row})
