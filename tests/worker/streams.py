"""Events whose labels come apart, and the counts that they must end in."""

from tests.support.engine import Stream, counts


def events_of(known):
    return [{key: value for key, value in event.items() if key != "label"} for event in known]


def labels_of(known):
    return [{key: value for key, value in event.items() if key != "features"} for event in known]


def by_customer(event):
    """A key that is the same for an event and its label, and is not their id."""
    return f"customer-{sum(event['id'].encode()) % 23}"


def replayed(events, **sections):
    stream = Stream(**sections)
    stream.send(*events)
    return counts(stream.model)
