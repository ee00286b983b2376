"""Makes kafka-python report a broker's throttling, and not take it for a dead connection."""

import time
from typing import Any

from stream_nb.kafka import tuning
from stream_nb.kafka.quotas import Quota


def heed_throttling(manager: Any, quota: Quota) -> None:
    connect = manager.get_connection

    def get_connection(*arguments: Any, **keywords: Any) -> Any:
        connection = connect(*arguments, **keywords)
        if "_maybe_throttle" not in vars(connection):
            _watch(connection, quota)
        return connection

    manager.get_connection = get_connection


def _watch(connection: Any, quota: Quota) -> None:
    pause, give_up = connection._maybe_throttle, connection._request_timed_out

    def answered(response: Any) -> None:
        quota.throttled(getattr(response, "throttle_time_ms", 0) / 1000)
        pause(response)

    def timed_out(request: Any, *times: float) -> None:
        # The broker does not read the requests in flight until the throttle time has passed.
        due = quota.held_until + tuning.REQUEST_SECONDS
        if time.monotonic() < due and not request.is_done and not connection.closed:
            connection.net.call_at(due, lambda: timed_out(request, *times))
        else:
            give_up(request, *times)

    connection._maybe_throttle, connection._request_timed_out = answered, timed_out
