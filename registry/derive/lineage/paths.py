"""Finds the folders that a path from another machine can mean, and the run that was there then."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from registry.base import locations
from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.search_keys import search_key
from registry.derive.lineage.weight_similarity import are_related
from registry.store import rows
from registry.store.facts import StoredBehavior, counters
from registry.store.tables import FileRow, MarkRow, PlaceRow, ReferenceRow

#: How many names at the end of a path can lie inside the run's folder.
_INSIDE = 4
_FEW = 60
_ABSOLUTE = re.compile(r"[\\/]|[A-Za-z]:|[A-Za-z][\w+.-]+://")
_COMMON_FOLDERS = {"", "checkpoints", "checkpoint-#"}


@dataclass
class PathMatch:
    """A folder that a path may mean, with every run that is or was there."""

    location: str
    places: list[PlaceRow]
    #: The path as far as that folder, case-folded.
    folder: list[str]
    #: The rest of the path, inside that folder.
    rest: str
    #: How many names of the path agree with the folder's.
    agreeing: int
    #: "sure"; "likely", unless the weights speak against it; "possible", if they speak for it.
    trust: str
    #: The path leads there from a root that both runs share, or from the root of the disk.
    is_literal: bool
    nearness: int

    def rank(self) -> tuple[bool, bool, int, int, str]:
        """Make a sort key by which the likeliest match comes first."""
        is_weak = self.trust == "possible"
        return is_weak, not self.is_literal, -self.nearness, -self.agreeing, self.location


def matches(
    child: StoredBehavior, reference: ReferenceRow, searched_keys: set[str]
) -> list[PathMatch]:
    """Find the known folders that a reference's path may mean, the likeliest first."""
    written = reference.path or reference.text
    names = locations.path_parts(written)
    while ".." in names:
        names = names[names.index("..") + 1 :]
    path = _WrittenPath(child, reference, written, names)
    ends = range(max(1, len(names) - _INSIDE), len(names) + 1)
    leaves = {path.names[end - 1] for end in ends}
    searched_keys.update(search_key("place", leaf) for leaf in leaves)
    by_location = defaultdict(list)
    for place in _places(child, names, leaves, ends):
        by_location[place.location].append(place)
    found = [
        match
        for location, places in by_location.items()
        for end in ends
        if places[0].leaf == path.names[end - 1]
        and (match := path.judge(location, places, end)) is not None
    ]
    return sorted(found, key=PathMatch.rank)


def _places(
    child: StoredBehavior, names: list[str], leaves: set[str], ends: range
) -> list[PlaceRow]:
    """Load the present and past folders of runs whose last name is one of `leaves`.

    If there are many, only those count that the loaded path can reach from above the child. `names`
    are that path's parts, and `ends` the positions at which a run's folder may end.
    """
    connection = child.facts.connection
    places = rows.load(connection, PlaceRow, rows.among(PlaceRow.leaf, leaves), limit=_FEW + 1)
    if len(places) <= _FEW:
        return places
    # Among very many namesakes, only those that the path reaches from above the child count.
    _, *above = locations.upwards(child.run.location)
    bases = ["", *(folder.rstrip("/") for folder in above)]
    reached = {
        f"{base}/{'/'.join(names[start:end])}"
        for base in bases[:16]
        for end in ends
        for start in {0, *range(max(0, end - 6), end)}
    }
    return [p for p in rows.load_by(connection, PlaceRow, "location", reached) if p.leaf in leaves]


def _folded(names: list[str]) -> list[str]:
    """Normalise the case and accents of each name."""
    return [locations.folded(name) for name in names]


