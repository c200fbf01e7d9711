"""CleanRL: `runs/<env>__<script>__<seed>__<time>/`, with its settings as a table in the log.

A folder is claimed by that table, by its name or by a `.cleanrl_model`. The score is the episodic
return, and the status compares the step with `total_timesteps`.
"""

import re
from collections.abc import Collection

from registry.plugins import Checkpoint, Folder, Run, RunFiles, Traits, configs, layout
from registry.plugins.common import read_run
from registry.plugins.fields import whole
from registry.plugins.saves import read_or_hash
from registry.plugins.signatures import signature

_NAME = re.compile(r".+__.+__\d+__\d{10}")
_SETTING = re.compile(r"^\|(\w[^|\n]*)\|(.*)\|$", re.MULTILINE)
_MODEL = ".cleanrl_model"
_RETURNS = ("charts/episodic_return", "charts/avg_episodic_return", "charts/episode_reward")
_EVENTS_SIGNATURE = signature(b"hyperparameters", b"|param|value|", within=512)
#: The scripts that learn off-policy log their losses at this interval.
_LOG_INTERVAL = 100


class CleanRL:
    name = "cleanrl"
    version = 1
    traits = Traits(
        bookkeeping=(
            *("/track", "/wandb_project_name", "/wandb_entity", "/capture_video", "/cuda"),
            *("/save_model", "/upload_model", "/hf_entity", "/num_iterations", "/num_updates"),
        )
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the CleanRL run in a folder, or None if it holds none."""
        logs = folder.event_files()
        is_named = _NAME.fullmatch(folder.name) or any(n.endswith(_MODEL) for n in folder.files)
        if logs and (is_named or folder.peek(logs[0], _EVENTS_SIGNATURE)):
            return layout.all_parts(folder)
        return None

    def read(self, files: RunFiles) -> Run:
        """Read a run's curves and models, with the settings that CleanRL logged as a table."""
        run = read_run(files)
        run.framework, [behavior] = self.name, run.behaviors
        logs = files.event_logs()
        tables = [t for log in logs for tag, t in log.texts.items() if "hyperparameters" in tag]
        stated = dict(_SETTING.findall(tables[-1])[1:]) if tables else {}
        settings = behavior.settings = behavior.settings | stated
        behavior.trainer = stated.get("exp_name")
        behavior.references += configs.named_parents(files, logs[-1].path, stated) if stated else []
        if score := next((tag for tag in _RETURNS for log in logs if tag in log.steps), None):
            behavior.score_curve, behavior.score_direction = score, "max"
        if behavior.launches:
            behavior.launches[-1].settings = settings
        # On-policy scripts round their length down to whole batches.
        total = whole(settings.get("total_timesteps"))
        batch = whole(settings.get("batch_size")) if "num_steps" in settings else None
        end = total and (total - total % batch if batch else total)
        if end and behavior.launches:
            reached = behavior.launches[-1].last_step or 0
            run.exited = reached >= (end if batch else max(end - _LOG_INTERVAL, 1))
            run.status = "finished" if run.exited else "stopped"
        for path in (path for path in files.paths if path.endswith(_MODEL)):
            saved = [read_or_hash(files, path).file]
            step = end if run.exited else None
            behavior.checkpoints.append(Checkpoint(step=step, files=saved, is_final=run.exited))
        return run
