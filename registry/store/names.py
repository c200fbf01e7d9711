"""Keeps `runs.ref`, the shortest text that means one run alone, true as namesakes come and go."""

from collections import Counter

from registry.store.session import Session


def refresh_refs(session: Session, name: str) -> None:
    namesakes = session.rows(
        "SELECT run_id, ref, project, presence = 'present' FROM _runs "
        "WHERE name = ? AND NOT forgotten",
        name,
    )
    projects = Counter(project for _, _, project, is_present in namesakes if is_present)
    for run_id, stored, project, is_present in namesakes:
        if len(namesakes) == 1 or (is_present and projects.total() == 1):
            ref = name
        elif is_present and projects[project] == 1:
            ref = f"{project}:{name}"
        else:
            ref = f"{name}#{run_id}"
        if ref != stored:
            session.execute("UPDATE _runs SET ref = ? WHERE run_id = ?", ref, run_id)