class _WrittenPath:
    """A path as a child's files give it, to be compared with known folders."""

    def __init__(
        self, child: StoredBehavior, reference: ReferenceRow, text: str, names: list[str]
    ) -> None:
        self._child = child
        self._reference = reference
        self._written = names
        self.names = _folded(names)
        self._home = _folded(locations.path_parts(locations.parent(child.run.location)))
        self._depth = len(locations.path_parts(child.run.name))
        self._is_absolute = bool(_ABSOLUTE.match(text))
        self._climbs = ".." in locations.path_parts(text)

    def judge(self, location: str, places: list[PlaceRow], end: int) -> PathMatch | None:
        """Match the first `end` parts of a loaded path to the run folder at `location`, and rate
        how sure that is.

        Returns None if they do not fit.
        """
        there, folder, home = _folded(locations.path_parts(location)), self.names[:end], self._home
        agreeing = locations.shared(there[::-1], folder[::-1])
        is_whole = agreeing == end
        if self._reference.maybe_external and not is_whole:
            return None
        nearness = locations.shared(there[:-1], home)
        start = len(there) - agreeing
        is_literal = is_whole and (
            start == 0
            if self._is_absolute
            else (self._climbs and start <= nearness)
            or (start < nearness and folder[0] not in home[start + 1 :])
        )
        # The trainer took its parent from its own results folder, whatever that is called now.
        is_literal &= not self._reference.sibling or nearness == len(home)
        trust = "sure" if is_literal else self._trust(there, folder, agreeing, nearness)
        if trust is None:
            return None
        own = [place for place in places if self._is_on_this_machine(place)]
        if not own:  # the same path can hold anything there
            trust, is_literal = "possible", False
        rest = "/".join(self._written[end:])
        return PathMatch(
            location, own or places, folder, rest, agreeing, trust, is_literal, nearness
        )

    def _is_on_this_machine(self, place: PlaceRow) -> bool:
        hosts = {self._child.run.host, self._child.facts.run(place.run_id).host}
        return len(hosts - {""}) < 2

    def _trust(
        self, there: list[str], folder: list[str], agreeing: int, nearness: int
    ) -> str | None:
        """Rate a partial match of two paths as "sure", "likely" or "possible", or else None."""
        home = self._home
        is_beside = there[:-1] == home
        is_reachable = len(there) - agreeing <= nearness
        # The nearest folder above the child that the path passes through.
        anchor = next((at for at in reversed(range(len(home))) if home[at] in folder[:-1]), None)
        if anchor is not None:
            below = folder[len(folder) - 1 - folder[-2::-1].index(home[anchor]) :]
            if agreeing >= len(below) and (is_beside or there == home[: anchor + 1] + below):
                return "sure"
            if nearness > anchor and agreeing == len(below):
                # It has been moved deeper into the tree.
                return "likely" if len(home) == anchor + 1 else "possible"
        elif is_beside:
            return "sure" if self._reference.sibling or agreeing == len(folder) else "likely"
        elif is_reachable and not self._reference.sibling:
            is_in_tree = nearness > len(home) - self._depth
            if agreeing > 1 or is_in_tree:
                return "likely"
        if is_beside and self._reference.sibling:
            return "likely"
        return "possible" if is_reachable else None


_CACHE = re.compile(
    r"models--.+|huggingface|modelscope|hf_(cache|home|models)|pre-?_?trained(.models)?"
)
_OUTPUTS = re.compile(r"out(puts?)?|results?|runs?|saves?|experiments?|logs?|checkpoint-\d+")
_WORD = re.compile(r"[^a-z0-9.]+")
_SIZE = re.compile(r"(\d+x)?\d+(\.\d+)?b")
_FAMILY = re.compile(
    r"(code|tiny)?llama|qwen|mi[sx]tral|gemma|phi|falcon|bloom|opt|pythia|(distil)?gpt|(m|by)?t5"
    r"|m?bart|(distil|al|modern)?bert|(ro|de)berta|electra|xlnet|vit|clip|dinov|whisper|wav2vec"
    r"|smollm|(chat)?glm|deepseek|swin|bge|minilm"
)
_VARIANT = re.compile(
    r"tiny|mini|small|base|medium|large|xx?l|(un)?cased|instruct|chat|\d+m|gpt2|v\d(\.\d)?"
)
_TRAINED = re.compile(
    r"sft|ft|fine(tuned?)?|tuned|lora|qlora|merged|dpo|ppo|run|exp|final|best|trained|my|ckpt"
)


