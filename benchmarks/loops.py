"""The worker's peers, each run as a process: loops.py LOOP ADDRESS INPUT OUTPUT.

River's loops are what a user would write: they deliver at least once, and save nothing.
"""

import sys

import confluent_kafka
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

from benchmarks.peers import RiverJoin

_BATCHING = {"linger_ms": 5, "batch_size": 256 * 1024}
_RIVER_BATCH = 2000


def river_on_kafka_python(address: str, topic: str, output: str) -> None:
    consumer, join = _consumer(address, topic, output), RiverJoin()
    producer = KafkaProducer(bootstrap_servers=address, **_BATCHING)
    while True:
        for records in consumer.poll(1000, max_records=_RIVER_BATCH).values():
            for record in records:
                if prediction := join.take(record.value):
                    producer.send(output, prediction, record.key)
        producer.flush()
        consumer.commit()


def river_on_confluent(address: str, topic: str, output: str) -> None:
    server = {"bootstrap.servers": address}
    options = {"group.id": output, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer, join = confluent_kafka.Consumer(server | options), RiverJoin()
    producer = confluent_kafka.Producer(server | {"partitioner": "murmur2_random"})
    consumer.subscribe([topic])
    while True:
        if messages := consumer.consume(_RIVER_BATCH, 1):
            for message in messages:
                if prediction := join.take(message.value()):
                    producer.produce(output, prediction, message.key())
            producer.flush()
            consumer.commit(asynchronous=False)


def bare(address: str, topic: str, output: str) -> None:
    """Copies each event to the output and skips each label, in one transaction for each poll."""
    consumer = _consumer(address, topic, output)
    producer = KafkaProducer(
        bootstrap_servers=address, transactional_id=output, retry_backoff_ms=10, **_BATCHING
    )
    producer.init_transactions()
    while True:
        if polled := consumer.poll(1000, max_records=10_000):
            producer.begin_transaction()
            for records in polled.values():
                for record in records:
                    if b'"features"' in record.value:
                        producer.send(output, record.value, record.key)
            offsets = {
                place: OffsetAndMetadata(records[-1].offset + 1, "", -1)
                for place, records in polled.items()
            }
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()


def _consumer(address: str, topic: str, group: str) -> KafkaConsumer:
    return KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )


LOOPS = {
    "river-kafka-python": river_on_kafka_python,
    "river-confluent": river_on_confluent,
    "bare": bare,
}

if __name__ == "__main__":
    LOOPS[sys.argv[1]](*sys.argv[2:])
