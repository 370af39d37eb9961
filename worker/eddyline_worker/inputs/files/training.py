"""Reads a training file into the columns of a stream."""

import logging
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from eddyline.arrays import Floats
from eddyline.non_features import is_output
from eddyline.table import Column, Others
from eddyline.table import Table as TypedTable
from eddyline_worker.config.filters import Condition
from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.errors import UsageError
from eddyline_worker.inputs.batch import Message
from eddyline_worker.inputs.fields.roles import Roles
from eddyline_worker.inputs.files.table import open_table
from eddyline_worker.inputs.inference.choose import Choice
from eddyline_worker.inputs.inference.infer import take_sample
from eddyline_worker.inputs.inference.sample import Sample, Unsettled
from eddyline_worker.inputs.inference.shapes import shape_of
from eddyline_worker.inputs.layout import Field, Layout, Path, dotted, listing

MAX_VALUES = 50_000_000
_MOST_BAD_ROWS = 0.05


class TrainingFile:
    """Its columns are matched to the stream's fields by name, or in order if the stream is an array."""

    def __init__(self, path: str, layout: Layout, settings: InputSettings, options: FileSettings) -> None:
        self._path, self._stream, self._options = path, layout, options
        self._watched = [role.field for role in Roles(layout, settings).watched.values()]
        codes = tuple(dict.fromkeys(field.path[-1] for field in self._watched if not field.is_number))
        self._settings = InputSettings(
            categories=codes,
            ignore=tuple(name for name in settings.ignore if name not in codes),
            filter=tuple(text for text in settings.filter if not Condition.parse(text).on_header),
            rows_field=settings.rows_field,
            format="base64" if settings.format == "base64" and settings.features else "json",
            missing_values=settings.missing_values,
            decimal=settings.decimal,
        )
        self._names: dict[str, str] = {}  # the stream's name for each watched column of the file
        self.features: list[Field] = []  # those of the stream that the file has

    def fitted_layout(self) -> Layout:
        """The stream's layout, in which the numbers that the file lacks are only watched."""
        with open_table(self._path, self._settings, self._options, self._match):
            lacking = [field for field in self._stream.fields if field not in self.features]
        arrays = [(field.name, "not in --reference-file") for field in lacking if field.length]
        return replace(
            self._stream,
            fields=tuple(self.features),
            watched=(*self._stream.watched, *(field for field in lacking if not field.length)),
            left_out=tuple(sorted((*self._stream.left_out, *arrays))),
        )

    def read(self) -> tuple[TypedTable, Floats]:
        """The rows and their times, which put a shuffled file back in order. The file need not have times."""
        batches, size, faults = [], 0, []
        with open_table(self._path, self._settings, self._options, self._match) as table:
            if lacking := [field.label for field in self._stream.fields if field not in self.features]:
                raise UsageError(f"{self._path} lacks {listing(lacking)}, which the models have as features")
            for batch in table.batches(replace(self._settings, categories=(), ignore=())):
                faults += [*batch.rejects, *batch.misfits.values()]
                batch = batch.take(np.delete(np.arange(len(batch)), list(batch.misfits)))
                columns = tuple(column for column in batch.others.columns if column.name in self._names)
                renamed = tuple(Column(self._names[name], kind) for name, kind in columns)
                batch.others = Others(renamed, batch.others.under(columns), batch.others.texts)
                batches.append(batch)
                if (size := size + batch.values.size + batch.others.values.size) > MAX_VALUES:
                    raise UsageError(f"{self._path} has over {MAX_VALUES:,} values; give a sample of it")
        if faults:
            problem = (
                f"the reference file {self._path} has {len(faults):,} bad rows, such as: {faults[0].detail}"
            )
            if len(faults) > _MOST_BAD_ROWS * sum(map(len, batches)):
                raise UsageError(problem)
            logging.getLogger("eddyline").warning("%s; they are skipped", problem)
        others = Others.stacked([batch.others for batch in batches])
        features = np.concatenate([batch.values for batch in batches])
        return TypedTable(features, others), np.concatenate([batch.times for batch in batches])

    def _match(self, messages: Sequence[Message]) -> Layout:
        """The file's own layout."""
        # A filter that picks rows from the stream may name a field that a clean file does not have.
        known = take_sample(messages, replace(self._settings, filter=()), RegistrySettings()).paths
        tests = [text for text in self._settings.filter if Condition.parse(text).field in known]
        self._settings = replace(self._settings, filter=tuple(tests))
        sample = take_sample(messages, self._settings, RegistrySettings())
        stream = self._stream
        time_path = stream.time_path and _find(sample, stream.time_path, stream)
        found = {field: own for field in stream.fields if (own := self._as_in_file(sample, field))}
        self.features, features = list(found), list(found.values())
        is_positional = all(field.length or field.name.endswith("]") for field in stream.fields)
        if stream.fields and not found and is_positional:
            self.features, features = list(stream.fields), self._in_order(sample, time_path)
        watched = {
            field: own
            for field in self._watched
            if (own := self._as_in_file(sample, field)) and own not in features
        }
        if not (features if stream.fields else watched):
            wanted = listing([field.label for field in stream.fields or self._watched])
            raise Unsettled(
                f"it has none of the stream's {wanted}, only {listing(list(sample.paths), most=20)}"
            )
        self._names = {
            name: theirs
            for field, own in watched.items()
            for name, theirs in zip(own.names, field.names, strict=True)
        }
        return Layout(
            fields=tuple(features),
            watched=tuple(watched.values()),
            envelope=sample.envelope,
            time_path=time_path,
            filter_paths=tuple(map(sample.filter_path, self._settings.conditions)),
        )

    def _as_in_file(self, sample: Sample, field: Field) -> Field | None:
        path = _find(sample, field.path, self._stream)
        if path is None or not field.is_number:
            return Field(path, kind="code") if path else None
        own = shape_of(path, sample.values.get(path, {}).values(), self._settings, named=True)
        if field in self._stream.fields and (
            isinstance(own, str) or not own.is_number or own.length != field.length
        ):
            raise Unsettled(
                f"its {listing([dotted(path)])} does not hold what the stream's {listing([field.label])} does"
            )
        return (
            replace(own, kind=field.kind) if isinstance(own, Field) and own.length == field.length else None
        )

    def _in_order(self, sample: Sample, time_path: Path | None) -> list[Field]:
        """An array has no names, so it takes the file's features from left to right."""
        order = list(sample.fields)
        fields = sorted(Choice(sample, {time_path}).features, key=lambda it: order.index(it.path))
        for chosen in (fields, [field for field in fields if not is_output(field.name)]):
            if sum(field.width for field in chosen) == self._stream.width:
                return chosen
        found = f"{sum(field.width for field in fields)}: {listing([field.label for field in fields])}"
        raise Unsettled(
            f"the stream has {self._stream.width} features, but this file has {found}; see --ignore"
        )


def _find(sample: Sample, path: Path, stream: Layout) -> Path | None:
    """A file may leave off the objects around a field, as in temp for after.temp, if that is clear."""
    paths = [field.path for field in (*stream.fields, *stream.watched) if field.path != path]
    for start in range(len(path)):
        if dotted(path[start:]) in sample.paths and not (
            start and any(it[start - len(path) :] == path[start:] for it in paths)
        ):
            return sample.paths[dotted(path[start:])]
    return None
