"""The worker's peers on kafka-python, each run as a process: loops.py KIND ADDRESS INPUT OUTPUT."""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

from benchmarks.peers import RiverText

_BATCHING = {"linger_ms": 5, "batch_size": 256 * 1024}


def river(consumer: KafkaConsumer, address: str, output: str) -> None:
    """What a user would write: at least once, and nothing is saved."""
    producer, model = KafkaProducer(bootstrap_servers=address, **_BATCHING), RiverText()
    while True:
        for records in consumer.poll(1000, max_records=2000).values():
            for record in records:
                event = json.loads(record.value)
                probabilities = model.predict(event["features"])
                if "label" in event:
                    model.learn(event["features"], event["label"])
                else:
                    answer = {"id": event["id"], "probabilities": probabilities}
                    producer.send(output, json.dumps(answer).encode(), record.key)
            producer.flush()
            consumer.commit()


def bare(consumer: KafkaConsumer, address: str, output: str) -> None:
    """Only consumes, and produces every other record, in transactions."""
    producer = KafkaProducer(
        bootstrap_servers=address, transactional_id=output, retry_backoff_ms=10, **_BATCHING
    )
    producer.init_transactions()
    while True:
        for place, records in consumer.poll(1000, max_records=10_000).items():
            producer.begin_transaction()
            for record in records:
                if record.offset % 2 == 0:
                    producer.send(output, record.value, record.key)
            offsets = {place: OffsetAndMetadata(records[-1].offset + 1, "", -1)}
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()


if __name__ == "__main__":
    kind, address, topic, output = sys.argv[1:]
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=output,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    {"river": river, "bare": bare}[kind](consumer, address, output)
