"""Who may ask, and how much a replica takes on. Both refuse before a body is read."""

import re
import secrets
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
        held, largest = 0, self.limits.upload_mib * MIB

        def check_size(size: int) -> None:
            if size > largest:
                raise HTTPException(413, f"the request is past the limit of {self.limits.upload_mib} MiB")

        async def counted() -> Message:
            """A chunked body declares no length, and a stalled one must not hold the room that it declares."""
            nonlocal held
            size = len((message := await receive()).get("body", b""))
            check_size(held + size)
            if self.bytes + size > UPLOADS_AT_ONCE * largest:
                raise unavailable("the server holds too many large uploads; try again")
            self.bytes, held = self.bytes + size, held + size
            return message

        self.requests += 1
        try:
            check_size(int(Request(scope).headers.get("content-length", 0)))
            if self.requests > self.limits.requests:
                raise unavailable("the server is busy; try again")
            await self.app(scope, counted, send)
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - held
