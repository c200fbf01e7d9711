"""Finds the runs under a path, and which ingestor reads each."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import xxhash

from registry.base import locations
from registry.errors import FormatError, SourceError
from registry.ingest.messages import Failure, FoundRun, describe
from registry.ingest.reading import ties
from registry.ingest.reading.captures import hand_over_captures
from registry.ingest.reading.config import Config, nearest_config
from registry.ingest.reading.probes import Probes
from registry.ingest.reading.scan import Tree, TreeScanner
from registry.ingest.reading.ties import FoundRecord
from registry.ingest.reading.tracker_files import OutsideFiles, runs_in_database
from registry.ingestors import catalog
from registry.plugins import Ties, layout
from registry.plugins.folder import Entries, Folder
from registry.plugins.support import is_support, is_support_folder

LOOKED_FOR = (
    "trainers' results, MLflow and W&B stores, load manifests, checkpoints "
    "(.pt, .pth, .ckpt, .safetensors, .gguf, .onnx, .zip), TensorBoard event files "
    "and training logs"
)
_LEVELS_UP = 3
_GLANCE_FOLDERS = 400


@dataclass
class Survey:
    """The runs, unclaimed folders and failures that were found under one given path."""

    given: str
    #: Everything at or below this location was looked at, except `unseen`.
    root: str
    probes: Probes
    #: The runs and their files, by location.
    runs: dict[str, FoundRun] = field(default_factory=dict)
    entries: dict[str, Entries] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)
    failures: dict[str, Failure] = field(default_factory=dict)
    symlinks: dict[str, str] = field(default_factory=dict)
    #: The folders that are no run, each with its path below the root.
    unclaimed: list[tuple[str, Folder]] = field(default_factory=list)
    #: The folders that are runs, as they were listed, by location.
    claimed: dict[str, Folder] = field(default_factory=dict)
    #: What trackers say of their runs. `join_ties` acts on it.
    ties: dict[str, Ties] = field(default_factory=dict)
    #: What was found, and has turned out to be no run as it stands.
    replaced: list[FoundRecord] = field(default_factory=list)
    #: Parts of a tied run that seem to stand alone while something of that run is unreadable.
    torn: set[str] = field(default_factory=set)

    def covers(self, location: str) -> bool:
        """Return whether the scan looked at this location."""
        file = location if location == self.root else locations.without_row(location)
        is_seen = not self.unseen or self.unseen.isdisjoint(locations.upwards(file))
        return is_seen and locations.is_within(location, self.root)

    def only(self, location: str) -> "Survey":
        """Narrow the scan's result to one run, and the other folders of the same training."""
        wanted = {location, *ties.partners(location, self.probes)}
        runs = {at: run for at, run in self.runs.items() if at in wanted}
        own = Survey(self.given, location, self.probes, runs, self.entries)
        own.ties = {at: each for at, each in self.ties.items() if at in runs}
        own.unseen.add(location)
        return own

    def record(self, location: str) -> FoundRecord:
        """Return the run found at a location, with its files, its tracker's ids and its links."""
        record = FoundRecord(self.runs[location], self.entries[location], self.ties.get(location))
        if record.ties and self.symlinks:
            targets = ((path, self.symlinks.get(record.place(path))) for path in record.entries)
            record.links = {path: target for path, target in targets if target}
        return record

    def add(self, found: FoundRun, entries: Entries) -> None:
        self.runs[found.location], self.entries[found.location] = found, entries

    def fail(self, failure: Failure) -> None:
        """Add a failure, unless its location already has one."""
        self.failures.setdefault(failure.location, failure)


class _Claim(NamedTuple):
    reader: str
    parts: Collection[str]


def local_location(given: str) -> str | None:
    """Resolve a path to a location, or return None for a URL.

    Raises SourceError if it is absent.
    """
    if given.startswith("file://"):
        from urllib.request import url2pathname

        given = url2pathname(given.removeprefix("file://"))
    if locations.is_url(given):
        return None
    try:
        os.stat(os.path.expanduser(locations.without_row(given)))
    except (OSError, ValueError) as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be read"
        detail = "" if cause == "does not exist" else f" ({getattr(error, 'strerror', error)})"
        raise SourceError(
            f"{given} {cause}{detail}. Give a folder or file with {LOOKED_FOR}."
        ) from None
    return locations.stored(locations.as_spelled_on_disk(locations.resolved(given)))


