"""Runs the checks behind `registry check`. A rule is a function of one behavior's facts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from registry.derive.findings import loads, models, scores
from registry.derive.findings.finding import Alert
from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import FindingRow


class Rule(NamedTuple):
    apply: Callable[[StoredBehavior], Iterator[Alert]]
    #: Raise it when the rule may give another result. The next ingest applies it to all runs.
    version: int = 1


RULES = {
    "got-worse": Rule(scores.got_worse),
    "lost-peak": Rule(scores.lost_peak, version=3),
    "best-gone": Rule(scores.best_gone, version=3),
    "final-below-best": Rule(scores.final_below_best, version=3),
    "no-model": Rule(scores.no_model),
    "equal-scores": Rule(scores.equal_scores, version=2),
    "broken-parent": Rule(loads.broken_parent, version=2),
    "unknown-parent": Rule(loads.unknown_parent, version=2),
    "likely-parent": Rule(loads.likely_parent),
    "partial-load": Rule(loads.partial_load, version=3),
    "noise-differs": Rule(loads.noise_differs, version=3),
    "incomplete-checkpoint": Rule(models.incomplete_checkpoint, version=4),
    "non-finite": Rule(models.non_finite, version=2),
    "resume-reset": Rule(loads.resume_reset, version=3),
    "two-histories": Rule(loads.two_histories, version=3),
    "rule-not-met": Rule(models.rule_not_met, version=2),
    "alias-gone": Rule(models.alias_gone, version=2),
    "base-gone": Rule(models.base_gone),
    "stale-result": Rule(models.stale_result),
}


def update_findings(transaction: Transaction, run_ids: list[int]) -> None:
    """Apply every rule to these runs, and store the findings that changed."""
    facts = Facts(transaction.connection, run_ids)
    found = {run_id: _findings(facts, run_id) for run_id in run_ids}
    changed = [run_id for run_id in run_ids if found[run_id] != facts.of(FindingRow, run_id)]
    before = [row for run_id in changed for row in facts.of(FindingRow, run_id)]
    rows.replace(transaction.connection, before, [row for i in changed for row in found[i]])
    for run_id in changed:
        transaction.log_change(run_id, "findings")


def _findings(facts: Facts, run_id: int) -> list[FindingRow]:
    """Apply every rule to each behavior of a run, and return the rows to store."""
    behaviors = facts.behaviors(run_id) or [facts.behavior(run_id, "")]
    found = [(b, name, f) for b in behaviors for name, rule in RULES.items() for f in rule.apply(b)]
    return [
        FindingRow(
            run_id=run_id,
            position=position,
            behavior=behavior.name,
            rule=name,
            severity=finding.severity,
            message=values.text(finding.message),
        )
        for position, (behavior, name, finding) in enumerate(found)
    ]
