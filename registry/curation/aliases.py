"""Sets and removes aliases, and the rules that protect them, and keeps their history."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

from registry.base import caller, locations
from registry.base.wording import as_sequence
from registry.curation.labels import checkpoint_id_of
from registry.derive import requirements, stages
from registry.errors import ConflictError, InvalidInputError, NotFoundError, VaultError
from registry.plugins import roles
from registry.query import checkpoints
from registry.query.refs import Ref, Target, current_alias, find, resolve
from registry.query.selection import example_ref
from registry.query.to_result import to_result
from registry.results import Package, Protection, Rows
from registry.store import rows
from registry.store.database import Database, Transaction
from registry.store.facts import Facts
from registry.store.tables import AliasEventRow, AliasRow, ProtectionRow, RunRow, Stale
from registry.vault import packages, places
from registry.vault.packages import Located

_NAME = re.compile(r"(?![0-9]+\Z)\w[\w.-]{0,99}")


@dataclass
class AliasMove:
    """A checked plan to move an alias. A protected alias's target is kept before it moves."""

    name: str
    #: A REF that means the target whatever is saved meanwhile.
    ref: str
    expect: Ref | None
    if_unset: bool
    must_keep: bool
    #: None for a whole run, and for a checkpoint whose files are not all on record.
    located: Located | None
    faults: list[str]


def plan_move(name: str, target: Target, expect: Ref | None, if_unset: bool) -> AliasMove:
    """Check an alias's new target, and plan the move. Raises `ConflictError` if it may not move."""
    _check_expectation(target.facts.connection, name, expect, if_unset)
    target = _with_its_model(target)
    rule, ref = target.facts.protections.get(name), f"#{target.run_id}"
    if checkpoint_id_of(target) is not None:
        ref += f"@#{checkpoint_id_of(target)}"
    elif rule is not None:
        example = example_ref(target.behaviors)
        raise _protected_error(name, f"It takes one checkpoint, such as {example}.")
    faults = _target_faults(target, rule.required if rule else ())
    if rule is not None and faults:
        raise _protected_error(name, " ".join(faults))
    located = _complete_package(target)
    if located is not None and rule is None and not faults:
        faults = missing_weights_warning(located.package)
    return AliasMove(name, ref, expect, if_unset, rule is not None, located, faults)


def _with_its_model(target: Target) -> Target:
    """Narrow a target to its only checkpoint if it is a run of the kind `model`. Others are
    returned as they are."""
    if target.checkpoint is not None or target.run.kind != "model":
        return target
    return replace(
        target, behavior_name=target.behavior.name, checkpoint=target.behavior.checkpoints[0]
    )


def check_still_holds(connection: sa.Connection, move: AliasMove) -> None:
    """Raise `ConflictError` if a change since `plan_move` now forbids the move."""
    _check_expectation(connection, move.name, move.expect, move.if_unset)
    target = find(connection, move.ref)
    if rule := target.facts.protections.get(move.name):
        if not (move.must_keep and move.located and target.checkpoint):
            raise _protected_error(move.name, f"{target.ref} is not kept. Try again.")
        failures = requirements.failures(target.behavior, target.checkpoint, rule.required)
        if failure := next(failures, None):
            raise _protected_error(move.name, f"{target.ref} {failure}.")


def apply_move(transaction: Transaction, move: AliasMove) -> None:
    """Point the alias at its target, and record the exact files that it means."""
    _set_target(transaction, move.name, find(transaction.connection, move.ref), move.located)


def remove_alias(transaction: Transaction, name: str, *, expect: Ref | None = None) -> None:
    """Remove an alias. Its history and its protection stay. `expect` is as for `alias`."""
    if (current := current_alias(transaction.connection, name)) is None:
        raise NotFoundError(f"There is no alias '{name}'.")
    _check_expectation(transaction.connection, name, expect, if_unset=False)
    _add_to_history(transaction, name, "removed")
    _mark_replaced(transaction, current)
    _refresh_findings(transaction, current.run_id, "alias")


def pin_files(database: Database) -> None:
    """Record the exact files of each checkpoint alias that has none yet, if all are known now."""
    is_unfixed = AliasRow.replaced_at.is_(None) & AliasRow.package.is_(None)
    is_unfixed &= AliasRow.checkpoint_id.is_not(None)
    with database.read() as connection:
        if rows.first(connection, AliasRow, is_unfixed) is None:
            return
    with database.write() as transaction:
        facts = Facts(transaction.connection)
        for alias in rows.load(transaction.connection, AliasRow, is_unfixed):
            if located := _complete_package(
                resolve(facts, f"#{alias.run_id}@#{alias.checkpoint_id}")
            ):
                alias.package = packages.fix(transaction.connection, located)
                rows.update(transaction.connection, [alias])