def looks_published(path: str) -> bool:
    """Return whether a path looks like a downloaded model, and so is no lost parent.

    `/data/Llama-2-7b-hf` does, and so does any folder in a hub's cache.
    """
    *folders, name = [part.lower() for part in locations.path_parts(path)] or [""]
    if any(map(_CACHE.fullmatch, folders)):
        return True
    words = _WORD.split(name)
    if any(map(_OUTPUTS.fullmatch, [*folders[-3:], name])) or any(map(_TRAINED.fullmatch, words)):
        return False
    has_family = any(_FAMILY.fullmatch(word.rstrip("0123456789.")) for word in words)
    has_size = len(words) > 1 and any(map(_SIZE.fullmatch, words))
    return has_size or (has_family and any(map(_VARIANT.fullmatch, words)))


def behavior_at(child: StoredBehavior, run_id: int, rest: str) -> StoredBehavior | None:
    """Return the behavior that a path inside a run belongs to, or None if the path does not fit."""
    facts, behaviors = child.facts, child.facts.behaviors(run_id)
    first = locations.folded(rest.partition("/")[0])
    for behavior in behaviors:
        if behavior.name and locations.folded(behavior.name) == first:
            return behavior
    if not behaviors:
        is_named = bool(child.name) and first == locations.folded(child.name)
        fits = is_named or "/" not in rest
        return facts.behavior(run_id, child.name if is_named else "") if fits else None
    known = set(_COMMON_FOLDERS)
    for file in facts.of(FileRow, run_id):
        path = _without_numbers(file.path)
        while path := path.rpartition("/")[0]:
            known.add(path)
    is_file = "." in rest.rpartition("/")[2]
    folder = _without_numbers(rest.rpartition("/")[0])
    if _without_numbers(rest) not in known and not (folder in known and (is_file or folder)):
        return None
    named = [
        behavior for behavior in behaviors if behavior.name in (child.name, rest.rpartition(".")[0])
    ]
    if named:
        return named[0]
    return behaviors[0] if len(behaviors) == 1 else None


def _without_numbers(path: str) -> str:
    """Case-fold a path and replace each number in it with #."""
    return re.sub(r"\d+", "#", locations.folded(path))


def choose_run(
    child: StoredBehavior, match: PathMatch, behaviors: list[StoredBehavior], at: float | None
) -> StoredBehavior | None:
    """Choose which of these behaviors was in the matched folder at time `at`, if one stands out."""
    places = {place.run_id: place for place in match.places}
    name = match.places[0].leaf
    behaviors = [
        behavior for behavior in behaviors if _could_be_there(behavior, places[behavior.run_id], at)
    ]
    behaviors = _without_backups(without_copies(behaviors), places)
    preferences: list[Callable[[StoredBehavior], bool]] = [
        lambda behavior: _has_inherited_count(child, behavior),
        lambda behavior: are_related(child, behavior) is not False,
        lambda behavior: name_at(behavior, at) in (name, None),
        lambda behavior: _had_name_in_time(child, behavior, places[behavior.run_id]),
        lambda behavior: (
            (places[behavior.run_id].since or 0) <= child.run.first_seen_at or bool(at)
        ),
        lambda behavior: not at or (places[behavior.run_id].until or at) >= at,
    ]
    for prefers in preferences:
        if len(behaviors) > 1:
            behaviors = list(filter(prefers, behaviors)) or behaviors
    if len(behaviors) > 1 and at and all(behavior.began_at for behavior in behaviors):
        return max(behaviors, key=lambda behavior: behavior.began_at or 0)
    return behaviors[0] if len(behaviors) == 1 else None


