"""Which mode a CloudEvent is in, and how each binding spells its attributes."""

import pytest

from stream_nb.events.cloud_headers import binary_attributes
from tests.events.building import decoded, features
from tests.events.envelopes import CLOUD_EVENT, CLOUD_HEADERS


@pytest.mark.parametrize(
    ("name", "media_type", "feature"),
    [
        ("content-type", b"application/cloudevents+json", "text"),
        ("Content-Type", b"Application/CloudEvents+JSON; charset=UTF-8", "text"),
        ("content-type", b"application/json", "data.text"),
        ("content-type", None, "data.text"),
    ],
)
def test_the_content_type_decides_the_mode(name, media_type, feature):
    record = {"headers": [*CLOUD_HEADERS, (name, media_type)]}
    event = decoded(CLOUD_EVENT, record, events={"envelope": "cloudevents"})
    assert features(event)[feature] == "a"


@pytest.mark.parametrize(
    ("name", "value", "subject"),
    [
        ("ce_subject", b'"5%25"', '"5%25"'),
        ("CE-Subject", b"caf%C3%A9+5%2525", "café+5%25"),
        ("ce-subject", rb'"a \"b\"%21"', 'a "b"!'),
    ],
)
def test_only_https_values_are_decoded(name, value, subject):
    assert binary_attributes([(name, value)]) == {"subject": subject}
