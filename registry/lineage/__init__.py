"""Works out edges from stored facts, so that the order of ingests does not matter."""

from registry.lineage.clues import announce
from registry.lineage.descent import update_descent
from registry.lineage.edges import update_edges

__all__ = ["announce", "update_descent", "update_edges"]
