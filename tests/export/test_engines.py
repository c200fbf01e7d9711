"""The exports in other engines. `make test-engines` installs them."""

import subprocess
import sys

import pytest

from tests.conftest import EXAMPLES, ROOT
from tests.export.readers import Duck, rounded
from tests.ingestors.folders import rows

pytestmark = pytest.mark.engines
OLD_CLIENT = """
import duckdb
export = duckdb.connect("x.duckdb", read_only=True)
print(duckdb.__version__, *(len(export.sql(f"FROM {source}").fetchall()) for source in (
    "metrics", "run_settings", "ancestors('roller_v3')", "descendants('roller_v1')",
    "stitched_curve('roller_v3', 'Environment/Cumulative Reward')")))
"""


def test_duckdb_1_0_opens_the_file_and_runs_its_macros(lite, tmp_path):
    lite.ingest(EXAMPLES)
    lite.export(tmp_path / "x.duckdb")
    env = {"PYTHONPATH": str(ROOT / ".tools" / "duckdb-1.0")}
    printed = subprocess.check_output([sys.executable, "-c", OLD_CLIENT], cwd=tmp_path, env=env)
    assert printed.decode().split() == ["1.0.0", "145", "7", "2", "4", "13"]


def test_spark_gives_duckdbs_answers(lite, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    lite.ingest(EXAMPLES)
    lite.export(tmp_path / "x", to="parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with (
        builder.config("spark.sql.shuffle.partitions", 2).getOrCreate() as spark,
        Duck(tmp_path / "x") as duck,
    ):
        for relation in lite.schema():
            frame = spark.read.parquet(str(tmp_path / "x" / relation.name))
            assert [(len(frame.collect()),)] == rows(duck, f"SELECT count(*) FROM {relation.name}")
            frame.createTempView(relation.name)
        for recipe in lite.cookbook():
            if recipe.name in ("best", "descendants", "curve", "seeds", "warm-starts"):
                assert rounded(spark.sql(recipe.sql).collect()) == rounded(rows(duck, recipe.sql))
