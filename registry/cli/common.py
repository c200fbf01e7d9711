"""What the commands share: the registry, and the options that several of them take."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from registry.cli.output import remark, warn

if TYPE_CHECKING:
    from registry.api import Registry
    from registry.results import Run

FORMATS = ["table", "json", "csv", "markdown", "latex"]
_Command = TypeVar("_Command", bound=Callable[..., Any])
_MOVING_SELECTOR = re.compile(r"@(best|steady|latest)\Z|@best:")


def format_choice(formats: list[str], help: str) -> Callable[[_Command], _Command]:
    """Make the --format option. The first of `formats` is the default."""
    return click.option(
        "--format", "form", type=click.Choice(formats), default=formats[0], help=help
    )


format_option = format_choice(FORMATS, "json and csv have every field, at full precision.")
where_option = click.option(
    "--where",
    metavar="FILTER",
    multiple=True,
    callback=lambda _, __, tests: " and ".join(f"({test})" for test in tests) or None,
    help="Only runs that pass, such as 'learning_rate < 1e-3 and status = finished'.",
)
plot_option = click.option(
    "--plot", metavar="FILE", help="Also write a figure with seed bands: x.png, x.svg or x.pdf."
)
limit_option = click.option("--limit", type=click.IntRange(min=1), help="At most this many rows.")


def open_registry(*, remarks: bool = True) -> "Registry":
    """Open the registry that --db names, and close it when the command ends.

    With `remarks`, first print any caveat about the command's REFs, such as that `@best` means the
    second-best checkpoint because the best is gone, and about a `--where` that looks mistyped.
    """
    from registry.api import Registry

    context = click.get_current_context()
    registry = context.with_resource(Registry(context.obj))
    if remarks:
        for ref in map(context.params.get, ("ref", "other", "parent")):
            if isinstance(ref, str) and _MOVING_SELECTOR.search(ref):
                remark(registry.resolve(ref).remark)
        warn_of_filter(registry, context.params.get("where"))
    return registry


def warn_of_filter(registry: "Registry", where: str | None) -> None:
    """Print a warning if a filter looks mistyped."""
    if where:
        warn(registry.runs(where=where, sort="run_id", limit=1).warnings)


@contextmanager
def progress_bar(
    label: str, *, counts: bool = False
) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback `(done, total)` that draws a progress bar, or None in a pipe."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(done: int, total: int) -> None:
            if not bars:
                bar: Any = click.progressbar(
                    length=total, label=label, show_pos=counts, file=sys.stderr
                )
                bars.append(stack.enter_context(bar))
            bars[0].update(done - bars[0].pos)

        yield advance if sys.stderr.isatty() else None


def empty_runs(registry: "Registry", where: str | None) -> "list[Run]":
    """List the runs that pass the filter and have no point and no checkpoint."""
    return registry.runs(where=f"is_empty and ({where})" if where else "is_empty")
