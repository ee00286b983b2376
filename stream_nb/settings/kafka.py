"""Where the cluster is, which topics to use, and how to be let in."""

from typing import Literal

from pydantic import Field

from stream_nb.settings.base import Names, Section


class KafkaSettings(Section):
    bootstrap_servers: Names = ("localhost:9092",)
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    group: str = "stream-nb"
    input: Names = Field(("events",), min_length=1)
    output: str = "predictions"
    dead_letters: str = "dead-letters"
    state: str | None = None
    create_topics: bool = True
    session_timeout_ms: int = Field(10_000, ge=1000)

    @property
    def state_topic(self) -> str:
        return self.state or f"{self.group}-state"

    @property
    def model_topic(self) -> str:
        return f"{self.state_topic}-model"


class RegistrySettings(Section):
    url: str | None = None
