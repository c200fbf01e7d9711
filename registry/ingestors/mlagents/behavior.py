"""One behavior: its launches, which checkpoints are its own, and what it says of its parent."""

import math
import re
from dataclasses import replace

from registry.ingestors.mlagents.checkpoints import BehaviorCheckpoints, numbered_step, split_listed
from registry.ingestors.mlagents.metadata import (
    CONFIGURATION,
    TIMERS,
    Listed,
    Metadata,
    launch_settings,
    setting,
)
from registry.plugins import (
    Behavior,
    Checkpoint,
    Launch,
    Mark,
    Origin,
    Reference,
    RunFiles,
    path_parts,
)
from registry.plugins.fields import mapping, words

_REWARD_CURVE = "Environment/Cumulative Reward"
_INITIALIZE_FLAG = re.compile(r"""--initialize-from[= ]+["']?([^\s"']+)""")
#: From this version on, `--initialize-from` reaches a behavior only through its `init_path`.
_RECORDS_INIT_PATH = (0, 28)


class BehaviorReader:
    """Reads one behavior of a run."""

    def __init__(self, name: str, files: RunFiles, found: Metadata) -> None:
        self.logs = files.event_logs(path for path in files.paths if path.startswith(f"{name}/"))
        self.marks: list[Mark] = []
        self._name = name
        self._found = found
        self._state = found.behaviors.get(name, {"listed": [], "final": None, "elo": None})
        self._listed: list[Listed] = self._state["listed"]
        self._checkpoints = BehaviorCheckpoints(name, files).read(
            self._listed, self._state["final"]
        )
        self._launches = [log.launch() for log in self.logs]
        self._logged = {log.key: launch_settings(log) for log in self.logs}
        #: The launch that wrote the configuration.
        self._described: Launch | None = None

    def goes_on_from_list(self) -> bool:
        """Return whether the oldest event file begins after the status file's last checkpoint."""
        first = self._launches[0].first_logged_step if self._launches else None
        last = self._listed[-1]["step"] if self._listed else None
        if first is None or last is None:
            return False
        return first > max(last, setting(self._logged[self.logs[0].key], "summary_freq") or 0)

    def read(self, *, overwritten: bool) -> Behavior:
        """Build the behavior, with its settings, launches, checkpoints and parents.

        If `overwritten`, the metadata is of a run that `--force` replaced.
        """
        if overwritten:
            for checkpoint in self._checkpoints:
                checkpoint.is_stray = checkpoint.created_at is not None
            self._found, self._listed = Metadata(), []
        self._match_metadata()
        for position, launch in enumerate(self._launches):
            self._complete(position, launch)
            if mapping(launch.settings.get("checkpoint_settings")).get("inference") is True:
                _set_apart(launch)
        self._find_strays()
        self._make_marks()
        last = self._launches[-1] if self._launches else None
        settings = self._found.behavior_settings(self._name)
        if last is not None and self._found.covers(last.started_at):
            settings = settings or self._logged.get(last.key, {})
        elif last is not None:
            settings = self._logged.get(last.key) or settings
            self._note_unfinished(last)
        return Behavior(
            name=self._name,
            trainer=words(settings.get("trainer_type")),
            elo=None if overwritten else self._state["elo"],
            settings=settings,
            launches=self._launches,
            checkpoints=self._checkpoints,
            references=self._references(),
            origin=self._origin(),
            score_curve=_REWARD_CURVE,
            score_direction="max",
        )

    @property
    def _own(self) -> list[Checkpoint]:
        """Return the checkpoints that this training saved, and whose step is known."""
        return [c for c in self._checkpoints if not c.is_stray and c.step is not None]

    def _match_metadata(self) -> None:
        """Find the launch that wrote the metadata files, and give each launch its settings.

        That launch is added if its event file is gone.
        """
        found = self._found
        covered = [launch for launch in self._launches if found.covers(launch.started_at)]
        if found.span is None:
            self._described = covered[-1] if covered else None
        elif covered and (covered[-1].started_at or 0) >= found.span[0]:
            self._described = covered[-1]
        else:
            self._described = Launch(key=f"timers {found.span[0]:.0f}", started_at=found.span[0])
            self._launches.insert(len(covered), self._described)
        for launch in self._launches:
            launch.settings = dict(self._logged.get(launch.key, {}))
        if self._described is not None:
            launch = self._described
            launch.settings |= found.behavior_settings(self._name) | found.run_settings()
            launch.resumed = found.resumed
            if found.span is not None:
                launch.ended_at = max(launch.ended_at or 0, found.span[1])

    def _saved_by(self, position: int) -> list[Listed]:
        """Return the status file's checkpoints that the launch at this position saved."""
        launch, later = self._launches[position], self._launches[position + 1 :]
        start = launch.started_at or 0
        end = (later[0].started_at if later else None) or math.inf
        if launch is not self._described:
            # A launch whose event file is gone may lie between this one and the next.
            active = (launch.ended_at or start) - start
            end = min(end, (launch.ended_at or start) + max(600, 2 * active))
        return [entry for entry in self._listed if start <= (entry["created_at"] or -1) < end]

    def _complete(self, position: int, launch: Launch) -> None:
        """Fill in a launch's last step and time, and whether and where it resumed."""
        saved = self._saved_by(position)
        steps = [entry["step"] for entry in saved] + [launch.last_step]
        launch.last_step = max((step for step in steps if step is not None), default=None)
        times = [launch.ended_at, *(entry["created_at"] for entry in saved)]
        launch.ended_at = max(filter(None, times), default=None)
        first, every = launch.first_logged_step, setting(launch.settings, "summary_freq")
        if launch.resumed is None and first is not None and every is not None:
            # An update can take so many steps that the first summaries are skipped.
            skipped = first <= every + (setting(launch.settings, "time_horizon") or 0)
            launch.resumed = position > 0 or not skipped
        elif launch.resumed is None and position > 0:
            launch.resumed = True
        if launch.resumed is False:
            launch.start_step = 0
        elif launch.resumed:
            launch.start_step = self._resumed_step(launch)

    def _resumed_step(self, launch: Launch) -> int | None:
        """Return the step of the checkpoint that a resume loaded, if that can be told."""
        if loaded := self._init_path(launch):
            return _step_in(loaded)
        first, every = launch.first_logged_step, setting(launch.settings, "summary_freq")
        earlier = [c for c in self._own if (c.created_at or 0) < (launch.started_at or 0)]
        if first is not None and every is not None:
            steps = [c.step for c in earlier if first - every <= (c.step or 0) < first]
            dated = [c.step for c in earlier if c.step in steps and c.created_at]
            # An unlisted file in this range can be one that this very launch saved.
            return max(filter(None, steps)) if any(steps) and (dated or len(steps) == 1) else None
        if earlier and all(c.created_at for c in earlier):
            return max(earlier, key=lambda c: c.created_at or 0).step
        return None

    def _note_unfinished(self, last: Launch) -> None:
        """Extend a killed or running launch to its last checkpoint on disk, and mark none final."""
        unlisted = [
            c.step or 0 for c in self._own if c.created_at is None and self._within(c, last)
        ]
        last.last_step = max(filter(None, [last.last_step, *unlisted]), default=last.last_step)
        for checkpoint in self._checkpoints:
            checkpoint.is_final = False

    @staticmethod
    def _within(checkpoint: Checkpoint, launch: Launch) -> bool:
        """Return whether a checkpoint's step lies among those that a launch trained."""
        every = setting(launch.settings, "summary_freq") or 0
        start = launch.start_step or max((launch.first_logged_step or 0) - every, 0)
        return start <= (checkpoint.step or 0) <= (launch.last_step or start) + every

    def _find_strays(self) -> None:
        """Mark as strays the checkpoints that neither the status file nor a launch accounts for."""
        if not self._listed:
            return
        killed = [
            launch for position, launch in enumerate(self._launches) if not self._saved_by(position)
        ]
        unfinished = bool(self._launches) and not self._found.covers(self._launches[-1].started_at)
        steps = [entry["step"] or 0 for entry in self._listed]
        resumed = self._found.resumed is not False or len(self._launches) > 1
        begun_unseen = not self._launches or self._launches[0].resumed is not False
        keep = setting(self._found.behavior_settings(self._name), "keep_checkpoints") or 5
        for checkpoint in self._own:
            step = checkpoint.step or 0
            if checkpoint.created_at is not None or step in steps or checkpoint.is_final:
                continue
            # After a rename or a copy, pruning drops the entry but misses the file.
            pruned = resumed and step < min(steps) and len(steps) >= keep
            checkpoint.is_stray = not (
                pruned
                or (resumed and begun_unseen and step < max(steps))
                or (unfinished and step > steps[-1])
                or any(self._within(checkpoint, launch) for launch in killed)
            )

    def _make_marks(self) -> None:
        """Record what identifies the run after a move: its dated checkpoints and event files."""
        for entry in self._listed:
            if entry["created_at"] is not None:
                name = self._run_name(entry)
                key = f"{self._name} {entry['step']} {entry['created_at']!r} {name}"
                self.marks.append(Mark(key=key, at=entry["created_at"], run_name=name))
        for position, launch in enumerate(self._launches):
            if launch.key in self._logged:
                names = [self._run_name(entry) for entry in self._saved_by(position)]
                names += [self._found.run_name] if launch is self._described else []
                name = next(filter(None, names), None)
                self.marks.append(Mark(key=launch.key, at=launch.started_at, run_name=name))

    def _run_name(self, entry: Listed) -> str | None:
        """Return the run's name as it stands in a checkpoint's path in the status file."""
        return split_listed(self._name, entry["paths"][0])[0] if entry["paths"] else None

    def _init_path(self, launch: Launch) -> str | None:
        """Return the path that a launch loaded. Its own log outranks the configuration."""
        return words((self._logged.get(launch.key) or launch.settings).get("init_path"))

    def _references(self) -> list[Reference]:
        """Return the parents that the logs, the configuration or the command line name."""
        references = []
        for log in self.logs:
            if loaded := words(self._logged[log.key].get("init_path")):
                launch = next(launch for launch in self._launches if launch.key == log.key)
                reference = self._reference(loaded, log.path, "init_path", launch)
                if launch is self._described and self._configured_parent() is not None:
                    reference.reason += f" (also in {CONFIGURATION})"
                references.append(reference)
        described = self._described
        if described is None or not self._logged.get(described.key):
            if (configured := self._configured_parent()) is not None:
                references.append(self._reference(*configured, described))
        flagged = _INITIALIZE_FLAG.search(self._found.command)
        if flagged and self._found.resumed and self._launches[:1] and self._launches[0].resumed:
            reason = "--initialize-from, repeated on a resume; the first launch left no log"
            hint = self._reference(self._beside(flagged[1]), TIMERS, reason, None)
            hint.certain = hint.continues = False
            references = references or [hint]
        own_name = [self._found.run_name, self._name]
        # Resuming from its own folder is an ordinary resume.
        return [r for r in references if not (r.continues and _folders(r.text)[-2:] == own_name)]

    def _configured_parent(self) -> tuple[str, str, str] | None:
        """Return the path that the metadata's launch loaded, with its file and setting."""
        settings = self._found.behavior_settings(self._name)
        named = words(self._found.options.get("initialize_from"))
        if loaded := words(settings.get("init_path")):
            return loaded, CONFIGURATION, "initialize_from" if named else "init_path"
        flagged = _INITIALIZE_FLAG.search(self._found.command)
        if self._found.configuration is None and flagged and not self._found.resumed:
            return self._beside(flagged[1]), TIMERS, "--initialize-from"
        numbers = re.findall(r"\d+", self._found.versions().get("mlagents", ""))[:2]
        version = tuple(map(int, numbers))
        is_old = bool(version) and version < _RECORDS_INIT_PATH
        if named is None or (self._found.resumed and not is_old):
            return None
        unlisted = bool(self._found.configured) and self._name not in self._found.configured
        if version >= _RECORDS_INIT_PATH and ("init_path" in settings or unlisted):
            return None
        return self._beside(named), CONFIGURATION, "initialize_from"

    def _beside(self, run: str) -> str:
        """Return the path that this behavior's folder would have in a sibling run."""
        return f"{words(self._found.options.get('results_dir')) or 'results'}/{run}/{self._name}"

    def _reference(self, loaded: str, source: str, reason: str, launch: Launch | None) -> Reference:
        """Make the reference for a path that a launch loaded."""
        is_folder = not loaded.endswith((".pt", ".ckpt"))
        named = words(self._found.options.get("initialize_from"))
        results = path_parts(words(self._found.options.get("results_dir")) or "results")[-1:]
        if (
            launch is self._described
            and named
            and path_parts(named)[-1:] == _folders(loaded)[-2:-1]
        ):
            reason = "initialize_from"
        return Reference(
            text=loaded,
            path=f"{loaded}/checkpoint.pt" if is_folder else None,
            source=source,
            reason=reason,
            launch=launch.key if launch else None,
            at=launch.started_at if launch else None,
            step=_step_in(loaded),
            continues=bool(launch.resumed if launch else self._found.resumed),
            rolling=_step_in(loaded) is None and (is_folder or loaded.endswith("checkpoint.pt")),
            sibling=reason.startswith(("initialize", "--")) or path_parts(loaded)[:1] == results,
        )

    def _origin(self) -> Origin:
        """Return the evidence that training started from another model: the normalizer's count, and
        the first step."""
        origin = Origin()
        offsets = {
            c.counters["normalizer"] - (c.step or 0)
            for c in self._own
            if "normalizer" in c.counters
        }
        if len(offsets) == 1:
            origin.inherited["normalizer"] = offsets.pop()
        if not self._launches:
            return origin
        first = self._launches[0]
        settings = first.settings
        origin.cold = (
            first.resumed is False and "init_path" in settings and not self._init_path(first)
        )
        every = setting(settings, "summary_freq")
        older = any((c.created_at or math.inf) < (first.started_at or 0) for c in self._own)
        pruned = len(self._listed) >= (setting(settings, "keep_checkpoints") or 5)
        if first.resumed and not older and first.first_logged_step and every:
            window = (first.first_logged_step - every, first.first_logged_step)
            # Where entries were pruned, the run may have begun in its own folder after all.
            kept = any(window[0] <= (c.step or 0) <= window[1] for c in self._own)
            origin.resumed_between = window if kept or not pruned else None
        return origin


def _set_apart(launch: Launch) -> None:
    """Keep an `--inference` launch out of training's steps and curves."""
    launch.start_step = launch.first_logged_step = launch.last_step = None
    launch.curves = [replace(curve, name=f"Inference/{curve.name}") for curve in launch.curves]


def _step_in(path: str) -> int | None:
    """Return the step in the name at the end of a path."""
    name = "".join(path_parts(path)[-1:])
    return numbered_step(name.rpartition("-")[0], name)


def _folders(path: str) -> list[str]:
    """Split a path into its folders' names, without a checkpoint file at its end."""
    parts = path_parts(path)
    return parts[:-1] if path.endswith((".pt", ".ckpt")) else parts
