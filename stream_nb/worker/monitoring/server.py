"""Serves /metrics, /livez and /readyz on one port."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from stream_nb import web
from stream_nb.worker.monitoring.metrics import WorkerCollector
from stream_nb.worker.monitoring.monitor import Monitor


@contextmanager
def serving(monitor: Monitor) -> Iterator[str]:
    """Yields the address of /metrics."""
    registry = CollectorRegistry(auto_describe=True)
    registry.register(WorkerCollector(monitor))
    ProcessCollector(registry=registry)

    # Starlette runs this in a pool, so the probes never wait for a scrape.
    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": content_type})

    async def probe(request: Request) -> Response:
        if monitor.live if request.url.path == "/livez" else monitor.serving:
            return PlainTextResponse("200 OK\n")
        return PlainTextResponse("503 Service Unavailable\n", 503)

    routes = [Route("/metrics", metrics), Route("/livez", probe), Route("/readyz", probe)]
    app = GZipMiddleware(web.application(routes, "try /metrics, /livez or /readyz"), 500, 1)
    settings = monitor.settings.metrics
    with web.serving(app, "metrics", settings.host, settings.port) as address:
        yield f"{address}/metrics"
