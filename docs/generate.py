"""Rewrites the passages of the manual between `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from registry import Registry
from registry.cli import cli
from registry.cli.common import FORMATS
from registry.web.app import create_app

_PASSAGE = re.compile(r"(<!-- generated: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_REGISTRY = Registry("never-opened.db")
_USUAL_FORMATS = f"--format [{'|'.join(FORMATS)}]"
_OWNERS = {"checkpoint_id": "checkpoints", "manifest_id": "manifests", "run_id": "runs"}


def _relations() -> Iterator[str]:
    for relation in _REGISTRY.schema():
        yield f"### {relation.name}\n\n{relation.comment}\n"
        yield "| Column | Type | Meaning |\n|---|---|---|"
        yield from (f"| `{c.name}` | {c.type} | {c.comment} |" for c in relation.columns)
        yield ""


def _diagram() -> Iterator[str]:
    boxes: dict[tuple[str, ...], list[str]] = {}
    for relation in _REGISTRY.schema():
        names = {column.name.removeprefix("parent_") for column in relation.columns}
        if relation.name not in _OWNERS.values():
            owners = tuple(owner for key, owner in _OWNERS.items() if key in names)
            boxes.setdefault(owners, []).append(relation.name)
    yield "```mermaid\nflowchart TD\n  runs --> checkpoints & manifests"
    for owners, held in boxes.items():
        arrow = f"{' & '.join(owners)} --> " if owners else ""
        yield f'  {arrow}{held[0]}["{"<br>".join(held)}"]'
    yield "```"


def _commands(command: click.Command, name: str) -> Iterator[str]:
    context = click.Context(command, **command.context_settings)
    usage = " ".join(p for p in command.collect_usage_pieces(context) if p != "[OPTIONS]")
    if command is cli or not isinstance(command, click.Group):
        yield f"### `{f'{name} {usage}'.strip()}`\n\n{(command.help or '').splitlines()[0]}\n"
        records = [
            p.get_help_record(context) for p in command.params if isinstance(p, click.Option)
        ]
        for flag, text in filter(None, records):
            yield f"- `{flag}`" + ("" if flag == _USUAL_FORMATS else f": {text}")
        yield from [""] * bool(records)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _routes() -> Iterator[str]:
    yield "| Route | Parameters | Does |\n|---|---|---|"
    spec = create_app(_REGISTRY).openapi()
    for path, methods in spec["paths"].items():
        for method, route in methods.items() if "/call/" not in path else ():
            names = [p["name"] for p in route.get("parameters", ()) if p["in"] == "query"]
            if "application/json" in route.get("requestBody", {}).get("content", ()):
                body = route["requestBody"]["content"]["application/json"]["schema"]["$ref"]
                names += spec["components"]["schemas"][body.rpartition("/")[2]]["properties"]
            does = route["description"].splitlines()[0]
            yield f"| `{method.upper()} {path}` | {', '.join(names)} | {does} |"


def _methods() -> Iterator[str]:
    yield "| Method | Does |\n|---|---|"
    parts = Registry.__mro__[:-1]
    for name, method in (item for part in parts for item in vars(part).items()):
        if callable(method) and not name.startswith("_"):
            yield f"| `{name}` | {(method.__doc__ or '').splitlines()[0]} |"


def _passage(name: str) -> str:
    if name.startswith("recipe "):
        (sql,) = [r.sql for r in _REGISTRY.cookbook() if f"recipe {r.name}" == name]
        return f"```sql\n{sql}\n```"
    makers = {"relations": _relations, "diagram": _diagram, "routes": _routes, "methods": _methods}
    return "\n".join(_commands(cli, "registry") if name == "commands" else makers[name]()).rstrip()


def refreshed(text: str) -> str:
    return _PASSAGE.sub(lambda found: f"{found[1]}{_passage(found[2])}\n{found[3]}", text)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
