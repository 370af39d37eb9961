"""Builds messages, and flattens decoded batches into values that compare with ==."""

import json
from collections import Counter

import numpy as np
from confluent_kafka import Message

from eddyline_worker.config.input_settings import FileSettings, InputSettings, RegistrySettings
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.files import file_messages, open_table
from eddyline_worker.inputs.infer import SAMPLE_SIZE, explain_wait, infer_layout

NO_REGISTRY = RegistrySettings()


def message(content, key=None, headers=None):
    """Bytes and None (a tombstone) are sent as they are, and anything else as JSON."""
    value = content if content is None or isinstance(content, bytes) else json.dumps(content).encode()
    return Message(topic="t", value=value, key=key, headers=headers)


def messages(contents):
    return [content if isinstance(content, Message) else message(content) for content in contents]


def noise(rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width)).round(5).tolist()


def layout_of(contents, registry=NO_REGISTRY, **settings):
    return infer_layout(messages(contents)[:SAMPLE_SIZE], InputSettings(**settings), registry, final=True)


def why_waiting(contents, **settings):
    assert layout_of(contents, **settings) is None
    return explain_wait(messages(contents), InputSettings(**settings), NO_REGISTRY)


def decoder_for(contents, registry=NO_REGISTRY, **settings):
    return Decoder(layout_of(contents, registry, **settings), InputSettings(**settings), registry)


def decode(contents, registry=NO_REGISTRY, **settings):
    return decoder_for(contents, registry, **settings).decode(messages(contents))


def outcome(batches):
    """What became of each message, to the last bit, however the batches were cut."""
    vectors, rejects, skipped, offset = [], [], Counter(), 0
    for batch in batches:
        for i, source in enumerate(batch.sources.tolist()):
            values = [repr(value) for value in batch.values[i].tolist()]
            time = repr(batch.times[i].item())
            vectors.append((offset + source, batch.rows[i], values, batch.ids[i], time))
        rejects += [(offset + reject.source, reject.row, reject.reason) for reject in batch.rejects]
        skipped += batch.skipped
        offset += batch.messages
    return {"vectors": vectors, "rejects": rejects, "skipped": skipped, "messages": offset}


def replay(path, options=None, **settings):
    """The file's names, rows and outcome. Also checks that a worker makes the same of the fed messages."""
    input_settings, options = InputSettings(**settings), FileSettings(**options or {})
    with open_table(str(path), input_settings, options) as table:
        batches = list(table.batches())
    pairs = [pair for batch in file_messages(str(path), input_settings, options) for pair in batch]
    fed = [message(value, key) for key, value in pairs]
    assert layout_of(fed, **settings) == table.layout
    decoded = decode(fed, **settings)
    assert outcome([decoded]) == outcome(batches)
    if options.key_field:
        assert [key for batch in batches for key in batch.keys] == [pairs[i][0] for i in decoded.sources]
    return table.layout.names, np.concatenate([batch.values for batch in batches]), outcome(batches)
