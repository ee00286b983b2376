"""The adapter for kafka-python 3.0.

Several guards reach under that client's public surface, which is why its version is pinned.
tests/kafka/test_guards.py and test_encoding.py test them against the client itself.
"""
