"""Defines each operation once, as a method of `Registry` with one decorator.

    @writes("PUT /aliases/{name}")
    def alias(self, name: str, ref: Ref) -> Alias: ...

The decorator gives the token scope that the operation needs. The signature gives its arguments
and its result, and the docstring its description. A `Registry` at a URL sends the call to
`POST /api/v1/call/NAME`, and the optional route offers it at a second, REST-style address.

A function of a lower package becomes such a method without being written out again:

    runs = reads("GET /runs")(in_snapshot(list_runs))

A method without a decorator runs where it is called, which suits those that open the caller's
files. They reach the database through operations.
"""

import inspect
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce, wraps
from types import UnionType
from typing import (
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    overload,
)

import sqlalchemy as sa

from registry.base import caller
from registry.query.refs import Ref, Target, find, paths_in
from registry.results import Scope, Score
from registry.store.database import Transaction

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", covariant=True)
#: A server runs a limited number of requests from each queue at once.
Queue: TypeAlias = Literal["read", "write", "sql", "files", "export"]
#: Arguments that only make sense in the caller's own process.
_LOCAL_ARGUMENTS = ("progress", "login")
_LISTS_OF_TEXT = (Sequence[str], Sequence[str] | None)
_REF = "A run's name or #id, RUN/BEHAVIOR, RUN@STEP, RUN@best, RUN@latest, an alias, or a path."
#: An argument's name means the same in every operation.
ARGUMENT_HELP = {
    **dict.fromkeys(("ref", "refs", "other", "child", "parent"), _REF),
    "where": "A filter on runs, such as: learning_rate < 1e-3 and status = finished.",
    "cursor": "The `next_cursor` of the page before.",
}


@dataclass
class Operation:
    """Something that a client can ask a registry to do."""

    #: Its first argument is the `Registry`.
    function: Callable[..., Any]
    name: str
    #: The narrowest scope of token that may run it.
    scope: Scope
    queue: Queue
    #: An HTTP method and a URL below /api/v1, with arguments in braces: "DELETE /tags?tag={tags}".
    #: The other arguments go in the JSON body of a POST or PUT, and otherwise in the query string.
    route: str | None

    @property
    def description(self) -> str:
        """Return the docstring of the operation's function."""
        return inspect.getdoc(self.function) or ""

    @property
    def result_type(self) -> Any:
        return self._signature.return_annotation

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """Return the parameters that a remote caller can give."""
        _, *parameters = self._signature.parameters.values()
        return [each for each in parameters if each.name not in _LOCAL_ARGUMENTS]

    def json_fields(self) -> dict[str, tuple[Any, Any]]:
        """Return each parameter's JSON type and default, with `...` for a required one."""
        fields = {}
        for each in self.parameters:
            kind, default = _json_type(each.annotation), each.default
            if each.kind is each.VAR_POSITIONAL:
                kind, default = list[kind], []  # type: ignore[valid-type]
            fields[each.name] = kind, ... if default is each.empty else default
        return fields

    def run(self, registry: Any, arguments: dict[str, Any]) -> Any:
        """Run the operation with a value for each of `json_fields`, if the caller's token may."""
        caller.current().require(self.scope)
        positional, keywords = self.split(arguments)
        return self.function(registry, *positional, **keywords)

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Divide a value for each of `json_fields` into positional and keyword arguments."""
        positional, keywords = [], dict(arguments)
        for each in self.parameters:
            if each.kind is each.VAR_POSITIONAL:
                positional += keywords.pop(each.name)
            elif each.kind is each.POSITIONAL_OR_KEYWORD:
                positional.append(keywords.pop(each.name))
        return positional, keywords

    def send(self, server: Any, /, *positional: Any, **keywords: Any) -> Any:
        """Have a server run the operation, and return its result."""
        from registry.remote import wire

        given, body = self._signature.bind(None, *positional, **keywords).arguments, {}
        for each in self.parameters:
            value = given.get(each.name, each.default)
            # Defaults are left out, so that a server from before an argument can still answer.
            if type(value) is not type(each.default) or value != each.default:
                is_lone_text = each.annotation in _LISTS_OF_TEXT and isinstance(value, str)
                body[each.name] = _with_absolute_paths([value] if is_lone_text else value)
        me = caller.current()
        places = {path: me.location_of(path) for path in self._paths_in_refs(body)}
        body["caller"] = {"login": me.actor, "host": me.host, "places": places}
        return server.call(
            f"call/{self.name}", wire.encode(body), self.result_type, writes=self.scope != "read"
        )

    def _paths_in_refs(self, arguments: dict[str, Any]) -> Iterator[str]:
        """Yield the parts of the given REFs that may be paths on the caller's machine."""
        for each in self.parameters:
            if each.name in arguments and _holds_refs(each.annotation):
                value = arguments[each.name]
                for item in value if isinstance(value, list) else [value]:
                    if isinstance(ref := getattr(item, "ref", item), str):
                        yield from paths_in(ref)


