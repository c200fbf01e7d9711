"""Who may ask: on loopback only this machine's own pages, and elsewhere only a token's holder."""

import ipaddress
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from registry.web.failures import failure

_LARGEST_BODY = 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_bearer = HTTPBearer(
    auto_error=False, description="From `registry token create`. Not needed on loopback."
)
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Without tokens, another site could reach the server through its visitor's browser."""

    def __init__(self, app: ASGIApp, *, checks_origin: bool) -> None:
        self._app = app
        self._checks_origin = checks_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > _LARGEST_BODY:
                raise HTTPException(413, f"A request's body can have {_LARGEST_BODY:,} bytes.")
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        app = self._app if refusal is None else failure(403, refusal)
        await app(scope, limited, with_headers)

    def _refusal(self, headers: Headers) -> str | None:
        if not self._checks_origin:
            return None
        host, origin = headers.get("host", ""), headers.get("origin")
        name, _, port = host.rpartition(":")
        if not is_loopback(name if port.isdecimal() else host):
            return f"The Host {host} is not this machine. Behind a proxy, use --require-tokens."
        if origin is not None and origin.lower() != f"http://{host.lower()}":
            return f"Requests from the Origin {origin} are refused."
        return None


async def known_parameters(request: Request) -> None:
    """A mistyped filter or condition must not pass for an absent one."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := request.query_params.keys() - known:
        there_are = f"There are: {', '.join(known)}." if known else "This route takes none."
        raise HTTPException(400, f"There is no parameter '{min(unknown)}'. {there_are}")


async def _scope(request: Request, credentials: Credentials) -> str:
    state = request.app.state
    if not state.requires_tokens:
        return "write"
    token = credentials and await run_in_threadpool(
        state.registry.authenticate, credentials.credentials
    )
    if not token:
        cause = "The token is unknown or revoked." if credentials else "A token is needed."
        raise HTTPException(
            401,
            f"{cause} Send one as `Authorization: Bearer TOKEN`.",
            {"WWW-Authenticate": "Bearer"},
        )
    return str(token.scope)


async def may_read(request: Request, credentials: Credentials) -> None:
    await _scope(request, credentials)


async def may_write(request: Request, credentials: Credentials) -> None:
    if await _scope(request, credentials) != "write":
        raise HTTPException(403, "This token can only read. Use one made with --scope write.")
