"""Decides which requests are let in, and how many of each kind run at once.

On loopback, those from this machine's own pages are let in. Elsewhere, a request needs a token.

A request that waits has neither a thread nor a connection, so slow ones hold up no other kind. Some
of both are always left for `/healthz`, for checking tokens and for the page's files.
"""

import ipaddress
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, get_origin

import anyio
from anyio.lowlevel import RunVar
from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from registry.api.operations import Queue
from registry.base import caller, limits
from registry.errors import QueryError
from registry.remote import CALLS_VERSION, VERSION_HEADER
from registry.web.error_responses import error_response

#: By the first name after /api/v1/. The vault knows which sizes it takes.
_LARGEST_BODIES = {"call": limits.CALL_BYTES, "push": limits.PUSH_BYTES, "vault": math.inf}
CONTENT_POLICY = "default-src 'self'; base-uri 'self'; frame-ancestors 'none'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    VERSION_HEADER: str(CALLS_VERSION),
}
#: Reads, writes and exports hold one of the pool's 40 connections each. SQL brings its own.
_SLOTS: dict[Queue, int] = {"read": 16, "write": 8, "export": 4, "sql": 8, "files": 64}
_SPARE_THREADS = 16
_SQL_WAIT_SECONDS = 30
_semaphores: RunVar[dict[Queue, anyio.Semaphore]] = RunVar("semaphores")
_bearer = HTTPBearer(
    auto_error=False, description="From `registry token create`. Not needed on loopback."
)
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def _semaphore(queue: Queue) -> anyio.Semaphore:
    """Return a queue's semaphore. The first call in an event loop also sizes its thread pool."""
    if _semaphores.get(None) is None:
        _semaphores.set({name: anyio.Semaphore(slots) for name, slots in _SLOTS.items()})
        threads = anyio.to_thread.current_default_thread_limiter()
        threads.total_tokens = sum(_SLOTS.values()) + _SPARE_THREADS
    return _semaphores.get()[queue]


@asynccontextmanager
async def slot_in(queue: Queue) -> AsyncIterator[None]:
    """Wait for a free slot in a request queue, and hold it. Only SQL queries time out."""
    semaphore = _semaphore(queue)
    try:
        with anyio.fail_after(_SQL_WAIT_SECONDS if queue == "sql" else None):
            await semaphore.acquire()
    except TimeoutError:
        raise QueryError("Too many queries are running. Try again.") from None
    try:
        yield
    finally:
        semaphore.release()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class GuardMiddleware:
    """Refuses oversized bodies and requests from other sites, and adds security headers.

    Without tokens, another site could reach the server through its visitor's browser.
    """

    def __init__(self, app: ASGIApp, *, checks_origin: bool) -> None:
        self._app = app
        self._checks_origin = checks_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        kind = scope["path"].removeprefix("/api/v1/").partition("/")[0]
        received, largest = 0, _LARGEST_BODIES.get(kind, limits.REQUEST_BYTES)
        too_large = f"A request's body can have {largest:,} bytes."

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > largest:
                raise HTTPException(413, too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                MutableHeaders(scope=message).setdefault("Content-Security-Policy", CONTENT_POLICY)
            await send(message)

        headers, app = Headers(scope=scope), self._app
        if refusal := self._cross_site_refusal(headers):
            app = error_response(403, refusal)
        elif int(headers.get("content-length", 0)) > largest:
            app = error_response(413, too_large)
        await app(scope, receive_within_limit, send_with_headers)

    def _cross_site_refusal(self, headers: Headers) -> str | None:
        """Return why a request's Host or Origin is refused, or None if both are ours."""
        if not self._checks_origin:
            return None
        host, origin = headers.get("host", ""), headers.get("origin")
        name, _, port = host.rpartition(":")
        if not is_loopback(name if port.isdecimal() else host):
            return f"The Host {host} is not this machine. Behind a proxy, use --require-tokens."
        if origin is not None and origin.lower() != f"http://{host.lower()}":
            return f"Requests from the Origin {origin} are refused."
        return None


async def check_query_string(request: Request) -> None:
    """Refuse a parameter that is unknown or given twice, which would otherwise be ignored."""
    known = {each.alias: each for each in request.scope["route"].dependant.query_params}
    if unknown := request.query_params.keys() - known:
        there_are = f"There are: {', '.join(known)}." if known else "This route takes none."
        raise HTTPException(400, f"There is no parameter '{min(unknown)}'. {there_are}")
    for name in request.query_params:
        is_list = get_origin(known[name].field_info.annotation) is list
        if not is_list and len(set(request.query_params.getlist(name))) > 1:
            raise HTTPException(400, f"The parameter '{name}' takes one value, and got several.")


async def _identify_caller(request: Request, credentials: Credentials) -> AsyncIterator[None]:
    """Check the request's token, and make its holder the current caller until the request ends."""
    state = request.app.state
    token = None
    if credentials:
        token = await run_in_threadpool(state.registry.authenticate, credentials.credentials)
    if state.requires_tokens and not token:
        cause = "The token is unknown or revoked." if credentials else "A token is needed."
        raise HTTPException(
            401,
            f"{cause} Send one as `Authorization: Bearer TOKEN`.",
            {"WWW-Authenticate": "Bearer"},
        )
    asker = caller.Caller(
        actor=token.name if token else caller.login_name(),
        host=caller.host_name(),
        places={},
        token_name=token.name if token else None,
        scope=token.scope if token and state.requires_tokens else "write",
        sql_limits=caller.SqlLimits(
            state.sql_rows, state.sql_seconds, state.sql_memory, state.sql_login
        ),
    )
    with caller.acting_as(asker):
        yield


def require_scope(scope: str) -> Any:
    """Return a dependency that refuses a request unless its token has this scope."""

    async def check_scope(_: Annotated[None, Depends(_identify_caller)]) -> None:
        caller.current().require(scope)

    return Depends(check_scope)


def admit(scope: str, queue: Queue, *, after_body: bool = False) -> Any:
    """Return a dependency that requires a token's scope, and then waits for a slot in a queue.

    The slot is freed before the response is sent. With `after_body`, it is taken only once the
    request's body has arrived, so that a slow network holds none.
    """

    async def wait_for_slot(
        request: Request, _: Annotated[None, require_scope(scope)]
    ) -> AsyncIterator[None]:
        if after_body:
            await request.body()
        async with slot_in(queue):
            yield

    return Depends(wait_for_slot, scope="function")
