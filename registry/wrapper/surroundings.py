"""Finds the commit of the training's code, and the versions of the packages that it imported."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from registry.base.masking import without_credentials
from registry.wrapper.journal import Program

_GIT_SECONDS = 20
_TOP_LEVEL = re.compile(r"^(\w+)(?:/|\.py,)", re.MULTILINE)


def checkout(command: Sequence[str]) -> dict[str, Any]:
    """Describe the Git checkout of the command's script, or else that of the working folder."""
    scripts = [os.path.abspath(w) for w in command if w.endswith(".py") and os.path.isfile(w)]
    for folder in [*map(os.path.dirname, scripts[:1]), "."]:
        if commit := _git(folder, "rev-parse", "HEAD"):
            # Results are often untracked, so of those files only the script counts.
            changed = _git(folder, "status", "--porcelain", "--untracked-files=no")
            if changed == "" and folder != ".":
                changed = _git(folder, "ls-files", "--others", "--exclude-standard", scripts[0])
            remote = _git(folder, "config", "remote.origin.url")
            return {
                "git_commit": commit,
                "git_remote": without_credentials(remote) if remote else None,
                "git_clean": None if changed is None else not changed,
            }
    return {}


def _git(folder: str, *arguments: str) -> str | None:
    """Return what a Git command prints, or None if it fails. It takes no lock."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.strip()
    return None


def versions(program: Program) -> dict[str, str]:
    """Return the version of a program's Python, and of each installed package that it imported."""
    found, modules = dict[str, str](), set(program.modules)
    for folder in program.search_path:
        installed = [each for each in _installed(folder) if not modules.isdisjoint(each[2])]
        found |= {name: version for name, version, _ in installed if name not in found}
        modules.difference_update(*(names for *_, names in installed))
    return ({"python": program.python} if program.python else {}) | dict(sorted(found.items()))


@cache
def _installed(folder: str) -> list[tuple[str, str, set[str]]]:
    """List the packages in a folder, each with its version and its top-level modules."""
    found = []
    for info in Path(folder).glob("*-*.dist-info"):
        name, _, version = info.name.removesuffix(".dist-info").partition("-")
        with suppress(OSError):
            modules = set(_TOP_LEVEL.findall((info / "RECORD").read_text(errors="replace")))
            # A package that is installed as editable lists none of its own files.
            public = {module for module in (*modules, name) if not module.startswith("_")}
            found.append((name.lower(), version, public))
    return found
