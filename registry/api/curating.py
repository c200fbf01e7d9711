"""The methods for what people add or correct: tags, notes, links, results, aliases and rules."""

import os
from collections.abc import Sequence
from dataclasses import replace

from registry import results
from registry.api.core import Location
from registry.api.operations import in_snapshot, in_transaction, on_target, pushes, reads, writes
from registry.api.vault import VaultMethods
from registry.curation.aliases import (
    apply_move,
    check_still_holds,
    list_protections,
    missing_weights_warning,
    pin_files,
    plan_move,
    remove_alias,
    remove_rule,
    set_rule,
)
from registry.curation.forgetting import forget_run, unforget_run
from registry.curation.labels import add_note, add_tags, delete_note, remove_tags
from registry.curation.links import reject_parent, set_parent, undo_links
from registry.curation.scoring import record_direction, record_score, record_scores
from registry.errors import (
    AmbiguousError,
    InvalidInputError,
    NotFoundError,
    NotKeptError,
    VaultError,
)
from registry.query.annotations import list_alias_events, list_aliases, list_notes, list_tags
from registry.query.benchmarks import list_benchmarks
from registry.query.evaluations import benchmarks_of_runs, list_evaluations, rank_checkpoints
from registry.query.refs import Ref, ref_text
from registry.results import Rows

_TARGET_NOT_KEPT = "Its target is not kept."


