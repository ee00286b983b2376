"""Kafka behind a narrow interface. Each client is imported by one adapter."""
