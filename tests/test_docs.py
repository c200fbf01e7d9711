"""The manual is current, and its commands and programs run."""

import doctest
import re
import shlex
from pathlib import Path

import click
import pytest

from docs.generate import refreshed
from registry import Registry
from registry.base import limits
from registry.cli import cli
from registry.derive.findings import RULES
from tests.command import run
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(command=cli, name="registry"):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def examples(page):
    """Yield the arguments of each command on a page, with the output that is shown.

    Commands that need a server, a training or a plug-in have tests of their own.
    """
    text = page.read_text("utf-8")
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.DOTALL):
        if language == "console":
            for line, shown in re.findall(r"(?m)^\$ registry (.*)\n((?:(?!\$ ).*\n)*)", block):
                yield shlex.split(line), shown
        elif page.name not in ("team.md", "plugins.md"):
            for line in re.findall(r"(?m)^registry (?!serve|run )(?!.*://)(.*)", block):
                yield shlex.split(line.replace(" results/ ", " examples/results "), True), "..."


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert refreshed(text) == text, "run make generated"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    index = PAGES[0].read_text("utf-8").partition("## Manual")[2]
    assert [p.name for p in PAGES[1:] if f"({p.relative_to(ROOT).as_posix()})" not in index] == []


def test_the_limits_are_those_of_the_code():
    def mib(size):
        return f"{size // limits.MIB} MiB"

    text = (ROOT / "docs/limits.md").read_text("utf-8")
    for row, *values in [
        ("A log in", limits.LOG_VALUES, limits.LOG_CURVES, mib(limits.LOG_LINE_BYTES)),
        ("A JSON file", mib(limits.TEXT_BYTES), limits.TEXT_VALUES),
        ("A manifest", mib(limits.SNIFF_BYTES), mib(limits.RESULTS_BYTES)),
        ("A YAML file", mib(limits.YAML_BYTES)),
        ("One record of an event", mib(limits.EVENT_RECORD_BYTES)),
        ("One record of a W&B", mib(limits.WANDB_RECORD_BYTES)),
        ("A pickle", mib(limits.PICKLE_BYTES)),
        ("A model", limits.TENSORS),
        ("A checkpoint's other", mib(limits.VALUE_BYTES), limits.VALUE_TEXT_LENGTH),
        ("A log can have", limits.LOG_LAUNCHES),
        ("A call under", mib(limits.CALL_BYTES)),
        ("A batch of", mib(limits.PUSH_BYTES)),
        ("An upload", mib(limits.SUPPORT_FILE_BYTES)),
        ("Any other request", mib(limits.REQUEST_BYTES)),
    ]:
        (line,) = re.findall(rf"(?m)^(?:\| )?{row}.*", text)
        for value in values:
            assert f" {value if isinstance(value, str) else format(value, ',')}" in line


def test_nothing_lacks_its_help_or_its_mention():
    for name, command in commands():
        assert command.help, name
        assert all(p.help for p in command.params if isinstance(p, click.Option)), name
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert all(f"`{rule}`" in manual for rule in RULES)
    assert all(recipe.sql in manual for recipe in Registry("never-opened.db").cookbook())


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda page: page.name)
def test_the_commands_run_and_print_what_is_shown(checkout, page):
    """Run a page's commands in order. In the output that is shown, "..." stands for any text.

    It is that of a terminal of 100 columns. Output with a path is that of a pipe instead, since a
    terminal's layout would depend on where the checkout is.
    """
    if page.name == "start.md":
        Path("registry.db").unlink()
    for words, shown in examples(page):
        env = {} if ".../" in shown else {"COLUMNS": "100"}
        done = run("registry.db", *words, status=int(shown.startswith("Error: ")), env=env)
        printed, flags = done.stdout + done.stderr, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert printed, words
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("page", ["docs/apis.md", "docs/exports.md"])
def test_the_programs_run(checkout, page, capsys):
    with Registry() as registry:
        registry.export("results.duckdb")
    for program in blocks(page, "python"):
        exec(program, {})
    assert "roller_v" in capsys.readouterr().out


def test_the_example_project_is_as_its_page_says(checkout):
    with Registry() as registry:
        edges = registry.lineage("support-Q8_0", benchmark="addition/acc")
        assert [(e.parent_ref, e.kind, e.certainty) for e in edges] == [
            ("llm/support-merged", "converted", "proven"),
            ("llm/support-lora", "merged", "proven"),
            ("llm/chat", "merged", "proven"),
            ("llm/chat", "adapter", "declared"),
            ("llm/math", "initialized", "declared"),
            ("llm/base", "initialized", "declared"),
        ]
        assert [e.child_ref for e in edges if e.child_value < e.parent_value - 0.1] == ["llm/chat"]
        assert [r.ref for r in registry.runs(where="status = failed")] == ["sweep/lr3_drop0_seed0"]
        assert not registry.sql("SELECT * FROM unread_files").rows