def _without_backups(
    behaviors: list[StoredBehavior], places: dict[int, PlaceRow]
) -> list[StoredBehavior]:
    """Drop backup copies that match a folder only by the output path in their settings."""
    seen = [behavior for behavior in behaviors if places[behavior.run_id].since is not None]
    keys = {launch.key for behavior in seen for launch in behavior.launches}
    return [
        each
        for each in behaviors
        if each in seen or not each.output_folder or keys.isdisjoint(s.key for s in each.launches)
    ]


def is_contested(
    match: PathMatch, chosen: StoredBehavior, behaviors: list[StoredBehavior], at: float | None
) -> bool:
    """Return whether a parent fits a path only by its settings, while another run was there."""
    places = {place.run_id: place for place in match.places}
    if not chosen.output_folder or places[chosen.run_id].since is not None:
        return False
    return any(
        places[other.run_id].since is not None and _could_be_there(other, places[other.run_id], at)
        for other in without_copies(behaviors)
    )


def was_written_to(behavior: StoredBehavior, match: PathMatch) -> bool:
    """Return whether a run really wrote to the matched folder: it was seen there, or its output
    path ends alike.

    The last name alone is not enough, since each project and task can have such a folder.
    """
    place = next(place for place in match.places if place.run_id == behavior.run_id)
    if place.since is not None or behavior.output_folder[-1:] != [place.leaf]:
        return True
    ends = zip(behavior.output_folder[::-1][:2], match.folder[::-1], strict=False)
    return all(own == named for own, named in ends)


def _had_name_in_time(child: StoredBehavior, behavior: StoredBehavior, place: PlaceRow) -> bool:
    """Return whether a run had this folder name from its start, or before the child appeared."""
    was_seen = place.since is not None and place.since < child.run.first_seen_at
    return was_seen or behavior.output_folder[-1:] in ([], [place.leaf])


def _could_be_there(behavior: StoredBehavior, place: PlaceRow, at: float | None) -> bool:
    """Return whether a run can have been in this folder at time `at`."""
    if at is None:
        return True
    if behavior.began_at is not None and behavior.began_at > at:
        # Unless its first launch on record went on from an earlier one.
        first = behavior.launches[0] if behavior.launches else None
        is_cut = first is None or (first.resumed and behavior.run.presence != "superseded")
        if not is_cut:
            return False
    # An ingest saw it under another name after the child had begun, and only later under this.
    name = f"/{behavior.run.name}"
    for other in behavior.facts.of(PlaceRow, behavior.run_id):
        is_tree_moved = other.location.endswith(name) and place.location.endswith(name)
        if other.since and place.since and at < other.since < place.since and not is_tree_moved:
            return name_at(behavior, at) == place.leaf
    later = [m for m in _named_marks(behavior) if (m.made_at or 0) > at]
    if later and locations.folded(later[0].run_name or "") != place.leaf:
        return name_at(behavior, at) in (place.leaf, None)
    return True


def _named_marks(behavior: StoredBehavior) -> list[MarkRow]:
    """Return the run's fingerprints that carry a folder name and a time, oldest first."""
    marks = [m for m in behavior.facts.of(MarkRow, behavior.run_id) if m.run_name and m.made_at]
    return sorted(marks, key=lambda mark: mark.made_at or 0)


def name_at(behavior: StoredBehavior, at: float | None) -> str | None:
    """Return the name that a run had at time `at`, going by the paths in its own files."""
    earlier = [m for m in _named_marks(behavior) if at is None or (m.made_at or 0) <= at]
    return locations.folded(earlier[-1].run_name or "") if earlier else None


def _has_inherited_count(child: StoredBehavior, behavior: StoredBehavior) -> bool:
    """Return whether a checkpoint has a counter at the value that the child began with."""
    return any(
        counters(checkpoint).get(name) == value
        for name, value in child.inherited.items()
        for checkpoint in behavior.checkpoints
    )
