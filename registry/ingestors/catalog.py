"""The ingestors, in the order in which they are offered a folder."""

from functools import cache

from registry.ingestors.folder import Ingestor
from registry.ingestors.mlagents import MLAgents


@cache
def ingestors() -> dict[str, Ingestor]:
    """By name. The first to claim a folder gets it."""
    found: list[Ingestor] = [MLAgents()]
    return {ingestor.name: ingestor for ingestor in found}
