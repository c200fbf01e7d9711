"""Builds the web application from the API's routes and the page's files, and serves it."""

import base64
import hashlib
import mimetypes
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from registry.api import Registry
from registry.errors import RegistryError
from registry.web import feed, transfers
from registry.web.access import CONTENT_POLICY, GuardMiddleware, check_query_string, is_loopback
from registry.web.error_responses import ERROR_RESPONSES, add_error_handlers
from registry.web.routes import operation_routes

_STATIC = Path(__file__).with_name("static")
_PAGE_PATHS = (
    *("/", "/runs", "/runs/{_:path}", "/lineage/{_:path}", "/models/{_:path}"),
    *("/compare", "/sweep", "/models", "/findings", "/sql"),
)


def create_app(
    registry: Registry,
    *,
    requires_tokens: bool = False,
    sql_login: str | None = None,
    sql_seconds: float = 5,
    sql_rows: int = 10_000,
    sql_memory: int = 1000,
) -> FastAPI:
    """Return the ASGI application for a registry. The `sql_` options limit clients' SQL."""
    app = FastAPI(
        title="registry",
        version="1",
        description="Runs, checkpoints and their lineage. Later releases may add fields.",
        # Swagger's page would be loaded from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.registry, app.state.requires_tokens = registry, requires_tokens
    app.state.sql_login, app.state.sql_seconds = sql_login, sql_seconds
    app.state.sql_rows, app.state.sql_memory = sql_rows, sql_memory
    app.state.latest, app.state.is_stopping = feed.LatestSequence(), lambda: False
    app.add_middleware(GuardMiddleware, checks_origin=not requires_tokens)
    add_error_handlers(app)
    for router in (operation_routes(), feed.router, transfers.router):
        app.include_router(
            router,
            prefix="/api/v1",
            responses=ERROR_RESPONSES,
            dependencies=[Depends(check_query_string)],
        )

    @app.get("/healthz", responses=ERROR_RESPONSES)
    def health() -> dict[str, str]:
        """Check that the server can read its database. Needs no token."""
        app.state.registry.last_change()
        return {"status": "ok"}

    _add_page(app)
    return app


def _add_page(app: FastAPI) -> None:
    """Serve index.html at each of the page's addresses, and its other files under /static."""
    index = (_STATIC / "index.html").read_text("utf-8")
    (import_map,) = re.findall(r'"importmap">(.*?)</script>', index, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    headers = {"Content-Security-Policy": f"{CONTENT_POLICY}; script-src 'self' 'sha256-{digest}'"}

    async def serve_index(request: Request) -> HTMLResponse:
        # With a relative base, the page works under any sub-path of a proxy.
        depth = request.scope["raw_path"].count(b"/") - 1
        base = f'<base href="./{"../" * depth}">'
        return HTMLResponse(index.replace('<base href="./">', base), headers=headers)

    for path in _PAGE_PATHS:
        app.add_api_route(path, serve_index, include_in_schema=False)
    # Windows can have these registered as plain text, which a browser refuses to run.
    for suffix in (".js", ".mjs"):
        mimetypes.add_type("text/javascript", suffix)
    app.mount("/static", StaticFiles(directory=_STATIC))


def serve(
    registry: Registry,
    *,
    host: str,
    port: int,
    require_tokens: bool,
    announce: Callable[[str], None],
    **sql: Any,
) -> None:
    """Serve a registry on one port until Ctrl-C. Any address but loopback requires tokens."""
    requires_tokens = require_tokens or not is_loopback(host)
    has_tokens = any(token.revoked_at is None for token in registry.tokens())
    if requires_tokens and not has_tokens:
        raise RegistryError(
            f"Serving on {host} needs tokens here, and there are none. "
            "Make one with `registry token create NAME`."
        )
    if sql["sql_login"] is not None:
        registry.sql("SELECT 1 FROM runs", limit=1, login=sql["sql_login"])
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        raise RegistryError(
            f"Cannot listen on {host}:{port}: {error}. Try another --port."
        ) from error
    # Accepted connections inherit it. Without it, each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = create_app(registry, requires_tokens=requires_tokens, **sql)
    shown = f"[{host.strip('[]')}]" if family == socket.AF_INET6 else host
    announce(
        f"Serving {registry.database} at http://{shown}:{listener.getsockname()[1]}/ (Ctrl-C stops)"
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    # It stops only once all requests are answered, so those that wait for changes must know.
    app.state.is_stopping = lambda: server.should_exit
    with listener, suppress(KeyboardInterrupt):
        server.run([listener])