def survey(
    given: str, probes: Probes, *, exclude: Sequence[str] = (), project: str | None = None
) -> Survey:
    """Scan a path or URL, and find the runs under it."""
    location = local_location(given)
    near = [] if location is None else [Path(locations.on_disk(location))]
    config = nearest_config(*near, Path.cwd())
    scanner = TreeScanner(probes.peek, [*exclude, *config.exclude])
    result = _RunSearch(given, scanner, probes, config).run(location)
    _add_partners(result, scanner, probes)
    hand_over_captures(result.runs, result.entries, probes)
    for path, cause in probes.unreadable.items():
        if locations.is_within(path, result.root):
            result.fail(Failure(path, cause))
    label = project or config.project
    for found in result.runs.values():
        found.project, found.relabels = label or found.project, label is not None
        found.rankings = config.rankings_for(found.name) if config.rankings else ()
        entries = result.entries[found.location]
        if config.logs:
            patterns = ((p, config.pattern_for(locations.join(found.folder, p))) for p in entries)
            found.patterns = {path: pattern for path, pattern in patterns if pattern}
        found.listing = _listing_digest(found, entries)
    return result


def join_ties(surveys: list[Survey], probes: Probes) -> None:
    """Merge the folders that belong to one training into a single run, across all scans."""
    records = {at: each.record(at) for each in reversed(surveys) for at in each.runs}
    failures = [location for each in surveys for location in each.failures]
    successors, torn = ties.join(list(records.values()), probes, failures)
    for run in {run for runs in successors.values() for run in runs}:
        run.found.listing = _listing_digest(run.found, run.entries)
    for each in surveys:
        each.torn = torn
        each.replaced = [records[at] for at in each.runs if at in successors]
        for record in each.replaced:
            del each.runs[record.location]
        for run in (run for record in each.replaced for run in successors[record.location]):
            each.add(run.found, run.entries)


def _listing_digest(found: FoundRun, entries: Entries) -> str:
    """Hash the names, sizes and change times of a run's files, to tell if any has changed."""
    listing = [*sorted((entries | found.support).items()), *sorted(found.patterns.items())]
    return xxhash.xxh3_128_hexdigest(ascii(listing).encode())


def _support_beside(folder: Folder, parts: Collection[str]) -> Entries:
    """Return the configs, tokenizers and the like in the subfolders that are no part of a run."""
    return {
        f"{name}/{file}": entry
        for name, child in folder.folders.items()
        if name not in parts and is_support_folder(name, child.files)
        for file, entry in child.files.items()
        if is_support(file, in_own_folder=True)
    }


def _add_partners(result: Survey, scanner: TreeScanner, probes: Probes) -> None:
    """Add the folders outside of the scan that an earlier ingest joined to a run inside it."""
    pending, seen = list(result.runs), dict[str, Survey]()
    while pending:
        for location in ties.partners(pending.pop(), result.probes):
            if location in result.runs or locations.is_within(location, result.root):
                continue
            file = locations.without_row(location)
            with suppress(SourceError):
                if file not in seen:
                    given = locations.on_disk(file)
                    seen[file] = _RunSearch(given, scanner, probes).run(local_location(given))
                if location in (there := seen[file]).runs:
                    result.add(there.runs[location], there.entries[location])
                    if location in there.ties:
                        result.ties[location] = there.ties[location]
                        result.symlinks |= there.symlinks
                    pending.append(location)


