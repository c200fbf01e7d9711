"""Ties by what a tracker says: its id, and the paths that the training wrote to.

Such a path is an `output_dir` setting, the link that `wandb.save` leaves, or the `save_dir` in
YOLO's MLflow store. A folder that several runs wrote to is tied to none, unless its event files
single one out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from registry.base import locations
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.ties.groups import (
    FoundRecord,
    Groups,
    is_deployed,
    levels_apart,
    nearness,
)
from registry.ingestors import catalog
from registry.plugins import Ties

#: An id can be chosen by hand, and a short one would be any folder's name.
SHORTEST_ID = 6
#: How far the id can be from the end of a path, as in `<id>/checkpoints` or `<id>/tb/PPO_1`.
_LEVELS = 3
#: How many seconds after a tracker has started, or before, the trainer opens an event file.
_AFTER, _BEFORE = 6 * 3600, 600
#: The processes of one training each start a tracker's run within this many seconds.
_TOGETHER = 60
_DAY = 24 * 3600

Trackers = dict[FoundRecord, Ties]


def tie(groups: Groups, probes: Probes) -> None:
    """Join trackers' runs with each other by id, and with trainers' folders by id or by path."""
    trackers = {record: record.ties for record in groups.records.values() if record.ties}
    if not trackers:
        return
    _leave_out(groups, trackers)
    deleted = {record: ties for record, ties in trackers.items() if ties.is_deleted}
    trackers = {
        record: ties for record, ties in trackers.items() if record.location in groups.records
    }
    for launches in _launches(trackers):
        groups.tie(*launches)
    _tie_trainers(groups, _by_id(groups, trackers))
    # A deleted run may still be the one that wrote to a folder last.
    claims = {
        record: [writer for writer in writers if writer not in deleted]
        for record, writers in _by_path(groups, trackers | deleted).items()
    }
    _tie_trainers(groups, {each: who for each, who in claims.items() if not groups.is_tied(each)})
    _follow_links(groups, trackers, probes)


def _same_id_groups(trackers: Trackers) -> list[list[FoundRecord]]:
    """Group the found runs of one tracker that share a parent folder and a run id."""
    found = defaultdict(list)
    for record, ties in trackers.items():
        if not record.found.is_loose:
            found[record.found.reader, locations.parent(record.location), ties.id].append(record)
    return [records for records in found.values() if len(records) > 1]


def _leave_out(groups: Groups, trackers: Trackers) -> None:
    """Drop deleted runs, copies, and what the scan took for runs among a tracker's own files."""
    owners = {place: record for record, ties in trackers.items() for place in ties.needs}
    homes = {ties.home for ties in trackers.values() if ties.home}
    stores = {locations.join(home, name) for home in homes for name in catalog.stores()}
    ids = {ties.id for ties in trackers.values()}
    for record in list(groups.records.values()):
        if record.ties is not None:
            if record.ties.is_deleted:
                groups.leave_out(record)
            continue
        above = list(locations.upwards(record.location))
        has_id = not ids.isdisjoint(record.location.split("/"))
        if owner := next(filter(None, map(owners.get, above)), None):
            groups.leave_out(record, owner)
        elif not (has_id or stores.isdisjoint(above[1:])) and record.is_generic and record.is_bare:
            groups.leave_out(record)  # models of a run that the store no longer has
    for records in _same_id_groups(trackers):
        originals = [record for record in records if not trackers[record].is_copy]
        for record in records:
            if originals and record not in originals:
                groups.leave_out(record, originals[0])


def _launches(trackers: Trackers) -> Iterator[list[FoundRecord]]:
    """Yield each group of a tracker's folders that are launches of one run."""
    for records in _same_id_groups(trackers):
        scopes = {trackers[record].scope for record in records} - {None}
        if len(scopes) < 2:
            yield records
        else:
            yield from ([r for r in records if trackers[r].scope == scope] for scope in scopes)


def _by_id(groups: Groups, trackers: Trackers) -> dict[FoundRecord, list[FoundRecord]]:
    """Match folders to the tracker's run whose id is in their path.

    In a tree with copies of a project, each side must be the other's nearest.
    """
    having = defaultdict(list)
    for record, ties in trackers.items():
        having[ties.id if len(ties.id) >= SHORTEST_ID else None].append(record)
    named: dict[FoundRecord, list[FoundRecord]] = defaultdict(list)
    for record in groups.records.values():
        if record.ties:
            continue
        names = record.location.split("/")[-_LEVELS:]
        for prefix in catalog.listed("id_prefixes"):
            names = [name.removeprefix(prefix) for name in names]
        fitting = [each for name in names for each in having.get(name, ())]
        fitting = [each for each in fitting if not _is_of_another_day(record, groups.of(each))]
        if fitting and not is_deployed(locations.parent(record.location)):
            near = {each: nearness(each.location, record.location) for each in fitting}
            if tracker := groups.the_only(t for t in near if near[t] == max(near.values())):
                named[tracker].append(record)
    found: dict[FoundRecord, list[FoundRecord]] = {}
    for tracker, records in named.items():
        home = trackers[tracker].home or locations.parent(tracker.location)
        near = {record: nearness(home, record.location) for record in records}
        found |= {record: [tracker] for record in records if near[record] == max(near.values())}
    return found


