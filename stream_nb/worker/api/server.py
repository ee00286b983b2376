"""The route itself."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stream_nb import web
from stream_nb.errors import BadEvent, Unavailable
from stream_nb.events.builder import EventBuilder
from stream_nb.events.cloud_headers import is_cloud_header
from stream_nb.events.inputs import role_of
from stream_nb.records import Headers, Record
from stream_nb.settings import Settings
from stream_nb.worker.api.replica import Replica

MAX_WAITING = 32  # requests in progress; more are turned away at once

_RESTORING = "the worker is restoring its model; try again"
_UNLEARNED = "the label was not learned, since this route only predicts; send the event to Kafka"


class _Predictor:
    def __init__(self, settings: Settings, replica: Replica, ready: Callable[[], bool]) -> None:
        self._replica, self._ready = replica, ready
        self._builder, self._building = EventBuilder(settings), threading.Lock()
        inputs = settings.kafka.input
        self._input = next((topic for topic in inputs if role_of(settings, topic) != "labels"), "")
        self._token, self._max_bytes = settings.api.read_token(), int(settings.events.max_bytes)
        self._in_progress = 0

    async def answer(self, request: Request) -> Response:
        web.check_token(request, self._token)
        if not self._ready():
            raise Unavailable(_RESTORING)
        if self._in_progress >= MAX_WAITING:
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "too many requests; try again")
        self._in_progress += 1
        try:
            body = await web.read_body(request, self._max_bytes, "events.max_bytes")
            # Only a CloudEvent's headers belong to the event. The others include the token.
            given = ((name.decode("latin-1"), value) for name, value in request.headers.raw)
            headers = [(name, value) for name, value in given if is_cloud_header(name)]
            return web.as_json(await run_in_threadpool(self._predict, body, headers))
        finally:
            self._in_progress -= 1

    def _predict(self, body: bytes, headers: Headers) -> dict[str, Any]:
        record = Record(body, self._input, 0, 0, time.time(), headers=headers)
        with self._building:
            self._builder.expect(self._replica.vector_lengths)
            events, rejections = self._builder.build([record])
        for rejection in rejections:
            raise BadEvent(rejection.reason, rejection.detail)
        has_label = events[0].label is not None
        if events[0].features is None:
            cure = _UNLEARNED if has_label else "send one event, as on Kafka"
            raise BadEvent("bad_event", f"the body has no features; {cure}")
        if (prediction := self._replica.predict(events[0])) is None:
            raise Unavailable(_RESTORING)
        return prediction | {"warning": _UNLEARNED} if has_label else prediction


@contextmanager
def serving(settings: Settings, replica: Replica, ready: Callable[[], bool]) -> Iterator[str]:
    """Yields the address of /predict."""
    route = Route("/predict", _Predictor(settings, replica, ready).answer, methods=["POST"])
    app = web.application([route], "the only route is POST /predict")
    with web.serving(app, "api", settings.api.host, settings.api.port or 0) as address:
        yield f"{address}/predict"