def list_protections(connection: sa.Connection) -> Rows[Protection]:
    """List the protected aliases, with their requirements."""
    rules = [rule for _, rule in sorted(Facts(connection).protections.items())]
    return Rows(Protection, [to_result(Protection, r, requirements=r.required) for r in rules])


def set_rule(
    transaction: Transaction,
    name: str,
    required: Sequence[str] | None,
    expect: Sequence[str] | None,
    if_unset: bool,
) -> Protection:
    """Protect an alias with these requirements. Without `required`, it keeps those it has."""
    connection, warnings = transaction.connection, []
    rule = _expected_rule(connection, name, expect, if_unset)
    earlier = list(rule.required) if rule else []
    wanted = earlier if required is None else requirements.normalized(as_sequence(required))
    if current_alias(connection, name) is None:
        _check_new_name(connection, name)
    else:
        target = find(connection, f"@{name}")
        if target.checkpoint is None:  # it would move with its run, unchecked
            target = _narrow_to_checkpoint(transaction, name, target)
            warnings.append(f"{name} meant a whole run, and now means {target.ref}.")
        warnings += _target_faults(target, wanted)
    if rule and (dropped := [each for each in earlier if each not in wanted]):
        warnings.append(f"It no longer requires {', '.join(dropped)}, which {rule.actor} had set.")
    if rule is None or wanted != earlier:
        rule = ProtectionRow(
            alias=name,
            requirements="\n".join(wanted) or None,
            set_at=transaction.now,
            actor=transaction.actor,
        )
        rows.put(connection, [rule])
        _add_to_history(transaction, name, "protected", rule)
    return to_result(Protection, rule, requirements=rule.required, warnings=tuple(warnings))


def remove_rule(
    transaction: Transaction, alias: str, *, expect: Sequence[str] | None = None
) -> None:
    """Lift an alias's protection, so it takes any target. `expect` is as for `protect`."""
    if (rule := _expected_rule(transaction.connection, alias, expect, if_unset=False)) is None:
        raise NotFoundError(f"The alias {alias} is not protected.")
    rows.delete(transaction.connection, [rule])
    _add_to_history(transaction, alias, "unprotected", rule)


def _protected_error(name: str, cause: str) -> ConflictError:
    """Build the error that refuses a change to a protected alias."""
    return ConflictError(f"The alias {name} is protected, and was left as it is. {cause}")


def _check_new_name(connection: sa.Connection, name: str) -> None:
    """Raise an error if a name is not valid for an alias, or is that of a run."""
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            "An alias has up to 100 letters, digits, dots, dashes and underscores, "
            "and is not a number."
        )
    if rows.first(connection, RunRow, RunRow.name == name, RunRow.merged_into.is_(None)):
        raise ConflictError(f"{name} is the name of a run. Choose another alias.")


def _check_expectation(
    connection: sa.Connection, name: str, expect: Ref | None, if_unset: bool
) -> None:
    """Raise `ConflictError` unless the alias means `expect`, or with `if_unset`, is not set."""
    facts, current = Facts(connection), current_alias(connection, name)
    held = (current.run_id, current.checkpoint_id) if current else None
    wanted = None if expect is None else resolve(facts, expect)
    meant = (
        {(t.run_id, checkpoint_id_of(t)) for t in (wanted, _with_its_model(wanted))}
        if wanted
        else ()
    )
    if (if_unset and current) or (wanted and held not in meant):
        now = f"means {resolve(facts, f'@{name}').ref}" if current else "is not set"
        raise ConflictError(f"{name} {now}, which is not what was expected. It was left so.")


def _expected_rule(
    connection: sa.Connection, name: str, expect: Sequence[str] | None, if_unset: bool
) -> ProtectionRow | None:
    """Return an alias's protection rule, or raise `ConflictError` if it differs from `expect`.

    With `if_unset`, any existing rule is a conflict.
    """
    rule = Facts(connection).protections.get(name)
    held = None if rule is None else set(rule.required)
    if (if_unset and rule) or (
        expect is not None and held != set(requirements.normalized(as_sequence(expect)))
    ):
        now = "is not protected"
        if rule is not None:
            now = (
                f"was protected by {rule.actor} with {', '.join(rule.required) or 'no requirement'}"
            )
        raise ConflictError(f"{name} {now}, which is not what was expected. It was left so.")
    return rule