def _json_type(annotation: Any) -> Any:
    """Return the type that a parameter has in JSON: a path is a string, and a sequence a list."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Sequence, list):
        return list[_json_type(parts[0])]  # type: ignore[misc]
    if origin in (UnionType, Union):
        kinds = (_json_type(part) for part in parts if get_origin(part) is not os.PathLike)
        return reduce(operator.or_, kinds)
    return annotation


def _holds_refs(annotation: Any) -> bool:
    """Return whether a parameter of this type is or contains a REF or a path."""
    if annotation is Score or get_origin(annotation) is os.PathLike:
        return True
    return any(map(_holds_refs, get_args(annotation)))


def _with_absolute_paths(value: Any) -> Any:
    """Return an argument with each path object in it replaced by its absolute path."""
    if isinstance(value, list | tuple | Iterator):
        return [_with_absolute_paths(each) for each in value]
    if isinstance(value, Score):
        return replace(value, ref=_with_absolute_paths(value.ref))
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


#: The methods of `Registry` that a server runs for its clients, by name.
OPERATIONS: dict[str, Operation] = {}
#: Read-only operations that have a route but are no method of `Registry`.
VIEWS: list[Operation] = []


class _OperationDecorator:
    """Marks a method as an operation of one scope. It can be used bare, or with arguments."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @overload
    def __call__(self, method: Function, /) -> Function: ...

    @overload
    def __call__(
        self, route: str | None = None, /, *, name: str | None = None, queue: Queue | None = None
    ) -> Callable[[Function], Function]: ...

    def __call__(
        self, route: Any = None, /, *, name: str | None = None, queue: Queue | None = None
    ) -> Any:
        """Mark a method. `name` offers it under the name of a public method that wraps it."""
        if callable(route):
            return self()(route)
        usual_queue: Queue = "read" if self._scope == "read" else "write"

        def register(method: Function) -> Function:
            operation = Operation(method, name or "", self._scope, queue or usual_queue, route)

            @wraps(method)
            def run_or_send(registry: Any, *positional: Any, **keywords: Any) -> Any:
                if registry._server is None:
                    return method(registry, *positional, **keywords)
                return operation.send(registry._server, *positional, **keywords)

            vars(run_or_send)["operation"] = operation
            return cast(Function, run_or_send)

        return register


reads = _OperationDecorator("read")
pushes = _OperationDecorator("push")
writes = _OperationDecorator("write")


def register_operations(methods: type) -> None:
    """Add the marked methods of a class to `OPERATIONS`, under the names that they have in it."""
    for name, method in vars(methods).items():
        if operation := getattr(method, "operation", None):
            operation.name = operation.name or name
            OPERATIONS[operation.name] = operation


def view(route: str) -> Callable[[Function], Function]:
    """Register a function of a `Registry` as a read-only operation that only HTTP offers."""

    def register(function: Function) -> Function:
        VIEWS.append(Operation(function, function.__name__, "read", "read", route))
        return function

    return register


def in_snapshot(
    function: Callable[Concatenate[sa.Connection, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """Turn a function of a connection into a method that opens a read transaction for it."""

    @wraps(function)
    def method(registry: Any, /, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        with registry._database.read() as connection:
            return function(connection, *given, **named)

    return method


def in_transaction(
    function: Callable[Concatenate[Transaction, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """Turn a function of a write transaction into a method that opens and commits one for it."""

    @wraps(function)
    def method(registry: Any, /, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        with registry._database.write() as transaction:
            return function(transaction, *given, **named)

    return method


class _MethodOnRef(Protocol[Arguments, Result]):
    def __call__(self, ref: Ref, *given: Arguments.args, **named: Arguments.kwargs) -> Result: ...


def on_target(
    function: Callable[Concatenate[Target, Arguments], Result],
) -> _MethodOnRef[Arguments, Result]:
    """Turn a function of a `Target` into a method that takes a REF, in a read transaction."""

    def method(self: Any, ref: Ref, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        with self._database.read() as connection:
            return function(find(connection, ref), *given, **named)

    self_and_ref = list(inspect.signature(method).parameters.values())[:2]
    signature = inspect.signature(function)
    _, *others = signature.parameters.values()
    vars(method)["__signature__"] = signature.replace(parameters=[*self_and_ref, *others])
    return cast(_MethodOnRef[Arguments, Result], wraps(function)(method))
