"""What a broker's quota leaves to a client: how long to hold still, and how much to ask at once.

A broker never tells the quota. It answers with a throttle time, and ignores the connection for
that long.
"""

import logging
import math
import time
from typing import Literal

log = logging.getLogger(__name__)

_NAMES = {"reads": "consumer_byte_rate", "writes": "producer_byte_rate"}
# request_percentage throttles for up to a second, and smaller requests would only make it worse.
_LONG_SECONDS = 1.0
_LEAST_BYTES = 2**15
_SAFE_BYTES = 2**17
_UNLIMITED_BYTES = 2**25
_WARNING_SECONDS = 60


class Quota:
    def __init__(self, traffic: Literal["reads", "writes"]) -> None:
        self.max_bytes: int | None = None  # of one fetch or transaction; None while any size goes
        self.held_until = -math.inf  # by the monotonic clock
        self._traffic = traffic
        self._longest = 0.0  # since the size was last adapted
        self._warned = -math.inf

    @property
    def held_seconds(self) -> float:
        return max(0.0, self.held_until - time.monotonic())

    @property
    def has_been_met(self) -> bool:
        return self.held_until > -math.inf

    def throttled(self, seconds: float) -> None:
        """Notes the throttle time of a broker's answer. Any thread may call it."""
        if seconds <= 0:
            return
        now = time.monotonic()
        self.held_until = max(self.held_until, now + seconds)
        self._longest = max(self._longest, seconds)
        if now - self._warned > _WARNING_SECONDS:
            self._warned = now
            log.warning(
                "Kafka is slowing our %s: the quota %s or request_percentage of this user or "
                "client id is used up; raise it to go faster",
                *(self._traffic, _NAMES[self._traffic]),
            )

    def adapt(self, size: int, *, failed: bool = False) -> None:
        """Adjusts the limit after a request of this size. It shrinks fast and grows slowly."""
        longest, self._longest = self._longest, 0.0
        if longest and failed:  # Little of it may have been sent, so its size is no guide.
            self.max_bytes = max(min(size // 4, _SAFE_BYTES), _LEAST_BYTES)
        elif longest > _LONG_SECONDS:
            self.max_bytes = max(min(size, self.max_bytes or size) // 4, _LEAST_BYTES)
        elif not longest and self.max_bytes and size > self.max_bytes // 2:
            grown = self.max_bytes * 5 // 4
            self.max_bytes = grown if grown < _UNLIMITED_BYTES else None
