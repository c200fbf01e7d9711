"""The HTTP client for `registry serve`.

Reads are retried. A write is retried only if it cannot have arrived, and otherwise the error says
that its outcome is unknown.
"""

import json
import os
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, MaxRetryError, SSLError

from registry import errors
from registry.base.limits import MIB
from registry.errors import (
    AccessError,
    DatabaseError,
    InvalidInputError,
    RegistryError,
    SchemaError,
)
from registry.remote import CALLS_VERSION, VERSION_HEADER, wire

#: An answer may take long: the last step of a large push derives all that it changed.
_TIMEOUT = urllib3.Timeout(connect=10, read=600)
_READ_RETRIES = urllib3.Retry(
    total=3,
    redirect=False,
    other=0,
    allowed_methods=None,
    status_forcelist=(502, 503, 504),
    backoff_factor=0.25,
    raise_on_status=False,
    respect_retry_after_header=False,  # it can ask for an hour, so the error passes it on instead
)
#: A write is tried again only if it cannot have arrived.
_WRITE_RETRIES = _READ_RETRIES.new(read=0, status_forcelist=())


def _connection_pool(server: urllib3.util.Url) -> urllib3.PoolManager:
    """Return a pool of connections, through the proxy that the environment names, if any."""
    options: dict[str, Any] = {"timeout": _TIMEOUT, "maxsize": 16}
    named = urllib.request.getproxies().get(server.scheme or "")
    if not named or urllib.request.proxy_bypass(server.netloc or ""):
        return urllib3.PoolManager(**options)
    try:
        proxy = urllib3.util.parse_url(named if "://" in named else f"http://{named}")
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **options)
    except (ValueError, HTTPError):
        raise InvalidInputError(
            f"{server.scheme}_proxy must have the form http://[USER:PASSWORD@]HOST[:PORT]."
        ) from None


class ServerClient:
    """Sends requests to a server, and turns its failures into the registry's exceptions."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if not parts.host or parts.auth or parts.query or parts.fragment:
            raise InvalidInputError(
                "A server's URL is https://HOST[:PORT][/PATH]. Its token goes in REGISTRY_TOKEN."
            )
        self.url = url.rstrip("/")
        token = (token or os.environ.get("REGISTRY_TOKEN") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInputError("The token has characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = _connection_pool(parts)

    def close(self) -> None:
        self._pool.clear()

    def call(self, path: str, body: bytes, answer: Any, *, writes: bool, **headers: str) -> Any:
        """Post a JSON body, and decode the response as the type `answer`.

        If it `writes`, it is not tried again once it may have arrived.
        """
        headers |= {"Content-Type": "application/json", "Accept-Encoding": "gzip"}
        with self._request("POST", path, body, headers, writes=writes) as response:
            data = response.read()
        try:
            return wire.decode(data, answer)
        except ValueError as error:
            raise self._version_mismatch(response) or self._unexpected_response(response) from error

    def download(self, path: str, start: int = 0) -> Iterator[bytes]:
        """Yield the bytes of a GET response, from the offset `start` on."""
        headers = {"Range": f"bytes={start}-"} if start else {}
        with self._request("GET", path, None, headers, writes=False) as response:
            surplus = start if response.status == 200 else 0  # a proxy may ignore the range
            while piece := response.read(2 * MIB):
                yield piece[surplus:] if surplus else piece
                surplus = max(0, surplus - len(piece))

    def upload(self, path: str, size: int, pieces: Iterable[bytes]) -> None:
        """Stream `size` bytes to the server in a PUT request."""
        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        with self._request("PUT", path, pieces, headers, writes=True) as response:
            response.read()

    @contextmanager
    def _request(
        self, method: str, path: str, body: Any, headers: dict[str, str], *, writes: bool
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send a request and yield its open response. Raises a `RegistryError` if it fails."""
        try:
            response = self._pool.request(
                method,
                f"{self.url}/api/v1/{path}",
                body=body,
                headers=self._headers | headers,
                retries=_WRITE_RETRIES if writes else _READ_RETRIES,
                redirect=False,  # the token would go along
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise self._error_from_response(response)
                yield response
            finally:
                response.close()  # an answer that was read in full has given its connection back
        except HTTPError as error:
            raise self._connection_error(error, writes=writes) from error

    def _connection_error(self, error: HTTPError, *, writes: bool) -> DatabaseError:
        """Return the error for a connection that could not be made, or that broke."""
        reason = (error.reason if isinstance(error, MaxRetryError) else None) or error
        cause = getattr(reason.__cause__, "strerror", None) or reason.args[-1]
        if isinstance(reason, ConnectTimeoutError) or "CERTIFICATE" in str(cause):
            trust = " SSL_CERT_FILE names whom to trust." if isinstance(reason, SSLError) else ""
            return DatabaseError(f"Cannot reach {self.url}: {cause}.{trust}")
        doubt = " The change may or may not have been made." if writes else ""
        return DatabaseError(f"The connection to {self.url} failed: {cause}.{doubt}")

    def _error_from_response(self, response: urllib3.BaseHTTPResponse) -> RegistryError:
        """Return the exception that an error response stands for."""
        try:
            said = json.loads(response.read(MIB))["error"]
            message, name = str(said["message"]), said.get("exception")
        except (ValueError, LookupError, TypeError):
            return self._unexpected_response(response)
        if response.status in (401, 403):
            hint = " The registry takes it from REGISTRY_TOKEN." if response.status == 401 else ""
            return AccessError(f"{self.url}: {message.partition(' Send one')[0]}{hint}")
        kind = getattr(errors, str(name), None)
        if kind in (errors.NotFoundError, errors.AmbiguousError):
            return kind(message, said["candidates"])  # type: ignore[no-any-return]
        if isinstance(kind, type) and issubclass(kind, RegistryError):
            return kind(message)
        if response.status >= 500:
            return DatabaseError(f"{self.url}: {message}")
        return self._version_mismatch(response, if_unstated="0") or InvalidInputError(message)

    def _version_mismatch(
        self, response: urllib3.BaseHTTPResponse, *, if_unstated: str = ""
    ) -> SchemaError | None:
        """Return an error that says which side to upgrade, if the releases differ."""
        theirs = response.headers.get(VERSION_HEADER, if_unstated)
        if not theirs.isdecimal() or int(theirs) == CALLS_VERSION:
            return None
        older = "server" if int(theirs) < CALLS_VERSION else "client"
        return SchemaError(f"{self.url} runs another release of the registry. Upgrade the {older}.")

    def _unexpected_response(self, response: urllib3.BaseHTTPResponse) -> DatabaseError:
        """Return the error for a response that no registry sent, such as a proxy's."""
        answer = f"{response.status} {response.reason}"
        if place := response.headers.get("Location"):
            answer += f", to {place.partition('/api/v1/')[0]}"
        hints = {
            200: "It is no registry.",
            407: "The proxy wants a login: http://USER:PASSWORD@HOST:PORT.",
            413: "A proxy refuses a body this large.",
        }
        advice = hints.get(response.status, "Check the URL, and that the server is running.")
        if wait := response.headers.get("Retry-After"):
            advice = (
                f"It asks to be tried again after {wait}{' seconds' if wait.isdigit() else ''}."
            )
        return DatabaseError(f"{self.url} answered {answer}. {advice}")
