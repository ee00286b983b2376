"""What the HTTP servers share: Starlette applications on uvicorn, each in a thread of its own."""

import asyncio
import hmac
import logging
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp

from stream_nb.errors import BadEvent, InputError, StreamNBError, printable

_server_log = logging.getLogger("uvicorn.error")

_MAX_CONNECTIONS = 500
_BODY_SECONDS = 30
_STOP_SECONDS = 2
_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def application(routes: Sequence[BaseRoute], not_found: str) -> Starlette:
    """Returns an application that answers each fault with JSON, whose `error` gives the cause."""

    def refuse(_: Request, fault: Exception) -> Response:
        if isinstance(fault, HTTPException):
            detail = not_found if fault.detail == HTTPStatus.NOT_FOUND.phrase else fault.detail
            return as_json({"error": detail}, fault.status_code, fault.headers)
        if isinstance(fault, BadEvent):
            status = 413 if fault.reason == "too_large" else 400
            return as_json({"error": str(fault), "reason": fault.reason}, status)
        return as_json({"error": str(fault)}, 503 if isinstance(fault, StreamNBError) else 400)

    faults = HTTPException, StreamNBError, ClientDisconnect
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(faults, refuse))


def as_json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {**(headers or {}), **_HEADERS.get(status, {})}
    return Response(msgspec.json.encode(value) + b"\n", status, headers, "application/json")


def check_token(request: Request, token: str | None) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if token and not (
        scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())
    ):
        raise HTTPException(HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN")


async def read_body(request: Request, limit: int, setting: str = "the limit") -> bytes:
    """Refuses a body that is too large before it is read or, if its size is unstated, midway."""
    too_large = BadEvent("too_large", f"the body is over {setting} ({limit:,} bytes)")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > limit:
                    raise too_large
                body += chunk
    except TimeoutError:
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the body did not arrive") from None
    return bytes(body)


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A stop cancels the requests that outlast it. One line says so, and needs no traceback."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


@contextmanager
def serving(app: ASGIApp, section: str, host: str, port: int) -> Iterator[str]:
    """Yields the server's address. Port 0 takes any free port. The `section` holds its settings."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_MAX_CONNECTIONS)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(
            printable(f"cannot serve {section} on {host}:{port}: {cause}; ")
            + f"choose another {section}.port or {section}.host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    # It warns of every malformed request, which is no fault of ours.
    _server_log.setLevel(logging.ERROR)
    _server_log.addFilter(_is_no_cancellation)
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    server, bound = uvicorn.Server(config), listener.getsockname()[1]
    thread = threading.Thread(target=server.run, args=([listener],), name=section, daemon=True)
    with listener:
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{bound}"
        finally:
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)