def _is_of_another_day(record: FoundRecord, launches: list[FoundRecord]) -> bool:
    """Return whether a folder's logs began over a day from the tracker's run.

    An id that was chosen by hand can be the name of an unrelated run.
    """
    starts = [each.ties.started_at for each in launches if each.ties and each.ties.started_at]
    gaps = (abs(opened - start) for opened in record.event_times() for start in starts)
    return min(gaps, default=0) > _DAY


def _by_path(groups: Groups, trackers: Trackers) -> dict[FoundRecord, list[FoundRecord]]:
    """Match folders to the tracker runs that say they wrote to them."""
    claimants: dict[tuple[FoundRecord, str], list[FoundRecord]] = defaultdict(list)
    for tracker, ties in trackers.items():
        written = {_record_at(groups, place) for place in (*ties.outputs, *tracker.links.values())}
        # A trainer's folder is made for one run, so a store inside it is that run's.
        around = groups.records.get(ties.home or "")
        for record in written | {around if around and not around.is_generic else None}:
            if record is not None and record.ties is None:
                claimants[record, tracker.found.reader].append(tracker)
    found: dict[FoundRecord, list[FoundRecord]] = {record: [] for record, _ in claimants}
    for (record, _), of_one_tracker in claimants.items():
        if writer := _writer(groups, record, of_one_tracker, trackers):
            found[record].append(writer)
    return found


def _record_around(groups: Groups, place: str) -> FoundRecord | None:
    """Find the scanned run at a location, or a few folders above it."""
    folders = islice(locations.upwards(place), _LEVELS + 1)
    return next(filter(None, map(groups.records.get, folders)), None)


def _record_at(groups: Groups, place: str) -> FoundRecord | None:
    """Find the scanned run that is at a location, or has files there."""
    if (record := _record_around(groups, place)) is None:
        return None
    inside = locations.relative(place, record.location)
    has_it = not inside or any(locations.is_within(path, inside) for path in record.entries)
    # One file of a folder that nothing vouches for says little of the others.
    is_one_file = record.is_generic and inside in record.entries
    return record if has_it and not is_one_file else None


def _writer(
    groups: Groups, record: FoundRecord, claimants: list[FoundRecord], trackers: Trackers
) -> FoundRecord | None:
    """Pick the tracker run that wrote a folder's files, or None unless one stands out.

    Many may have written to one folder, each over the last.
    """
    starts = {each: started for each in claimants if (started := trackers[each].started_at)}
    opened = record.event_times()
    if opened and starts:
        claimants = [tracker for time in opened for tracker in _started_around(time, starts)]
    if logging := [each for each in claimants if trackers[each].has_points]:
        return groups.the_only(logging)
    is_inside = all(levels_apart(record.location, each.location)[0] == 0 for each in claimants)
    return groups.the_only(claimants) if is_inside or (opened and starts) else None


def _started_around(time: float, starts: dict[FoundRecord, float]) -> list[FoundRecord]:
    """Return the tracker runs whose start is nearest to a time, within a short window."""
    gaps = {each: abs(time - at) for each, at in starts.items() if -_BEFORE <= time - at <= _AFTER}
    least = min(gaps.values(), default=0)
    return [each for each, gap in gaps.items() if gap <= least + _TOGETHER]


def _follow_links(groups: Groups, trackers: Trackers, probes: Probes) -> None:
    """Assign each model file that a tracker's run has a symbolic link to, to that run.

    A file that several runs link to was overwritten by one of them, and is given to none.
    """
    links = defaultdict(list)
    for tracker in trackers:
        for path, target in tracker.links.items():
            links[target].append((tracker, path))
    for target, linking in links.items():
        first, link = linking[0]
        if groups.the_only(tracker for tracker, _ in linking) is None:
            for tracker, path in linking:
                groups.withhold(tracker, path, first)
        elif (target_record := _record_around(groups, target)) and target_record.is_bare:
            path = locations.relative(target, target_record.location)
            if path in target_record.entries and not groups.is_tied(target_record):
                groups.give(target_record, path, first, first.place(link))
                if not groups.models_left(target_record, probes):
                    groups.leave_out(target_record, first)


def _tie_trainers(groups: Groups, claims: dict[FoundRecord, list[FoundRecord]]) -> None:
    """Join each trainer's folder into one run with the tracker runs that wrote to it.

    Several logs of one kind under one tracker's run are several trainings, such as folds, and stay
    apart.
    """
    logs = Counter[tuple[FoundRecord, str]]()
    for record, trackers in claims.items():
        logs.update((tracker, record.found.reader) for tracker in trackers if record.has_log)
    for record, trackers in claims.items():
        reader = record.found.reader
        for tracker in trackers:
            has_one = any(m.has_log and m.found.reader == reader for m in groups.of(tracker))
            if logs[tracker, reader] <= 1 and not (record.has_log and has_one):
                groups.tie(tracker, record)