def _target_faults(target: Target, required: Sequence[str]) -> list[str]:
    """List why an alias may not point at a target: unmet requirements or missing files."""
    facts = target.facts
    if target.checkpoint is None:
        meant = (
            checkpoints.selected_checkpoint(Target(facts, b.run_id, b.name))[0]
            for b in target.behaviors
        )
        each = [Target(facts, c.run_id, c.behavior, c) for c in meant if c]
        found = [fault for one in each for fault in _target_faults(one, required)]
        return found if each else [f"{target.ref} has no checkpoint on record."]
    faults = list(requirements.failures(target.behavior, target.checkpoint, required))
    if not target.checkpoint.is_available:
        faults.append("is unavailable: its files are neither on disk nor in the vault")
    else:
        try:
            if lacking := packages.locate(target, "extended").package.lacking:
                faults.append(f"is incomplete: it lacks {', '.join(lacking)}")
        except VaultError as error:
            faults.append(f"is incomplete or unchecked. {str(error).removesuffix('.')}")
    return [f"{target.ref} {fault}." for fault in faults]


def _complete_package(target: Target) -> Located | None:
    """Return a checkpoint's file list if it can be loaded and all files are known, else None."""
    is_known = target.run.has_support_files or places.is_in_reach(target.run)
    if target.checkpoint is None or not (is_known or target.checkpoint.is_kept):
        return None
    with suppress(VaultError):
        located = packages.locate(target, "extended")
        is_written = all(file.size or not located.package.lacking for file in located.package.files)
        return located if located.package.is_loadable and is_written else None
    return None


def missing_weights_warning(package: Package) -> list[str]:
    """Return a warning if weights have gone since the last ingest, as far as this machine sees."""
    if package.host != caller.host_name() or (package.is_pushed and caller.current().is_remote):
        return []
    gone = [
        file.name
        for file in package.files
        if roles.looks_like_model(file.name) and not (file.is_copy or file.is_kept)
        if not any(os.path.exists(locations.on_disk(at)) for at in file.locations)
    ]
    return [f"{package.ref} is unavailable: it has lost {', '.join(gone)}."] if gone else []


def _narrow_to_checkpoint(transaction: Transaction, name: str, run: Target) -> Target:
    """Point an alias of a whole run at the checkpoint that the run's REF selects now."""
    if (checkpoint := checkpoints.selected_checkpoint(run)[0]) is None:
        raise ConflictError(f"{name} means {run.ref}, which has no checkpoint.")
    target = Target(run.facts, checkpoint.run_id, checkpoint.behavior, checkpoint)
    _set_target(transaction, name, target, _complete_package(target))
    return target


def _set_target(
    transaction: Transaction, name: str, target: Target, located: Located | None
) -> None:
    """Store an alias's new target in place of the old one, unless they are the same."""
    package = packages.fix(transaction.connection, located) if located else None
    row = AliasRow(
        alias_id=0,
        alias=name,
        run_id=target.run_id,
        checkpoint_id=checkpoint_id_of(target),
        set_at=transaction.now,
        actor=transaction.actor,
        package=package,
    )
    if (old := current_alias(transaction.connection, name)) is None:
        _check_new_name(transaction.connection, name)
    elif (old.run_id, old.checkpoint_id, old.package) == (row.run_id, row.checkpoint_id, package):
        return
    else:
        _mark_replaced(transaction, old)
    row.alias_id = transaction.new_id("annotation")
    rows.insert(transaction.connection, [row])
    _add_to_history(transaction, name, "set")
    for run_id in dict.fromkeys(each.run_id for each in (old, row) if each):
        _refresh_findings(transaction, run_id, "alias")


def _mark_replaced(transaction: Transaction, alias: AliasRow) -> None:
    """Record when and by whom an alias's target was replaced or removed."""
    alias.replaced_at, alias.replaced_by = transaction.now, transaction.actor
    rows.update(transaction.connection, [alias])


def _add_to_history(
    transaction: Transaction, name: str, action: str, rule: ProtectionRow | None = None
) -> None:
    """Record an action in an alias's history, with the target that the alias has now."""
    connection = transaction.connection
    target = find(connection, f"@{name}") if current_alias(connection, name) else None
    event = AliasEventRow(
        event_id=transaction.new_id("annotation"),
        alias=name,
        action=action,
        target_run_id=target.run_id if target else None,
        ref=target.ref if target else None,
        requirements=rule.requirements if rule else None,
        changed_at=transaction.now,
        actor=transaction.actor,
    )
    rows.insert(connection, [event])
    if rule and target:
        _refresh_findings(transaction, target.run_id, "protection")


def _refresh_findings(transaction: Transaction, run_id: int, change: str) -> None:
    """Log a change to a run, and derive its findings again."""
    transaction.log_change(run_id, change)
    stages.redo(transaction.connection, RunRow.run_id == run_id, Stale.FINDINGS)
    stages.derive_now(transaction)
