"""Removes a run's rows, and keeps just enough of it for ingests to pass it over."""

from registry import locations
from registry.errors import ConflictError, NotFoundError
from registry.ingest.derive import derive_now
from registry.lineage import announce
from registry.query.refs import Target
from registry.store import rows
from registry.store.names import refresh_refs
from registry.store.schema import LAYOUTS
from registry.store.session import Session, chunks

_KEPT = (rows.RunRow, rows.MarkRow, rows.ChangeRow)


def forget(session: Session, target: Target) -> None:
    run = target.run
    if target.behavior is not None:
        raise ConflictError(f"Only a whole run can be forgotten. Give {run.ref}.")
    in_use = "SELECT alias FROM _aliases WHERE run_id = ? AND replaced_at IS NULL"
    if alias := session.value(in_use, run.run_id):
        raise ConflictError(f"The alias {alias} means {run.ref}. Move or remove it first.")
    # Runs that it kept from having a parent, as a second suspect, are looked at again too.
    session.execute("UPDATE _runs SET stale = ? WHERE run_id = ?", rows.Stale.CHANGED, run.run_id)
    announce(session, [run.run_id])
    children = session.column("SELECT run_id FROM _edges WHERE parent_run_id = ?", run.run_id)
    session.execute("DELETE FROM _edges WHERE parent_run_id = ?", run.run_id)
    session.execute("DELETE FROM _links WHERE parent_run_id = ? AND NOT denied", run.run_id)
    for part in chunks(
        session.column("SELECT series_id FROM _series WHERE run_id = ?", run.run_id)
    ):
        session.execute("DELETE FROM _points WHERE series_id IN ?", part)
    for kind, layout in reversed(LAYOUTS.items()):
        if "run_id" in layout.columns and kind not in _KEPT:
            session.execute(f"DELETE FROM {layout.table} WHERE run_id = ?", run.run_id)
    run.forgotten, run.stale, run.lead_behavior = True, rows.Stale.NOTHING, ""
    run.status, run.running_until = run.quiet_status, None
    session.update([run])
    refresh_refs(session, run.name)
    session.log_change(run.run_id, "forgotten")
    for child in dict.fromkeys(children):
        session.execute("UPDATE _runs SET stale = ? WHERE run_id = ?", rows.Stale.CHANGED, child)
        session.log_change(child, "lineage")
    derive_now(session)


def remember(session: Session, name: str) -> None:
    """Undo `forget`. The next ingest reads what the run's files still hold."""
    location = name if locations.is_url(name) else locations.stored(locations.resolved(name))
    runs = session.select(rows.RunRow, "forgotten AND (name = ? OR location = ?)", name, location)
    if not runs:
        names = session.column("SELECT name FROM _runs WHERE forgotten ORDER BY name LIMIT 10")
        known = f" These were: {', '.join(names)}." if names else ""
        raise NotFoundError(f"No run named {name} was forgotten.{known}", names)
    for run in runs:
        run.forgotten, run.signature = False, None
        session.update([run])
        refresh_refs(session, run.name)
        session.log_change(run.run_id, "added")
