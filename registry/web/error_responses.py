"""Turns every error into an HTTP status and a JSON body of one shape."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from registry import errors
from registry.remote import wire

_CODES = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    416: "invalid",
    503: "unavailable",
}
#: The status for each code of an exception, where it is not 400.
_STATUSES = {"not_found": 404, "conflict": 409, "ambiguous": 409, "vault": 409}


class ErrorDetail(BaseModel):
    code: str = Field(
        description=f"ambiguous, query, vault, or one of: {', '.join(_CODES.values())}."
    )
    message: str
    candidates: list[str] = Field(description="What an ambiguous or mistyped name could mean.")
    exception: str | None = Field(None, description="What the Python API raises for it.")


class ErrorBody(BaseModel):
    error: ErrorDetail


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    503: {"model": ErrorBody, "description": "The database cannot be used."},
}


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, **detail: Any
) -> JSONResponse:
    """Build the response for an error. `detail` has any other fields of `ErrorDetail`."""
    text = message.encode("utf-8", "backslashreplace").decode()
    usual: dict[str, Any] = {"code": _CODES.get(status, "error"), "message": text, "candidates": []}
    return JSONResponse(
        ErrorBody(error=ErrorDetail(**usual | detail)).model_dump(), status, headers
    )


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(errors.RegistryError)
    async def on_registry_error(_: Request, error: errors.RegistryError) -> JSONResponse:
        if isinstance(error, errors.AccessError):
            return error_response(403, str(error))
        if isinstance(error, errors.DatabaseError):
            logging.getLogger("uvicorn.error").error("%s", error)
            return error_response(503, "The database cannot be used. The server's log says why.")
        details: dict[str, Any] = error.details()
        return error_response(_STATUSES.get(error.code, 400), **details)

    @app.exception_handler(RequestValidationError)
    async def on_invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        return error_response(400, wire.describe_faults(error.errors()))

    @app.exception_handler(HTTPException)
    async def on_http_error(request: Request, error: HTTPException) -> JSONResponse:
        is_unrouted = error.detail in ("Not Found", "Method Not Allowed")
        unrouted = f"There is no {request.method} {request.url.path}. See /openapi.json."
        message = unrouted if is_unrouted else error.detail
        return error_response(error.status_code, message, headers=error.headers)

    @app.exception_handler(ClientDisconnect)
    async def on_disconnect(_: Request, error: ClientDisconnect) -> JSONResponse:
        return error_response(400, "The request was cut off.")

    @app.exception_handler(Exception)
    async def on_unexpected_error(_: Request, error: Exception) -> JSONResponse:
        return error_response(500, "The server failed. Its log says why.")