class CurationMethods(VaultMethods):
    tag = writes("POST /tags")(in_transaction(add_tags))
    untag = writes("DELETE /tags?tag={tags}")(in_transaction(remove_tags))
    tags = reads("GET /tags")(in_snapshot(list_tags))
    note = writes("POST /notes")(in_transaction(add_note))
    remove_note = writes(in_transaction(delete_note))
    notes = reads("GET /notes")(in_snapshot(list_notes))
    link = writes("POST /links")(in_transaction(set_parent))
    unlink = writes("DELETE /links")(in_transaction(reject_parent))
    reset_links = writes("POST /links/reset?child={child}&parent={parent}")(
        in_transaction(undo_links)
    )
    forget = writes(in_transaction(forget_run))
    unforget = writes(in_transaction(unforget_run))
    score = pushes(in_transaction(record_score))
    score_many = pushes(in_transaction(record_scores))
    set_direction = writes(in_transaction(record_direction))
    evaluations = reads(on_target(list_evaluations))
    leaderboard = reads(in_snapshot(rank_checkpoints))
    unalias = writes("DELETE /aliases/{name}")(in_transaction(remove_alias))
    aliases = reads("GET /aliases")(in_snapshot(list_aliases))
    alias_history = reads(in_snapshot(list_alias_events))
    protections = reads(in_snapshot(list_protections))
    unprotect = writes(in_transaction(remove_rule))

    def score_from(
        self, file: Location, *, lower_is_better: bool | None = None, ref: Ref | None = None
    ) -> int:
        """Record the results in a CSV, JSON Lines or lm-eval file, as `score_many` does.

        Each row has a benchmark, a value, and a ref or a sha256. `lower_is_better` is for the rows
        without a direction. `ref` is the checkpoint of an lm-eval file, in place of the model that
        it names. Raises `SourceError` if the file cannot be opened, and `FormatError` if it cannot
        be parsed.
        """
        from registry.api import local_files

        scores = local_files.read_scores(os.fspath(file), lower_is_better)
        if ref is not None:
            if any(score.model is None for score in scores):
                raise InvalidInputError("The file's rows name their checkpoints. Give no REF.")
            scores = [replace(score, ref=ref_text(ref)) for score in scores]
        return self.score_many(scores)

    @reads
    def benchmarks(self, *, where: str | None = None) -> Rows[results.Benchmark]:
        """List the benchmarks that have results, on any run or on those that pass a filter."""
        with self._database.read() as connection:
            return benchmarks_of_runs(connection, where) if where else list_benchmarks(connection)

    def alias(
        self, name: str, ref: Ref, *, expect: Ref | None = None, if_unset: bool = False
    ) -> results.Alias:
        """Point an alias at a run, or at a checkpoint with the files that it has now.

        `warnings` has what speaks against the target. Raises `ConflictError` if the alias does not
        mean `expect` now, or with `if_unset`, if it is set, or if it is protected and the target
        fails. A protected alias's target is kept first.
        """
        try:
            found = self._retry_after_upload(
                lambda: self._alias(name, ref, expect=expect, if_unset=if_unset),
                lambda: self._files_to_upload(ref, "extended"),
            )
        except VaultError as error:
            raise _not_kept_error(name, error) from error
        if self._server is not None and found.checkpoint_id and not found.warnings:
            return replace(found, warnings=tuple(missing_weights_warning(self.package(f"@{name}"))))
        return found

    @writes("PUT /aliases/{name}", name="alias")
    def _alias(
        self, name: str, ref: Ref, *, expect: Ref | None = None, if_unset: bool = False
    ) -> results.Alias:
        """Point an alias at a run, or at a checkpoint with the files that it has now."""
        unused: set[str] = set()
        with self._read_target(ref) as target:
            move = plan_move(name, target, expect, if_unset)
        if move.must_keep and move.located:
            try:
                move.located = self._copy_to_vault(move.located)
            except VaultError as error:
                raise _not_kept_error(name, error) from error
        with self._database.write() as transaction:
            check_still_holds(transaction.connection, move)
            if move.must_keep and move.located:
                _, unused = self._record_keep(transaction, ref, move.located, is_rescue=False)
            apply_move(transaction, move)
            (found,) = list_aliases(transaction.connection, name)
        self._delete_unused(unused)
        return replace(found, warnings=tuple(move.faults))

    @pushes
    def _pin_alias_files(self) -> None:
        """Record which files each alias means, where they were not all known when it was set."""
        pin_files(self._database)

    def protect(
        self,
        alias: str,
        *,
        require: Sequence[str] | None = None,
        expect: Sequence[str] | None = None,
        if_unset: bool = False,
    ) -> results.Protection:
        """Protect an alias, so that it refuses non-finite, incomplete or unavailable weights.

        Each of `require`, such as "arena/win_rate >= 0.6", must hold too. If given, they replace
        the earlier ones. Raises `ConflictError` unless those are `expect`, or with `if_unset`, if
        there is a rule. The present target stays and is kept, and `warnings` has what it fails.
        """
        found = self._protect(alias, require=require, expect=expect, if_unset=if_unset)
        if self._server and found.warnings and found.warnings[-1].startswith(_TARGET_NOT_KEPT):
            return self._keep_alias_target(replace(found, warnings=found.warnings[:-1]))
        return found

    @writes(name="protect")
    def _protect(
        self,
        alias: str,
        *,
        require: Sequence[str] | None = None,
        expect: Sequence[str] | None = None,
        if_unset: bool = False,
    ) -> results.Protection:
        """Protect an alias, so that it refuses non-finite, incomplete or unavailable weights."""
        with self._database.write() as transaction:
            found = set_rule(transaction, alias, require, expect, if_unset)
        return self._keep_alias_target(found)

    def _keep_alias_target(self, rule: results.Protection) -> results.Protection:
        """Copy a protected alias's target to the vault. Returns the rule, and warns on failure."""
        try:
            for current in self.aliases(rule.alias):
                self.keep(f"@{current.alias}")
        except (VaultError, NotFoundError, AmbiguousError) as error:
            return replace(rule, warnings=(*rule.warnings, f"{_TARGET_NOT_KEPT} {error}"))
        return rule


def _not_kept_error(alias: str, error: VaultError) -> NotKeptError:
    """Build the error for a protected alias whose new target could not be copied to the vault."""
    refusal = f"The alias {alias} is protected, and was left as it is."
    return NotKeptError(f"{refusal} Its target must be kept. {error}")
