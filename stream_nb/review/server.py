"""The review page's routes, and who may use them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from stream_nb import web
from stream_nb.errors import BadEvent
from stream_nb.events.schema import MAX_LABEL
from stream_nb.model.input.features import spelled
from stream_nb.review.answers import Answer
from stream_nb.review.desk import Desk, Json, Visit
from stream_nb.settings.servers import ReviewSettings, is_loopback
from stream_nb.tenancy import SCOPE, scoped, unscoped

UNNAMED = "review"  # the source of a label whose request names no reviewer

_MAX_BODY = 64 * 1024
_PAGES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Body = TypeVar("Body")
Endpoint = Callable[[Request], Awaitable[Response]]


class _Named(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    reviewer: str | None = None


class _About(_Named):
    id: str | int
    tenant: str | int | None = None


class _Label(_About):
    label: str | bool | int | float | None = None
    retract: bool = False


class _Undo(_Named):
    of: str


class _Routes:
    def __init__(self, desk: Desk, settings: ReviewSettings, suggested_name: str | None) -> None:
        self._desk, self._settings, self._suggested_name = desk, settings, suggested_name
        self._token = settings.read_token()

    def all(self) -> list[Route]:
        posts = {
            "/hello": self._endpoint(_Named, self._hello),
            "/next": self._endpoint(Visit, self._desk.visit),
            "/labels": self._endpoint(_Label, self._label),
            "/take-back": self._endpoint(_About, self._take_back),
            "/overview": self._endpoint(_Named, lambda *_: self._desk.overview()),
            "/undo": self._endpoint(_Undo, lambda body, _: {"undone": self._desk.undo(body.of)}),
        }
        return [
            *(Route(path, self._page) for path in _PAGES),
            *(Route(path, self._probe) for path in ("/livez", "/readyz")),
            *(Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()),
        ]

    def _page(self, request: Request) -> Response:
        """The page's files hold no data, so they need no token."""
        self._check_host(request)
        name, media_type = _PAGES[request.scope["path"]]
        content = files(__package__).joinpath("static", name).read_bytes()
        return Response(content, 200, _HEADERS, media_type)

    async def _probe(self, request: Request) -> Response:
        is_well = request.scope["path"] == "/livez" or self._desk.source.is_ready.is_set()
        status = HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE
        return PlainTextResponse(f"{status.value} {status.phrase}\n", status)

    def _endpoint(self, shape: type[Body], act: Callable[[Body, str], Json]) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            self._check_host(request)
            _check_same_site(request)
            web.check_token(request, self._token)
            vouched = self._vouched_name(request)
            try:
                body = msgspec.json.decode(await web.read_body(request, _MAX_BODY), type=shape)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise BadEvent("bad_event", f"the body is not as expected: {error}") from None
            name = (vouched or getattr(body, "reviewer", None) or "").strip() or UNNAMED
            if len(name) > MAX_LABEL:
                raise BadEvent("bad_label", f"a reviewer's name has at most {MAX_LABEL} characters")
            return web.as_json(await run_in_threadpool(act, body, name), headers=_HEADERS)

        return endpoint

    def _hello(self, _: _Named, reviewer: str) -> Json:
        is_vouched = bool(self._settings.user_header)
        return {"name": reviewer if is_vouched else self._suggested_name, "is_vouched": is_vouched}

    def _label(self, body: _Label, reviewer: str) -> Json:
        if body.retract == (body.label is not None):
            raise BadEvent("bad_event", 'give either "label", or "retract": true')
        answer = Answer(self._key(body), None if body.retract else spelled(body.label), reviewer)
        self._desk.label(answer)
        return {"id": body.id, "label": answer.label, "reviewer": reviewer}

    def _take_back(self, body: _About, reviewer: str) -> Json:
        self._desk.take_back(self._key(body), reviewer)
        return {"id": str(body.id)}

    def _key(self, body: _About) -> str:
        """The page sends an id with its tenant in it, and a program sends the two apart."""
        source, key = self._desk.source, str(body.id)
        if not source.settings.tenant_path:
            return key
        tenant, key = unscoped(key) if body.tenant is None else (str(body.tenant), key)
        if source.tenant and tenant not in (None, source.tenant):
            raise HTTPException(HTTPStatus.FORBIDDEN, "this server takes one tenant's labels only")
        if not (tenant := tenant or source.tenant) or SCOPE in tenant:
            raise BadEvent("bad_event", 'an id belongs to its tenant; give that as "tenant"')
        return scoped(tenant, key)

    def _vouched_name(self, request: Request) -> str | None:
        if not (header := self._settings.user_header):
            return None
        if not (name := request.headers.get(header, "").strip()):
            detail = f"the request has no header {header}; open the page through its proxy"
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)
        return name.encode("latin-1").decode(errors="replace")

    def _check_host(self, request: Request) -> None:
        """Another site can point its own name at our address, and so pass for the same origin."""
        if self._token or not is_loopback(self._settings.host):
            return
        host, _, port = request.headers.get("host", "").lower().rpartition(":")
        if not port.isdigit():
            host, port = request.headers.get("host", "").lower(), "80"
        is_proxied = self._settings.user_header and port != str(request.scope["server"][1])
        if not (is_loopback(host.strip("[]")) or is_proxied):
            detail = "open the page at localhost, or set review.token to use another name"
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)


def _check_same_site(request: Request) -> None:
    """Browsers say where a request comes from, and no page can hide or forge that."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_own = site == "same-origin"
    else:
        hosts = headers.get("host"), headers.get("x-forwarded-host")
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] in hosts
    if not is_own:
        raise HTTPException(HTTPStatus.FORBIDDEN, "requests from other sites are refused")


@contextmanager
def serving(desk: Desk, suggested_name: str | None = None) -> Iterator[str]:
    """Yields the page's address. A reviewer is asked for a name unless one is suggested."""
    settings = desk.source.settings.review
    settings.check_guarded()
    routes = _Routes(desk, settings, suggested_name).all()
    app = web.application(routes, "the page is at /, and labels go to POST /labels")
    with web.serving(app, "review", settings.host, settings.port) as address:
        yield f"{address}/"
