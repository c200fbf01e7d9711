"""What people see fits their terminal, and what programs read does not depend on it."""

import os
import pty
import shlex
import subprocess
import termios

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from registry import Registry
from registry.base.wording import distinguishable, duration, size
from registry.cli import cli
from registry.cli.layout import TextColumn, lay_out, width_of
from tests import command
from tests.conftest import EXAMPLES
from tests.lab import Lab

LONG = "a_sweep/" + "学習率_and_a_long_name_" * 4
COMMANDS = [
    "runs",
    "runs --sort steady -c learning_rate,command,max(reward)",
    "checkpoints",
    "show roller_v3",
    "show roller_v3@best",
    "show phase-2/training",
    "lineage roller_v3 --family --changes",
    "diff roller_v1 roller_wide",
    "curve roller_v3 --ancestors",
    "compare",
    "effects",
    "check",
    "reclaimable --kept",
    "verify roller_v1",
    "report",
    "schema runs",
    "sql 'SELECT * FROM runs'",
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("terminal"))
    lab.train(LONG)
    with Registry(lab.root.parent / "registry.db") as registry:
        registry.ingest(EXAMPLES, lab.root)
    return registry.database


def shown(database, line, width=""):
    arguments = ["--db", database, *shlex.split(line)]
    return (
        CliRunner()
        .invoke(cli, arguments, env={"COLUMNS": str(width)}, catch_exceptions=False)
        .stdout
    )


@pytest.mark.parametrize("width", [40, 80, 120])
def test_every_command_fits(database, width):
    for line in COMMANDS:
        assert 0 < max(map(width_of, shown(database, line, width).splitlines())) <= width, line


def test_a_terminal_gives_its_own_width(database):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    env = {name: text for name, text in os.environ.items() if name != "COLUMNS"}
    line = command.line(database, "sql", f'SELECT \'{"word " * 30}\' AS "text", "a b c" AS x')
    subprocess.run(line, stdout=theirs, stderr=theirs, env=env, check=True)
    text = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert (text.count("word"), text.count("Warning")) == (30, 1)
    assert max(len(line) for line in text.splitlines() if "\x1b" not in line) <= 60


def test_a_pipe_has_a_line_a_row_and_data_ignores_the_width(database):
    lines = shown(database, "runs").splitlines()
    assert len(lines) == 9
    assert lines[1].startswith(LONG)
    for line in ("checkpoints --format json", "checkpoints --format csv"):
        assert shown(database, line, 40) == shown(database, line)
        assert " kB" not in shown(database, line)
    assert " kB" in shown(database, "checkpoints")
    assert shown(database, "sql 'SELECT 2500 AS size'").split() == ["size", "2500"]


def test_in_a_pipe_long_paths_line_up_and_a_huge_value_pads_no_other_row():
    cells = ["short", "p" * 150, "x" * 5000]
    columns = [TextColumn("a", cells, False), TextColumn("n", ["1", "2", "3"], True)]
    assert list(map(len, lay_out(columns, None)[1])) == [153, 153, 5003]


def test_a_list_names_what_it_has_no_room_for_and_keeps_what_was_asked(database):
    line = "runs --search roller -c batch_size --sort -final_score"
    table, _, note = shown(database, line, 70).partition("No room for ")
    rows = [row.split() for row in table.splitlines() if row.startswith("roller_v3")]
    with Registry(database) as registry:
        final = registry.show("roller_v3").run.final_score
    assert {"128", f"{final:.6g}"} <= set(rows[0])
    assert "best_step" in note


@pytest.mark.parametrize("sort", ["name", "score"])
def test_a_list_passes_on_its_warnings(database, sort):
    line = ["--db", database, "runs", "--sort", sort, "-c", "actor.weight_decay"]
    assert CliRunner().invoke(cli, line).stderr.count("ask for actor#1.weight_decay") == 1


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.data(), st.integers(26, 120), st.integers(0, 3))
def test_no_text_is_lost_or_too_wide(data, width, rows):
    cell = st.lists(st.text("X字/", min_size=1, max_size=50), max_size=4).map(" ".join)
    names = ["n", "ref", "before", "after", "a_long_name_" * 4, "text"]
    columns = [
        TextColumn(name, [data.draw(cell) + str(row) for row in range(rows)], is_number=False)
        for name in data.draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
    ]
    head, body = lay_out(columns, width)
    assert max(map(width_of, head + body)) <= width
    if not any("begins with" in line for line in body):
        written = "".join(cell for column in columns for cell in column.cells)
        assert ["".join(body).count(c) for c in "X字"] == [written.count(c) for c in "X字"]


def test_sizes_and_durations():
    assert list(map(size, (999, 999_600, 1_490_000_000))) == ["999 B", "1 MB", "1.49 GB"]
    assert list(map(duration, (0.001, 0.2, 3.54, 1234))) == ["3.6 s", "12 min", "3.5 h", "1,234 h"]


def test_a_number_that_rounds_up_to_a_power_of_ten_is_written_in_full():
    assert distinguishable(9999.7, 12000.0) == ["10000", "12000"]
