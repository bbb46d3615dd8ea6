"""Request counts and latencies, through Ray's Prometheus exporter."""

import re
import time
from contextlib import closing
from http.client import HTTPConnection

import ray
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve import metrics
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vqa_ray.serving.guards import unavailable

SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]


class Meter:
    """ASGI middleware, as Serve's own metrics know no model version. Serve fills in the route."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.requests = metrics.Counter("vqa_requests", "Requests answered.", ("route", "model", "status"))
        self.seconds = metrics.Histogram("vqa_request_seconds", "Time to answer.", SECONDS, ("route", "model"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        def record(status: int) -> None:
            tags = {"model": scope.get("state", {}).get("model", "none")}
            self.requests.inc(tags=tags | {"status": str(status)})
            self.seconds.observe(time.perf_counter() - start, tags)

        async def metered(message: Message) -> None:
            if message["type"] == "http.response.start":
                record(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, metered)
        except Exception:
            record(500)
            raise


def scrape() -> PlainTextResponse:
    """Serving's metrics on this node, in Prometheus's format."""
    # Ray's own port wants the token that runs code on the cluster, and a private Ray tells that to no one.
    node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    try:
        with closing(HTTPConnection(node["NodeManagerAddress"], node["MetricsExportPort"], timeout=10)) as exporter:
            exporter.request("GET", "/metrics", headers=get_auth_headers_if_auth_enabled({}))
            lines = exporter.getresponse().read().decode().splitlines(keepends=True)
    except OSError as error:
        raise unavailable("Ray's exporter does not answer") from error
    return PlainTextResponse("".join(line for line in lines if re.match(r"(# \w+ )?ray_(serve|vqa)_", line)))
