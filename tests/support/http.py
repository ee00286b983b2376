"""One HTTP request to a server of the test's own."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit


class Reply(NamedTuple):
    status: int
    body: object  # decoded, if it is JSON
    headers: object


def request(address, method, path, body=None, headers=None):
    data = json.dumps(body) if isinstance(body, dict | list) else body
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=120)) as connection:
        connection.request(method, path, data, headers or {})
        response = connection.getresponse()
        content = response.read()
        is_json = response.getheader("Content-Type") == "application/json"
        return Reply(response.status, json.loads(content) if is_json else content, response.headers)
