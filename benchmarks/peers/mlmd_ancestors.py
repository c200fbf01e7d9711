"""Prints the seconds that ML Metadata takes for 100 ancestors, among 100,000 runs."""

import statistics
import sys
import time
from pathlib import Path

import ml_metadata
from ml_metadata.proto import metadata_store_pb2 as proto

Path(sys.argv[1]).unlink(missing_ok=True)
config = proto.ConnectionConfig()
config.sqlite.filename_uri = sys.argv[1]
store = ml_metadata.MetadataStore(config)
model = store.put_artifact_type(proto.ArtifactType(name="checkpoint"))
training = store.put_execution_type(proto.ExecutionType(name="run"))
for _ in range(100):
    models = store.put_artifacts(
        [proto.Artifact(type_id=model, uri=f"r{at}") for at in range(1001)]
    )
    runs = store.put_executions([proto.Execution(type_id=training) for _ in range(1000)])
    store.put_events(
        [
            proto.Event(execution_id=run, artifact_id=models[at + offset], type=kind)
            for at, run in enumerate(runs)
            for offset, kind in enumerate((proto.Event.INPUT, proto.Event.OUTPUT))
        ]
    )


def ancestors(start: int) -> set[int]:
    """One call stops at 100 hops, which are 50 generations."""
    found = {start}
    while len(found) <= 100:
        options = proto.LineageSubgraphQueryOptions(max_num_hops=100)
        options.starting_artifacts.filter_query = f"id = {min(found)}"
        options.direction = options.UPSTREAM
        found |= {artifact.id for artifact in store.get_lineage_subgraph(options).artifacts}
    return found


seconds = []
for _ in range(25):
    start = time.perf_counter()
    assert len(ancestors(models[100])) == 101
    seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
