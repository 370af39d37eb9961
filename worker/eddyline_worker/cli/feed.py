"""`eddyline feed`: publishes a file's rows."""

import time
from itertools import chain

from eddyline_worker.config.input_settings import FileSettings, InputSettings
from eddyline_worker.config.settings import Connection, Feed
from eddyline_worker.inputs.files import file_messages
from eddyline_worker.kafka.client.admin import connect
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.telemetry.logs import log


def feed(options: Feed, connection: Connection, inputs: InputSettings, files: FileSettings) -> None:
    batches = file_messages(options.file, inputs, files)
    first = next(batches, [])  # a file that cannot be read should not leave a topic behind
    admin = connect(connection)
    admin.ensure(options.topic, options.partitions, {}, {})
    publisher, began = Publisher(admin.clients, options.topic), time.monotonic()
    for batch in chain([first], batches):
        step = max(1, int(options.rate / 20) if options.rate else len(batch))
        for start in range(0, len(batch), step):
            if options.rate:
                time.sleep(max(0, began + publisher.sent / options.rate - time.monotonic()))
            publisher.send(batch[start : start + step])
    publisher.flush()
    log.info("published %s rows to %s", f"{publisher.sent:,}", options.topic)
