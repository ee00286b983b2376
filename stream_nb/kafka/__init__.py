"""Kafka behind a narrow interface. Each client is imported by one adapter."""

from stream_nb.kafka.interface import Broker
from stream_nb.settings.kafka import KafkaSettings


def connect(settings: KafkaSettings) -> Broker:
    """Imports only the chosen client. The network is first used by the first call."""
    if settings.embedded:
        from stream_nb.kafka.embedded import EmbeddedBroker

        return EmbeddedBroker(settings)
    if settings.client == "confluent":
        from stream_nb.kafka.confluent.admin import ConfluentBroker

        return ConfluentBroker(settings)
    from stream_nb.kafka.kafka_python.admin import KafkaPythonBroker

    return KafkaPythonBroker(settings)
