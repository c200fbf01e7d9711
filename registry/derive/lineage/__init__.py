"""Works out each run's parents from stored facts, so that the order of ingests does not matter."""

#: Raise a rule's version when it may give another result. The next ingest applies it to all runs.
VERSIONS = {"copies": 1, "declared": 5, "inferred": 2, "proven": 3, "totals": 3}
