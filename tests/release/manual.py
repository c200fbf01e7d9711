"""Lists what the user's manual shows, and checks whether each item exists.

An item is a kind and a name: "command registry runs --format json", "python registry.Rows",
"http GET /api/v1/runs limit", "sql runs.name text" or "rule lost-peak".
"""

import dataclasses
import inspect
import pkgutil
import re
import shlex
from functools import cache

import click

from registry import Registry
from registry.cli import cli
from registry.derive.findings import RULES
from registry.web.app import create_app

#: These pages are for people who work on the registry, and promise nothing.
DEVELOPER_PAGES = ("architecture.md", "benchmarks.md")


def pages(root):
    """Return the text of each page of the user's manual, by file name."""
    files = [root / "README.md", *sorted((root / "docs").glob("*.md"))]
    return {f.name: f.read_text("utf-8") for f in files if f.name not in DEVELOPER_PAGES}


def code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def code_spans(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))


def generated(text, name):
    return re.search(rf"<!-- generated: {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)[1]


def shown(manual):
    """Return the items that the manual's reference tables and examples show."""
    return {
        *(f"command {line}" for line in _reference_commands(manual["commands.md"])),
        *(f"command {line}" for text in manual.values() for line in _example_commands(text)),
        *(f"python {name}" for name in _python_names(manual)),
        *(f"http {route}" for route in _routes(manual["apis.md"])),
        *(f"sql {column}" for column in _columns(manual["schema.md"])),
    }


def mentioned(manual):
    """Return the items that the manual names in passing. Only today's code can tell which are."""
    guesses = {f"rule {span}" for text in manual.values() for span in code_spans(text)}
    for span in code_spans(manual["plugins.md"]):
        guesses |= {f"python registry.plugins.{word}" for word in re.findall(r"^\w+", span)}
    for method, does in _methods(manual["apis.md"]):
        guesses.add(f"http POST /api/v1/call/{method}")
        guesses |= {f"python registry.Registry.{method}({span})" for span in code_spans(does)}
    for span in code_spans(manual["apis.md"]):
        for owner in ("registry", "registry.Rows", "registry.Table"):
            guesses |= {f"python {owner}.{word}" for word in re.findall(r"^\w\w+", span)}
    return set(filter(exists, guesses))


def _reference_commands(text):
    for section in generated(text, "commands").split("### ")[1:]:
        command = re.match(r"`(registry[a-z -]*)", section)[1].strip()
        yield command
        for option in re.findall(r"^- `(-[^`]+)`", section, re.MULTILINE):
            choices = re.search(r"\[([\w|-]+)\]$", option)
            for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", option):
                yield f"{command} {flag}"
                if choices:
                    yield from (f"{command} {flag} {each}" for each in choices[1].split("|"))


def _example_commands(text):
    blocks = code_blocks(text, "sh") + code_blocks(text, "console")
    lines = [line.removeprefix("$ ") for b in blocks for line in b.replace("\\\n", "").splitlines()]
    for line in lines + code_spans(text):
        if re.match("registry [a-z-]", line):
            yield shlex.join(shlex.split(line, comments=True))


def _methods(text):
    return re.findall(r"^\| `(\w+)` \| (.*)", generated(text, "methods"), re.MULTILINE)


def _python_names(manual):
    apis, plugins = manual["apis.md"], manual["plugins.md"]
    yield from (f"registry.Registry.{method}" for method, _ in _methods(apis))
    yield from (f"registry.{name}" for name in re.findall(r"`(\w+Error)`", apis))
    for text in manual.values():
        for module, names in re.findall(r"^from (registry\S*) import ([\w, ]+)$", text, re.M):
            yield from (f"{module}.{name}" for name in names.split(", "))
    for variable, member in re.findall(r"`(files|folder)\.(\w+)", plugins):
        yield f"registry.plugins.{'RunFiles' if variable == 'files' else 'Folder'}.{member}"
    for record in re.findall(r"^\| `([A-Z]\w+)` \|", plugins, re.MULTILINE):
        yield f"registry.plugins.{record}"
    for table in re.findall(r"^\| Module \|.*\n.*\n((?:\|.*\n)+)", plugins, re.MULTILINE):
        for row in table.splitlines():
            cells = row.split("|")
            if cells[1].strip():  # an empty cell continues the row above
                (module,) = code_spans(cells[1])
            yield from (f"registry.plugins.{module}.{name}" for name in code_spans(cells[-2]))


def _routes(text):
    for route, names in re.findall(r"^\| `(.*?)` \|(.*?)\|", generated(text, "routes"), re.M):
        yield route
        yield from (f"{route} {name}" for name in re.findall(r"\w+", names))


def _columns(text):
    for section in generated(text, "relations").split("### ")[1:]:
        for column, kind in re.findall(r"^\| `(\w+)` \| (\w+) \|", section, re.MULTILINE):
            yield f"{section.split()[0]}.{column} {kind}"


def exists(item):
    """Return whether today's code has this item."""
    kind, _, name = item.partition(" ")
    if kind == "command":
        return _is_command(shlex.split(name)[1:])
    if kind == "python":
        return _is_python_name(name)
    return name in {"http": _served_routes, "sql": _public_columns, "rule": RULES.keys}[kind]()


def _is_command(words):
    """Return whether each subcommand, option and choice on a command line exists."""
    command, words = cli, iter(words)
    for word in words:
        if word in ("|", ">", "<", "--", "&&"):
            break
        if re.match(r"--?[a-z]", word):
            flag, _, value = word.partition("=")
            known = command.get_params(click.Context(command))
            option = next((p for p in known if flag in p.opts + p.secondary_opts), None)
            if option is None:
                return False
            if not option.is_flag and (value := value or next(words, None)):
                if value not in getattr(option.type, "choices", [value]) and not value.isupper():
                    return False
        elif isinstance(command, click.Group):
            if (command := command.get_command(click.Context(command), word)) is None:
                return False
    return True


def _is_python_name(name):
    """Return whether a dotted name exists and, if it ends in "(x)", takes the argument x."""
    path, _, argument = name.removesuffix(")").partition("(")
    owner_path, _, member = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_path)
    except (ImportError, AttributeError):
        return False
    if argument:
        return hasattr(owner, member) and (
            argument in inspect.signature(getattr(owner, member)).parameters
        )
    if inspect.ismodule(owner):
        return member in getattr(owner, "__all__", vars(owner))
    if dataclasses.is_dataclass(owner) and member in owner.__dataclass_fields__:
        return True
    return hasattr(owner, member) or f"self.{member}" in inspect.getsource(owner)


