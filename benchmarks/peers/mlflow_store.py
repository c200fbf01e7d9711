"""MLflow on SQLite: logs 1M points, or is seeded with a registry's runs, or serves them."""

import os
import random
import sqlite3
import sys
import time
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
how, path, *rest = sys.argv[1:]
uri = f"sqlite:///{path}"
if how == "serve":
    # What `mlflow server` starts, as one process like ours.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = f"{path}.artifacts"
    server = ["uvicorn", "mlflow.server.fastapi_app:app", "--host", "127.0.0.1", "--port", rest[0]]
    os.execv(sys.executable, [sys.executable, "-m", *server, "--no-access-log"])

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Metric  # noqa: E402

Path(path).unlink(missing_ok=True)
os.chdir(Path(path).parent)
client = MlflowClient(uri)
client.get_experiment("0")
if how == "log":
    seconds = 0.0
    for _ in range(200):
        batches = [
            [
                Metric(f"metric_{tag}", random.random(), step, step)
                for step in range(at, at + 100)
                for tag in range(10)
            ]
            for at in range(0, 500, 100)
        ]
        start = time.perf_counter()
        run_id = client.create_run("0").info.run_id
        for batch in batches:
            client.log_batch(run_id, batch)
        seconds += time.perf_counter() - start
    print(seconds)
else:
    # Straight into its tables: through its API this would take many minutes.
    with sqlite3.connect(path) as database:
        database.execute("ATTACH ? AS ours", rest)
        database.executescript("""
            CREATE TEMP VIEW seeded AS
                SELECT printf('%032x', run_id) AS uuid, * FROM ours.run_summary;
            INSERT INTO runs (run_uuid, name, source_type, user_id, status, start_time,
                    lifecycle_stage, artifact_uri, experiment_id)
                SELECT uuid, run, 'LOCAL', '', 'FINISHED', run_id, 'active', '', 0 FROM seeded;
            INSERT INTO latest_metrics (key, value, timestamp, step, is_nan, run_uuid)
                SELECT 'score', best_score, 0, best_step, 0, uuid FROM seeded;
            INSERT OR IGNORE INTO params (key, value, run_uuid)
                SELECT key, value, printf('%032x', run_id) FROM ours.params;
            ANALYZE main;
        """)
