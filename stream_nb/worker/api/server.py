"""The HTTP side, on Waitress."""

import hmac
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec

from stream_nb.errors import InputError, StreamNBError
from stream_nb.events.builder import EventBuilder
from stream_nb.events.inputs import role_of
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.worker.api.replica import Replica

MAX_WAITING = 32  # requests in progress; more are turned away at once

_SPARE_THREADS = 4  # do the turning away
_MAX_CONNECTIONS = 500
_IDLE_SECONDS = 30

Answer = tuple[HTTPStatus, dict[str, Any]]


class Application:
    def __init__(self, settings: Settings, replica: Replica, ready: Callable[[], bool]) -> None:
        self._replica, self._ready = replica, ready
        self._builder, self._building = EventBuilder(settings), threading.Lock()
        inputs = settings.kafka.input
        self._input = next((topic for topic in inputs if role_of(settings, topic) != "labels"), "")
        self._room = threading.Semaphore(MAX_WAITING)
        token = settings.api.read_token()
        if token == "":
            raise InputError("the file in api.token_file is empty; put the token in it")
        self._token = token and token.encode()

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        status, answer = self._answer(environ)
        body = msgspec.json.encode(answer) + b"\n"
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        respond(
            f"{status.value} {status.phrase}", list((headers | _HEADERS.get(status, {})).items())
        )
        return [body]

    def _answer(self, environ: WSGIEnvironment) -> Answer:
        if self._token and not self._is_authorised(
            environ.get("HTTP_AUTHORIZATION", ""), self._token
        ):
            return _error(HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN")
        if environ["PATH_INFO"] != "/predict":
            return _error(HTTPStatus.NOT_FOUND, "the only route is POST /predict")
        if environ["REQUEST_METHOD"] != "POST":
            return _error(HTTPStatus.METHOD_NOT_ALLOWED, "POST one event as JSON")
        if not self._ready():
            return _RESTORING
        if not self._room.acquire(blocking=False):
            return _error(HTTPStatus.TOO_MANY_REQUESTS, "too many requests at once; try again")
        try:
            return self._predict(environ)
        except StreamNBError as error:  # from a schema registry
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        finally:
            self._room.release()

    def _predict(self, environ: WSGIEnvironment) -> Answer:
        body = environ["wsgi.input"].read()
        with self._building:
            self._builder.expect(self._replica.vector_lengths)
            events, rejections = self._builder.build([Record(body, self._input, 0, 0, time.time())])
        for rejection in rejections:
            too_large = rejection.reason == "too_large"
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if too_large else HTTPStatus.BAD_REQUEST
            return status, {"error": rejection.detail, "reason": rejection.reason}
        if events[0].features is None:
            detail = "the body has no features; send one event, as on Kafka"
            return HTTPStatus.BAD_REQUEST, {"error": detail, "reason": "bad_event"}
        prediction = self._replica.predict(events[0])
        return _RESTORING if prediction is None else (HTTPStatus.OK, prediction)

    @staticmethod
    def _is_authorised(header: str, token: bytes) -> bool:
        scheme, _, given = header.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token)


def _error(status: HTTPStatus, text: str) -> Answer:
    return status, {"error": text}


_RESTORING = _error(HTTPStatus.SERVICE_UNAVAILABLE, "the worker is restoring its model; try again")
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "POST"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


@contextmanager
def serving(settings: Settings, application: Application) -> Iterator[str]:
    """Yields the address of /predict. Port 0 takes any free port."""
    from waitress.server import create_server

    host, port = settings.api.host, settings.api.port
    # It warns of every request that waits for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server: Any = create_server(
            application,
            host="127.0.0.1" if host == "localhost" else host,
            port=port,
            threads=MAX_WAITING + _SPARE_THREADS,
            max_request_body_size=settings.events.max_bytes + 1,
            inbuf_overflow=settings.events.max_bytes + 2,  # so that no body is written to disk
            connection_limit=_MAX_CONNECTIONS,
            channel_timeout=_IDLE_SECONDS,
            asyncore_use_poll=True,
            log_socket_errors=False,
            ident="stream-nb",
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot serve the API on {host}:{port}: {getattr(error, 'strerror', error)}; "
            "choose another api.port or api.host"
        ) from None
    threading.Thread(target=server.run, name="api", daemon=True).start()
    try:
        bound = getattr(server, "effective_port", port)
        yield f"http://{f'[{host}]' if ':' in host else host}:{bound}/predict"
    finally:
        server.task_dispatcher.shutdown(timeout=1)