@cache
def _served_routes():
    spec, found = create_app(Registry("never-opened.db")).openapi(), set()
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            names = [parameter["name"] for parameter in route.get("parameters", ())]
            if body := route.get("requestBody", {}).get("content", {}).get("application/json"):
                model = body["schema"]["$ref"].rpartition("/")[2]
                names += spec["components"]["schemas"][model]["properties"]
            found |= {f"{method.upper()} {path} {name}".strip() for name in ("", *names)}
    return found


@cache
def _public_columns():
    relations = Registry("never-opened.db").schema()
    return {f"{r.name}.{column.name} {column.type}" for r in relations for column in r.columns}


def is_listed_as_removed(item, changelog):
    """Return whether a "### Removed" section of the changelog names this item in backticks.

    A Python name may lack its leading packages, and a module or a class covers what is in it.
    The items of a nested list do not count, since they name what to use instead.
    """
    sections = re.findall(r"^### Removed\n(.*?)(?=^#|\Z)", changelog, re.MULTILINE | re.DOTALL)
    listed = code_spans(re.sub(r"(?m)^ +- .*", "", "".join(sections)))
    kind, _, name = item.partition(" ")
    if kind == "python":
        inner = name.removeprefix("registry.").removeprefix("plugins.")
        listed = [each.removeprefix("registry.").removeprefix("plugins.") for each in listed]
        return any(f".{each}." in f".{inner}." for each in listed)
    return any(f"{name} ".startswith(f"{each} ") for each in listed if each != "registry")
