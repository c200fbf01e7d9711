"""Makes the JSON routes from the operations that `registry.api` defines."""

import inspect
import re
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, get_args, get_origin
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import SkipJsonSchema

import registry.api.views  # noqa: F401  (it fills VIEWS)
from registry.api.operations import ARGUMENT_HELP, OPERATIONS, VIEWS, Operation
from registry.base import caller
from registry.remote import wire
from registry.results import Rows, Table
from registry.web.access import admit

Item = TypeVar("Item")

_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 100, 1000
_MAX_LIST_LENGTH = 200


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(description="Give it as `cursor`. Null on the last page.")
    warnings: list[str] = Field([], description="What was left out or simplified, and why.")


class ClientIdentity(BaseModel):
    """What the registry's own client says of itself. See `caller.Caller`."""

    login: str | None = Field(max_length=255)
    host: str
    places: dict[str, str]


_UnlistedIdentity: TypeAlias = SkipJsonSchema[ClientIdentity | None]


@cache
def operation_routes() -> APIRouter:
    """Return a router with the routes of every operation."""
    router = APIRouter()
    for operation in (*OPERATIONS.values(), *VIEWS):
        if operation.route:
            _add_rest_route(router, operation, operation.route)
    for operation in OPERATIONS.values():
        _add_call_route(router, operation)
    return router


def _add_call_route(router: APIRouter, operation: Operation) -> None:
    """Add `POST /call/NAME`, which takes all arguments as JSON and answers in the wire format."""
    fields = operation.json_fields() | {"caller": (_UnlistedIdentity, None)}
    model = _body_model(operation, "Call", fields)

    def answer_call(request: Request, body: Any) -> Response:
        arguments, asker = dict(body), caller.current()
        if client := arguments.pop("caller"):
            actor = asker.token_name or client.login
            asker = replace(asker, actor=actor, host=client.host, places=client.places)
        with caller.acting_as(asker):
            result = operation.run(request.app.state.registry, arguments)
        return Response(wire.encode(result), media_type="application/json")

    answer_call.__annotations__["body"] = model
    # OpenAPI cannot describe the wire format's infinities and bytes, which a table may hold.
    is_listed = not operation.name.startswith("_") and operation.result_type is not Table
    router.add_api_route(
        f"/call/{operation.name}",
        answer_call,
        methods=["POST"],
        name=f"call_{operation.name}",
        description=operation.description,
        response_model=_response_model(operation) if is_listed else None,
        include_in_schema=is_listed,
        dependencies=[admit(operation.scope, operation.queue), _strict_body_check(model)],
    )


def _add_rest_route(router: APIRouter, operation: Operation, route: str) -> None:
    """Add the route that an operation's decorator names. It answers in strict JSON."""
    method, path, query = re.split("[ ?]", f"{route}?")[:3]
    in_path = re.findall(r"{(\w+)", path)
    query_names = {argument.strip("{}"): name for name, argument in parse_qsl(query)}
    parameters, body_fields = [_keyword("request", Request)], {}
    for name, (kind, default) in operation.json_fields().items():
        options: dict[str, Any] = {"description": ARGUMENT_HELP.get(name)}
        if method == "GET" and list[str] in get_args(kind):  # one text or several
            kind, default = list[str], []
        if get_origin(kind) is list:
            options["max_length"] = _MAX_LIST_LENGTH
            if operation.scope != "read":  # a write of nothing is a mistake
                options["min_length"], default = 1, ...
        if name in in_path:
            parameters.append(_keyword(name, Annotated[kind, Path(**options)]))
        elif name in query_names or method in ("GET", "DELETE"):
            if name == "limit":
                kind, default = int, default or _DEFAULT_PAGE_SIZE
                options |= {"ge": 1, "le": _MAX_PAGE_SIZE}
            place = Query(alias=query_names.get(name), **options)
            parameters.append(_keyword(name, Annotated[kind, place], default))
        else:
            body_fields[name] = kind, Field(default, **options)
    dependencies = [admit(operation.scope, operation.queue)]
    if body_fields:
        model = _body_model(operation, "Body", body_fields)
        parameters.append(_keyword("body", model))
        dependencies.append(_strict_body_check(model))

    def respond(request: Request, body: Any = (), **arguments: Any) -> Any:
        """Run the operation with the arguments from the URL and those from the body."""
        result = operation.run(request.app.state.registry, arguments | dict(body))
        return wire.as_page(result) if isinstance(result, Rows) else result

    respond.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    router.add_api_route(
        path,
        respond,
        methods=[method],
        name=operation.name,
        description=operation.description,
        status_code=204 if operation.result_type is None else 200,
        response_model=_response_model(operation),
        include_in_schema=not path.startswith("/page/"),
        dependencies=dependencies,
    )


def _keyword(name: str, annotation: Any, default: Any = ...) -> inspect.Parameter:
    """Return a keyword parameter for an endpoint's signature, from which FastAPI reads it."""
    if default is ...:
        default = inspect.Parameter.empty
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _body_model(operation: Operation, suffix: str, fields: dict[str, Any]) -> type[BaseModel]:
    """Return the model of a request's JSON body, which refuses unknown fields."""
    name = operation.name.title().replace("_", "") + suffix
    # A mistyped condition must not turn into an unconditional write.
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _strict_body_check(model: type[BaseModel]) -> Any:
    """Return a dependency that refuses `true` or `"1"` for a number, which FastAPI would take."""

    async def check_body(request: Request) -> None:
        try:
            model.model_validate_json(await request.body(), strict=True)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None

    return Depends(check_body)


def _response_model(operation: Operation) -> Any:
    """Return the type of an operation's JSON answer, in which `Rows` are a `Page`."""
    if get_origin(operation.result_type) is Rows:
        return Page[get_args(operation.result_type)[0]]  # type: ignore[misc]
    return operation.result_type
