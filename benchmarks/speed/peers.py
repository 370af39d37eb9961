"""The loops that the worker is compared with. Each reads the worker's own EDDYLINE_* variables.

python -m benchmarks.speed.peers LOOP

json, avro, float32   parse each message with orjson, fastavro or NumPy, and reply to it
json-each-row         replies to each row of a message, as the worker must
protobuf              parses each message and reads its fields; protobuf-unread only parses it
quix                  copies each message with Quix Streams
"""

import os
import sys
import tempfile

BROKERS, GROUP = os.environ["EDDYLINE_BROKERS"], os.environ["EDDYLINE_GROUP"]
INPUT, OUTPUT = os.environ["EDDYLINE_TOPIC"], os.environ["EDDYLINE_ASSIGNMENTS_TOPIC"]
COMMIT_INTERVAL = 0.1
BATCH = 50_000


def bare(parse, rows_key):
    """Parses each record and writes a short reply, in transactions, with the worker's client settings."""
    import gc

    import orjson
    from confluent_kafka import Consumer, Producer

    gc.set_threshold(200_000)
    common = {"bootstrap.servers": BROKERS}
    consumer = Consumer(
        common
        | {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        | {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100, "queued.max.messages.kbytes": 32_768}
    )
    producer = Producer(
        common
        | {"transactional.id": GROUP, "compression.type": "lz4", "retry.backoff.ms": 20}
        | {"queue.buffering.max.messages": 10 * BATCH}
    )
    producer.init_transactions()
    consumer.subscribe([INPUT])
    while True:
        if not (messages := consumer.consume(BATCH, COMMIT_INTERVAL)):
            continue
        producer.begin_transaction()
        for message in messages:
            record, partition = parse(message.value()), message.partition()
            if rows_key is None:
                reply = orjson.dumps({"partition": partition, "offset": message.offset(), "cluster": 0})
                producer.produce(OUTPUT, reply, message.key(), partition)
                continue
            offset, key = message.offset(), message.key()
            for row in range(len(record[rows_key])):
                reply = orjson.dumps({"partition": partition, "offset": offset, "row": row, "cluster": 0})
                producer.produce(OUTPUT, reply, key, partition)
        positions = [place for place in consumer.position(consumer.assignment()) if place.offset >= 0]
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


def quix():
    """Copies each record, exactly once, and computes nothing."""
    from quixstreams import Application

    application = Application(
        broker_address=BROKERS,
        consumer_group=GROUP,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=0.5,  # as long as the worker's batches in a backlog
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"compression.type": "lz4"},
        state_dir=tempfile.mkdtemp(),
    )
    application.dataframe(application.topic(INPUT)).to_topic(application.topic(OUTPUT))
    application.run()


def parser(name):
    """Each imports only what it needs, since Quix Streams' environment has none of it."""
    if name.startswith("json"):
        import orjson

        return orjson.loads
    if name == "float32":
        import numpy as np

        return lambda value: np.frombuffer(value, "<f4")
    from benchmarks.speed import messages

    if name == "protobuf-unread":
        parse = messages.protobuf_class().FromString
        return lambda value: parse(value[6:])
    return messages.avro_parser() if name == "avro" else messages.protobuf_parser()


if __name__ == "__main__":
    if sys.argv[1] == "quix":
        quix()
    else:
        bare(parser(sys.argv[1]), "instances" if sys.argv[1] == "json-each-row" else None)
