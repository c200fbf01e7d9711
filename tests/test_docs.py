"""The manual is current, and its commands and programs run."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from docs.generate import refreshed
from registry import Registry
from registry.cli import cli
from registry.derive.findings import RULES
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(command=cli, name="registry"):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert refreshed(text) == text, "run make generated"
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_nothing_lacks_its_help_or_its_mention():
    for name, command in commands():
        assert command.help, name
        assert all(p.help for p in command.params if isinstance(p, click.Option)), name
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert all(f"`{rule}`" in manual for rule in RULES)
    assert all(recipe.sql in manual for recipe in Registry("never-opened.db").cookbook())


@pytest.mark.parametrize(
    "page",
    ["README.md", "examples/README.md"]
    + [f"docs/{name}.md" for name in ("cookbook", "concepts", "exports", "deploying", "report")],
)
def test_the_commands_run(checkout, page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    lines = [line for line in lines if re.match(r"registry (?!serve)(?!.*://)", line)]
    assert lines
    for line in lines:
        done = CliRunner().invoke(cli, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert (done.exit_code, bool(done.stdout)) == (0, True), f"{line}\n{done.output}"


def test_shown_output_is_true(checkout):
    (session,) = blocks("README.md", "console")
    for line, shown in re.findall(r"\$ registry (.*)\n([^$]*)", session):
        assert CliRunner().invoke(cli, shlex.split(line)).stdout.strip() == shown.strip()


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
