"""The adapter for kafka-python 3.0.

Several guards reach under that client's public surface, which is why its version is pinned.
docs/reference/clients.md lists them, and tests/broker/test_guards.py holds a test for each.
"""
