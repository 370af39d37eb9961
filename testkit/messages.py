"""Builds messages, and flattens decoded batches into values that compare with ==."""

import json
from collections import Counter

import numpy as np
import pytest
from confluent_kafka import Message

from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.files import file_messages, open_table
from eddyline_worker.inputs.inference.infer import SAMPLE_SIZE, infer_layout
from eddyline_worker.inputs.inference.sample import Unsettled

NO_REGISTRY = RegistrySettings()


def message(content, key=None, headers=None):
    """Bytes and None (a tombstone) are sent as they are, and anything else as JSON."""
    value = content if content is None or isinstance(content, bytes) else json.dumps(content).encode()
    return Message(topic="t", value=value, key=key, headers=headers)


def messages(contents):
    return [content if isinstance(content, Message) else message(content) for content in contents]


def noise(rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width)).round(5).tolist()


def layout_of(contents, registry=NO_REGISTRY, scope="topic", **settings):
    return infer_layout(messages(contents[:SAMPLE_SIZE]), InputSettings(**settings), registry, scope)


def why_waiting(contents, registry=NO_REGISTRY, **settings):
    with pytest.raises(Unsettled) as unsettled:
        layout_of(contents, registry, **settings)
    return str(unsettled.value)


def decoder_for(contents, registry=NO_REGISTRY, **settings):
    return Decoder(layout_of(contents, registry, **settings), InputSettings(**settings), registry)


def decode(contents, registry=NO_REGISTRY, **settings):
    return decoder_for(contents, registry, **settings).decode(messages(contents))


def decode_all(decoder, batch, most_rows=np.inf, by_reference=False):
    """In as many batches as it takes."""
    batches = []
    while batch:
        if by_reference:
            batches.append(decoder.complete([], len(batch), lambda at, rest=batch: [rest[i] for i in at]))
        else:
            batches.append(decoder.decode(batch, most_rows))
        batch = batch[batches[-1].messages :]
    return batches


def watched(batch):
    """For each row, the fields that are not features and have a value. A category's value is its text."""
    columns, values, texts = batch.others
    return [
        {
            name: texts[int(value)] if kind == "category" else value
            for (name, kind), value in zip(columns, row, strict=True)
            if value == value
        }
        for row in values.tolist()
    ]


def outcome(batches):
    """What became of each message, to the last bit, however the batches were cut."""
    vectors, rejects, misfits, skipped, offset = [], [], [], Counter(), 0
    for batch in batches:
        for i, (source, others) in enumerate(zip(batch.sources.tolist(), watched(batch), strict=True)):
            values = [repr(value) for value in batch.values[i].tolist()]
            time = repr(batch.times[i].item())
            vectors.append(
                (offset + source, batch.rows[i], values, batch.ids[i], time, others, batch.keys[i])
            )
        rejects += [(offset + reject.source, reject.row, reject.reason) for reject in batch.rejects]
        misfits += [(offset + it.source, it.row, it.reason) for _, it in sorted(batch.misfits.items())]
        skipped += batch.skipped
        offset += batch.messages
    return {
        "vectors": vectors,
        "rejects": rejects,
        "misfits": misfits,
        "skipped": skipped,
        "messages": offset,
    }


def replay(path, options=None, **settings):
    """The file's names, rows and outcome. Also checks that a worker makes the same of the fed messages."""
    input_settings, options = InputSettings(**settings), FileSettings(**options or {})
    with open_table(str(path), input_settings, options) as table:
        batches = list(table.batches())
    pairs = [pair for batch in file_messages(str(path), input_settings, options) for pair in batch]
    fed = [message(value, key) for key, value in pairs]
    assert infer_layout(fed[:SAMPLE_SIZE], input_settings, NO_REGISTRY, more_may_come=False) == table.layout
    decoder = Decoder(table.layout, input_settings, NO_REGISTRY)
    assert outcome(decode_all(decoder, fed, by_reference=True)) == outcome(batches)
    if input_settings.key_field:
        assert all(vector[-1] == pairs[vector[0]][0] for vector in outcome(batches)["vectors"])
    return table.layout.names, np.concatenate([batch.values for batch in batches]), outcome(batches)


def assert_readers_agree(decoder, contents):
    """In one batch, in small ones, and by the reference alone. Returns the outcome."""
    batch = messages(contents)
    expected = outcome(decode_all(decoder, batch, by_reference=True))
    small = [it for at in range(0, len(batch), 7) for it in decode_all(decoder, batch[at : at + 7], 5)]
    assert outcome(small) == expected
    assert outcome(decode_all(decoder, batch)) == expected
    return expected
