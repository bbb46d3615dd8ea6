"""Who may ask, and how much a replica takes on. Both refuse before a body is parsed."""

import re
import secrets
from collections import deque
from dataclasses import dataclass

from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vqa_ray.errors import UserError
from vqa_ray.ports import is_loopback
from vqa_ray.serving.settings import MIB, Limits

TOKEN_VARIABLE = "VQA_RAY_TOKEN"
RETRY_SECONDS = 1
UPLOADS_AT_ONCE = 2
"""Of the largest size."""
# A browser cannot send a token for these, and they hold nothing of the models.
OPEN_PATHS, OPEN_FOLDER = ("/", "/healthz", "/docs", "/openapi.json"), "/static/"
STATUS_PATHS = "/models", "/metrics"
"""Answered however busy the replica is."""


def unavailable(reason: str, seconds: int = RETRY_SECONDS) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": str(seconds)})


@dataclass(frozen=True)
class Access:
    token: str | None = None
    behind_proxy: bool = False

    def check_address(self, host: str, statement: str) -> None:
        if not (self.token or self.behind_proxy or is_loopback(host)):
            raise UserError(
                f"listening on {host} lets other machines in; set a bearer token in {TOKEN_VARIABLE}, "
                f"or say {statement} if a proxy guards it"
            )

    def check(self, request: Request) -> None:
        if self.token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if not (
                scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), self.token.encode())
            ):
                raise HTTPException(401, "the bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})
        # Any web page can reach loopback under a name of its own, and would then read the answers.
        elif not (self.behind_proxy or is_loopback(_host_name(request))):
            raise HTTPException(403, "this server answers to loopback names only, unless it has a token or a proxy")


def _host_name(request: Request) -> str:
    """Not `request.url`'s, which gives our own address in place of a name that it cannot parse."""
    return re.sub(r":\d*$", "", request.headers.get("host", "localhost")).strip("[]").lower()


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self.app, self.access, self.limits = app, access, limits
        self.requests = self.bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or (
            scope["method"] != "POST" and (path in OPEN_PATHS or path.startswith(OPEN_FOLDER))
        ):
            return await self.app(scope, receive, send)
        request = Request(scope)
        try:
            self.access.check(request)
            return await (self.app if path in STATUS_PATHS else self._admit)(scope, receive, send)
        except HTTPException as refusal:
            return await (await http_exception_handler(request, refusal))(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, held = deque[Message](), 0

        async def replay() -> Message:
            return body.popleft() if body else await receive()

        self.requests += 1
        try:
            self._check_room(0, int(Request(scope).headers.get("content-length", 0)))
            if self.requests > self.limits.requests:
                raise unavailable("the server is busy; try again")
            # Serve fetches a body however slowly it is parsed, so it is counted as it comes. Not by its declared
            # length, which a chunked upload lacks and a stalled one would hold.
            while not body or body[-1].get("more_body"):
                body.append(await receive())
                self._check_room(held, size := len(body[-1].get("body", b"")))
                self.bytes, held = self.bytes + size, held + size
            await self.app(scope, replay, send)
        finally:
            body.clear()
            self.requests, self.bytes = self.requests - 1, self.bytes - held

    def _check_room(self, held: int, more: int) -> None:
        if held + more > (largest := self.limits.upload_mib * MIB):
            raise HTTPException(413, f"the request is past the limit of {self.limits.upload_mib} MiB")
        if self.bytes + more > UPLOADS_AT_ONCE * largest:
            raise unavailable("the server holds too many large uploads; try again")
