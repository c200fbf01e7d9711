"""A mistake gets an error or a warning that a person or a tool can act on."""

import json
import re
from functools import partial

import pytest

from registry import InvalidInputError, QueryError, RegistryError
from tests import command
from tests.conftest import EXAMPLES
from tests.ingestors.folders import save


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        (["show", "roler_v2", "--format", "json"], 1, "not_found"),
        (["runs", "--format=json", "--where", "status = finishd"], 2, "invalid"),
        (["runs", "--limit", "0", "--format", "json"], 2, "invalid"),
        (["sql", "SELECT nothing", "--format", "json"], 1, "query"),
    ],
)
def test_with_json_an_error_is_json(example_database, arguments, status, code):
    done = command.run(example_database, *arguments, status=status)
    assert (done.stdout, json.loads(done.stderr)["error"]["code"]) == ("", code)


def test_a_value_that_no_run_can_have_is_refused(example):
    for where, advice in {
        "status = finishd": "Did you mean finished",
        "status not in (failed, crashed)": "status is never 'crashed'",
        "presence != gone": "present, missing and superseded",
        "kind = modell": "Did you mean model",
        "is_empty = no": "true and false",
    }.items():
        with pytest.raises(InvalidInputError, match=advice):
            example.runs(where=where)
    assert example.runs(where="status = Finished") == example.runs(where="status = finished") != []


def test_a_value_that_no_run_has_is_named(example):
    for name in ("runs", "compare", "checkpoints", "check", "report"):
        done = command.run(example.database, name, "--where", "trainer_type = PPO")
        assert done.stderr.count("No run has trainer_type = PPO. Did you mean ppo?") == 1
    assert example.runs(where="tag = paper").warnings == ("No run has tag = paper.",)
    assert example.runs(where="trainer_type = ppo and steps < 0").warnings == ()


@pytest.mark.parametrize(
    ("query", "is_misread"),
    [
        ("SELECT * FROM params WHERE value > 100", True),
        ("SELECT * FROM params WHERE value > '100'", True),
        ("SELECT * FROM params WHERE value IN (1e-3, 2)", True),
        ("SELECT 1 FROM params p JOIN metrics m USING (run_id) WHERE 100 < p.value LIMIT 1", True),
        ("WITH x AS (SELECT * FROM params) SELECT * FROM x WHERE value BETWEEN 1 AND 5", True),
        ("SELECT 1 FROM params p JOIN metrics m USING (run_id) WHERE m.value > 1 LIMIT 1", False),
        ("SELECT 1 FROM metrics WHERE value > 1 AND run IN (SELECT run FROM params)", False),
        ("SELECT * FROM params WHERE number > 100 OR value = '64'", False),
    ],
)
def test_sqlite_warns_of_a_setting_that_is_compared_as_text(lite, query, is_misread):
    assert any("number in its place" in text for text in lite.sql(query).warnings) == is_misread


@pytest.mark.parametrize("engine", ["database", "duckdb"])
def test_parameters_are_bound_on_every_engine(anywhere, engine):
    anywhere.ingest(EXAMPLES / "roller_v1")
    text = "x' OR 1=1 -- :name ? 100%"
    for query, parameters in (
        ("SELECT name, '?:n%', ? FROM runs WHERE name = ? AND run_id > ?", [text, "roller_v1", 0]),
        (
            "SELECT name, '?:n%', :text FROM runs WHERE name = :n AND :n <> '' /* :n ? */",
            {"text": text, "n": "roller_v1"},
        ),
    ):
        assert anywhere.sql(query, parameters, engine=engine).rows == [("roller_v1", "?:n%", text)]
    with pytest.raises((QueryError, InvalidInputError)):
        anywhere.sql("SELECT ?, ?", [1], engine=engine)


def test_parameters_are_checked(lite):
    assert lite.sql("SELECT 1 FROM params WHERE value > ?", [100]).warnings
    for wrong in ("text", [2**70], [b"bytes"], {"a": [1]}):
        with pytest.raises(InvalidInputError, match="parameter"):
            lite.sql("SELECT ?", wrong)


def test_run_settings_says_where_it_works(example):
    with pytest.raises(QueryError, match="--engine duckdb"):
        example.sql("SELECT * FROM run_settings")


def test_checkpoints_without_a_step_show_their_files_and_advice_works(lite, tmp_path):
    for weight, name in enumerate(("apple.pt", "pear.pt")):
        save(tmp_path / "results" / "merged" / name, weight)
    lite.ingest(tmp_path / "results")
    for name in ("checkpoints", "show"):
        assert "pear.pt" in command.run(lite.database, name, "merged").stdout
    lite.protect("production")
    for refuse in (partial(lite.alias, "production"), partial(lite.score, benchmark="a", value=1)):
        with pytest.raises(RegistryError, match="such as") as refusal:
            refuse("merged")
        advised = re.findall(r"such as (\S+)\.", str(refusal.value))[0]
        assert refuse(advised).ref == advised
