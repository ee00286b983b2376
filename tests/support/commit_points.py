"""Lets a test act in the middle of a commit on Apache Kafka, with either client.

written     the offsets and the records are in Kafka, in an open transaction
ending      only the request to commit is left
"""

from collections.abc import Callable

from stream_nb.kafka.confluent.producers import ConfluentTransactor
from stream_nb.kafka.kafka_python.producers import KafkaPythonTransactor


def install(reached: Callable[[str], None], patch=setattr) -> None:
    """Calls `reached(point)` in the committing thread. `monkeypatch.setattr` can be the patch."""
    for kind in (ConfluentTransactor, KafkaPythonTransactor):

        def send_records(transactor, records, send=kind.send_records):
            send(transactor, records)
            reached("written")

        def end(transactor, end=kind.end):
            reached("ending")
            end(transactor)

        patch(kind, "send_records", send_records)
        patch(kind, "end", end)
