"""Listens on one port until it is stopped."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn

from registry.api import Registry
from registry.errors import RegistryError
from registry.web.app import create_app
from registry.web.guard import is_loopback


def serve(
    registry: Registry,
    *,
    host: str,
    port: int,
    require_tokens: bool,
    announce: Callable[[str], None],
    **sql: Any,
) -> None:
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
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])