class _RunSearch:
    """Walks the folders under one path, and offers each to the ingestors."""

    def __init__(
        self, given: str, scanner: TreeScanner, probes: Probes, config: Config | None = None
    ) -> None:
        self._scanner = scanner
        self._config = config or Config()
        self._probes = probes
        self.result = Survey(given, given, probes)
        #: Trackers' folders inside runs, with their paths. They are searched like any other.
        self._stores: list[tuple[str, Folder]] = []
        self._roots: list[Folder] = []
        self._glanced: dict[str, Collection[str] | None] = {}
        self._unseen_below: dict[str, list[str]] = defaultdict(list)

    def run(self, location: str | None) -> Survey:
        """Search a local location for runs, or the given URL if `location` is None."""
        if location is None:
            self.remote()
        else:
            self.local(location)
        result = self.result
        if result.ties:
            outside = OutsideFiles(self._scanner, self._roots, self._unseen_below)
            for at, each in result.ties.items():
                outside.add_to_run(result.runs[at], result.entries[at], each, result.unseen)
        return result

    def remote(self) -> None:
        """Search the given URL for runs."""
        tree, single = self._scanner.remote(self.result.given)
        self._probes.load(tree.root.location)
        self.result.root = tree.root.location
        if single:
            self._search_file(tree, single)
        else:
            self._search(tree, [("", self._register_tree(tree).root)])

    def local(self, location: str) -> None:
        """Search a local folder or file for runs. If it is part of a run, find that run."""
        self.result.root = location
        is_folder = os.path.isdir(locations.on_disk(location))
        folder = location if is_folder else locations.parent(location)
        self._probes.load(folder)
        if locations.without_row(location).endswith(locations.DATABASE_ENDINGS) and not is_folder:
            self._search_file(self._scanner.local(folder, ()), locations.leaf(location))
        elif self._in_enclosing_run(folder):
            return
        elif is_folder:
            tree = self._register_tree(self._scanner.local(location))
            self._search(tree, [("", tree.root)])
        else:
            seen = self._scanner.glance(folder, _GLANCE_FOLDERS)
            claim = self._claim(seen, quietly=True) if seen else None
            tree = self._scanner.local(folder, claim.parts if claim else ())
            self._search_file(tree, locations.leaf(location))

    def _in_enclosing_run(self, location: str) -> bool:
        """Add the run that contains this subfolder, and return whether there is one."""
        found = None
        for _ in range(_LEVELS_UP):
            if locations.leaf(location) in catalog.stores():
                break
            above = locations.parent(location)
            if above == location or (parts := self._parts_of(above)) is None:
                break
            if locations.leaf(location) in parts:
                found = above, parts
            location = above
        if found is not None and found[0] not in self.result.runs:
            tree = self._register_tree(self._scanner.local(*found))
            if (claim := self._claim(tree.root)) is not None:
                self._add_folder(tree, "", tree.root, claim)
                self._search(tree, [])
        return found is not None

    def _parts_of(self, location: str) -> Collection[str] | None:
        """Return the subfolders of the run at a location, from a shallow look.

        Returns None if the folder is too large for that.
        """
        if location not in self._glanced:
            seen, parts = self._scanner.glance(location, _GLANCE_FOLDERS), None
            if seen is not None:
                self._probes.load(location)
                claim = self._claim(seen, quietly=True)
                parts = claim.parts if claim else ()
            self._glanced[location] = parts
        return self._glanced[location]

    def _register_tree(self, tree: Tree) -> Tree:
        """Record a scanned tree's unreadable folders, failures and symbolic links in the result."""
        unseen = defaultdict(list)
        for location, cause in tree.unseen.items():
            if location not in self.result.unseen:
                unseen[locations.parent(location)].append(location)
            if cause is not None:
                self.result.fail(Failure(location, cause))
        self.result.unseen.update(tree.unseen)
        self.result.symlinks |= tree.symlinks
        self._roots.append(tree.root)
        self._project = locations.leaf(locations.parent(tree.root.location))
        for above, found in unseen.items():
            for folder in locations.upwards(above):
                self._unseen_below[folder] += found
        return tree

    def _search(self, tree: Tree, pending: list[tuple[str, Folder]]) -> None:
        """Look for runs in the pending folders, and in all unclaimed folders below them."""
        linked_saves = []
        while pending or self._stores:
            path, folder = (pending or self._stores).pop()
            is_outside = not locations.is_within(folder.location, tree.root.location)
            if is_outside and layout.is_one_save(locations.leaf(folder.location)):
                linked_saves.append((path, folder))
                continue
            taken = self._visit(tree, path, folder)
            pending += [
                (f"{path}{name}/", folder.folders[name])
                for name in sorted(folder.folders, reverse=True)
                if name not in taken
            ]
        for path, folder in linked_saves:
            if not self._in_enclosing_run(folder.location):
                self._visit(tree, path, folder)

    def _search_file(self, tree: Tree, name: str) -> None:
        """Add the run that one file means: the file itself, or else its folder's run."""
        root = self._register_tree(tree).root
        self.result.root = locations.join(root.location, name)
        if name in root.files:
            claim = self._claim(root)
            if reader := self._claim_file(root, name, claim):
                self._add_file(tree, "", root, name, reader)
            elif claim is not None:
                self._add_folder(tree, "", root, claim)
                self._search(tree, [])
        elif (file := locations.without_row(name)) in root.databases:
            self._add_rows(tree, "", root, file)
            if file != name:
                self.result = self.result.only(self.result.root)

    def _visit(self, tree: Tree, path: str, folder: Folder) -> Collection[str]:
        """Add the runs in one folder, and return the subfolders that belong to them."""
        for name in folder.databases:
            self._add_rows(tree, path, folder, name)
        claim = self._claim(folder) if folder.files or folder.folders else None
        plain = set[str]() if claim else self._probes.no_reports(folder)
        readers = (
            (n, self._claim_file(folder, n, claim, n in plain)) for n in sorted(folder.files)
        )
        loose = {name: reader for name, reader in readers if reader is not None}
        if claim is None and list(loose.values()) == [catalog.MANIFEST] and not folder.folders:
            claim, loose = _Claim(catalog.MANIFEST, ()), {}
        if claim is not None:
            self._add_folder(tree, path, folder, claim)
        else:
            self.result.unclaimed.append((path, folder))
        for name, reader in loose.items():
            self._add_file(tree, path, folder, name, reader)
        return claim.parts if claim else ()

    def _claim(self, folder: Folder, *, quietly: bool = False) -> _Claim | None:
        """Ask each ingestor in turn whether a folder is its run, and return the first claim."""
        for name, reader in catalog.readers().items():
            try:
                parts = reader.ingestor.claim(folder)
                if parts is not None:
                    return _Claim(name, {part for part in parts if part in folder.folders})
            except Exception as error:
                if not quietly:
                    self._report_ingestor_error(folder.location, name, error)
        return None

    def _claim_file(
        self, folder: Folder, name: str, claim: _Claim | None, is_no_report: bool = False
    ) -> str | None:
        """Return the name of the ingestor that takes this one file for a run, if any."""
        if (
            self._config.logs
            and not claim
            and self._config.pattern_for(f"{folder.location}/{name}")
        ):
            return catalog.LOOSE_LOG
        for reader, claims in catalog.file_claims():
            if is_no_report and reader in catalog.REPORT_PROBES:
                continue
            try:
                if not (claim and claim.reader == reader) and claims(folder, name, bool(claim)):
                    return reader
            except FormatError as error:
                self.result.fail(Failure(locations.join(folder.location, name), str(error)))
                break
            except Exception as error:
                self._report_ingestor_error(locations.join(folder.location, name), reader, error)
        return None

    def _report_ingestor_error(self, location: str, reader: str, error: Exception) -> None:
        """Record that an ingestor raised an error. The same error is reported only once."""
        failure = describe(location, reader, error, is_bug=catalog.readers()[reader].is_built_in)
        self.result.unseen.add(location)
        if all(other.cause != failure.cause for other in self.result.failures.values()):
            self.result.fail(failure)

    def _add_folder(self, tree: Tree, path: str, folder: Folder, claim: _Claim) -> None:
        """Add a claimed folder as a run, with the files of the subfolders that are part of it."""
        entries = self._without_standalone_files(tree, path, folder)
        self.result.claimed[folder.location] = folder
        ask_ties = catalog.having("ties").get(claim.reader)
        try:
            if ask_ties is not None:
                self.result.ties[folder.location] = ask_ties(folder)
        except Exception as error:
            self._report_ingestor_error(folder.location, claim.reader, error)
            return
        stores = () if ask_ties else catalog.stores()
        pending = [(f"{part}/", folder.folders[part]) for part in claim.parts]
        while pending:
            prefix, inner = pending.pop()
            if inner.name in stores:
                self._stores.append((path + prefix, inner))
                continue
            own = self._without_standalone_files(tree, path + prefix, inner)
            entries |= {prefix + name: entry for name, entry in own.items()}
            pending += [(f"{prefix}{name}/", child) for name, child in inner.folders.items()]
            for name in inner.databases:
                self._add_rows(tree, path + prefix, inner, name)
        found = self._add(tree, path.rstrip("/"), folder.location, claim.reader, entries)
        found.support = _support_beside(folder, claim.parts)
        unseen = self._unseen_below.get(folder.location, ())
        found.hidden = tuple(locations.relative(each, folder.location) for each in unseen)

    def _without_standalone_files(self, tree: Tree, path: str, folder: Folder) -> Entries:
        """Add files such as GGUF models as runs of their own, and return the other files."""
        rest = dict(folder.files)
        for reader, endings in catalog.having("standalone_endings").items():
            for name in (name for name in folder.files if name.lower().endswith(endings)):
                if self._claim_file(folder, name, None) == reader:
                    for part in self._add_file(tree, path, folder, name, reader):
                        rest.pop(part, None)
        return rest

    def _add_rows(self, tree: Tree, path: str, folder: Folder, name: str) -> None:
        """Add each run in a tracker's database file."""
        file = locations.join(folder.location, name)
        try:
            rows = runs_in_database(folder, name, self.result.probes)
        except FormatError as error:
            self.result.unseen.add(file)
            self.result.fail(Failure(file, str(error)))
            return
        for reader, said, stamp in rows:
            row, entries = f"#{said.id}", Entries({name: (0, stamp)})
            self._add(tree, path + name + row, file + row, reader, entries).folder = folder.location
            self.result.ties[file + row] = said

    def _add_file(self, tree: Tree, path: str, folder: Folder, name: str, reader: str) -> list[str]:
        """Add a single file as a run. Returns its name, and those of the files that go with it."""
        location = locations.join(folder.location, name)
        files_with = catalog.having("files_with").get(reader)
        names = files_with(folder, name) if files_with else [name]
        found = self._add(tree, path + name, location, reader, {n: folder.files[n] for n in names})
        found.folder, found.name = folder.location, found.name.rpartition(".")[0] or name
        return names

    def _add(self, tree: Tree, path: str, location: str, reader: str, entries: Entries) -> FoundRun:
        """Add a run to the result, named by its path below the root."""
        root = tree.root
        found_at = locations.join(root.location, path) if path else location
        found = FoundRun(location, location, found_at, path or root.name, self._project, reader)
        self.result.add(found, entries)
        return found
