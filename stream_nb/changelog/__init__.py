"""A group's state, which Kafka keeps in two topics.

The journal has a partition for each ledger. It holds a commit for each batch, the events that the
batch forwarded to other ledgers and, now and then, a snapshot of the ledger. The model topic has
snapshots of the models, each naming the commits that it includes. Every worker follows every
journal partition, so all serve the same counts. Only `reader` does any I/O.
"""
