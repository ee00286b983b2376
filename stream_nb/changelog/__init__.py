"""A group's state, which Kafka keeps in five topics.

    STATE               a commit for each batch: its model updates, and its partition's progress
    STATE-model         snapshots of the models, each naming the commits that it includes; commands
    STATE-waiting       the changelog of each partition's waiting events
    STATE-labelled      the changelog of its labelled events
    STATE-repartition   records on their way to the partition that owns their id

Every worker follows the first two, so all serve the same counts. Only a partition's owner reads its
part of the other three. Each is appended to, and trimmed from its start.
"""
