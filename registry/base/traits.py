"""What the rest of the registry must know of a trainer. Its ingestor declares it."""

import fnmatch
import re
from dataclasses import dataclass
from functools import lru_cache

_SEEDS = ("seed", "*_seed", "random_state", "*_random_state")
_FOLDERS = "out output log logging save result results work run ckpt checkpoint"
#: Names that mean the same whoever wrote the config.
_BOOKKEEPING = (
    *("/name", "/id", "/version", "/phase", "/timestamp", "/wandb.*", "/hydra.*"),
    *("command_line", "debug", "verbose", "device", "local_rank", "force"),
    *(
        f"{thing}_{what}"
        for thing in ("run", "exp", "experiment", "job")
        for what in ("id", "name")
    ),
    *(f"{thing}{joint}dir" for thing in _FOLDERS.split() for joint in ("", "_")),
    *("output_path", "log_path", "save_path", "init_from", "load_checkpoint"),
    *("resume", "resume_from", "resume_from_checkpoint", "resume_path"),
    *("keep_checkpoints", "checkpoint_interval", "save_interval", "save_freq"),
    *("/save_steps", "logging_steps", "save_total_limit", "report_to", "wandb_*", "use_wandb"),
    # The machine and the job. A number of GPUs or workers can change the result, and is not here.
    *("gpu", "gpu_id", "gpu_ids", "gpu_index", "gpu_name", "device_id", "device_ids", "cuda"),
    *("cuda_device", "cuda_visible_devices", "host", "hostname", "/node", "node_name", "nodelist"),
    *("slurm_*", "slurm.*", "pbs_*", "lsb_*", "jobid", "array_task_id", "/pid"),
    *(
        "node_rank",
        "global_rank",
        "master_addr",
        "master_port",
        "dist_url",
        "dataloader_num_workers",
    ),
)
_LENGTHS = (
    *(f"{how}_{unit}" for how in ("max", "total") for unit in ("steps", "epochs", "iterations")),
    *("total_timesteps", "max_iters", "/epochs", "/num_epochs"),
)
_TASKS = ("env_id", "env_name", "gym_id", "/env", "/environment", "task_name")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Facts about a trainer that the other packages need, declared by its ingestor.

    A pattern matches a setting's dotted key or any end of it, or with a leading /, only the whole
    key. It may have the wildcards of `fnmatch`.
    """

    #: Patterns of names, folders, parents and logging: they differ between runs of one experiment.
    bookkeeping: tuple[str, ...] = ()
    #: Patterns of how long to train, which a resume may raise.
    lengths: tuple[str, ...] = ()
    #: Patterns of the environment that it trains in. Scores from two of them don't compare.
    tasks: tuple[str, ...] = ()
    #: The value of a seed that the trainer drew itself.
    unset_seed: str | None = None
    #: A counter in its checkpoints that rises by one with each step, and survives a warm start.
    step_counter: str | None = None
    #: The setting that gives the steps between two checkpoints.
    save_interval: str | None = None
    #: The name of the file that is overwritten at every save.
    latest_file: str | None = None
    #: The file that holds the log which a resume copies.
    history_file: str | None = None
    #: Its marks carry the run's name, so a run whose marks carry none may have been renamed.
    marks_have_names: bool = False
    #: Settings that give the folder which the run was written to. The first that it has counts.
    folder_settings: tuple[str, ...] = ()
    #: A resume opens a new folder beside that of the run which it goes on from.
    resumes_beside: bool = False
    #: Patterns of the metrics that give the current lesson of a curriculum.
    lesson_metrics: tuple[str, ...] = ()
    #: Patterns of the metrics that give a self-play rating.
    rating_metrics: tuple[str, ...] = ()
    #: The setting that gives the self-play rating to begin with, and its default.
    initial_rating: tuple[str, float] | None = None

    def is_bookkeeping(self, key: str) -> bool:
        """Return whether a setting only names, places or logs a run, and does not affect it."""
        return matches(key, _BOOKKEEPING) or matches(key, self.bookkeeping)

    def is_length(self, key: str) -> bool:
        """Return whether a setting says how long to train."""
        return matches(key, _LENGTHS) or matches(key, self.lengths)

    def is_task(self, key: str) -> bool:
        """Return whether a setting names the environment that the run trains in."""
        return matches(key, _TASKS) or matches(key, self.tasks)

    def is_seed(self, key: str) -> bool:
        return matches(key, _SEEDS)

    def is_lesson(self, metric: str) -> bool:
        """Return whether a metric is the number of a curriculum's lesson."""
        return matches(metric, self.lesson_metrics)

    def is_rating(self, metric: str) -> bool:
        """Return whether a metric is a self-play rating, such as Elo."""
        return matches(metric, self.rating_metrics)


@lru_cache(maxsize=65536)
def matches(key: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a dotted key fits one of these patterns, in any letter case."""
    return bool(patterns) and bool(_compile_patterns(patterns).match(key))


@lru_cache
def _compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Join globs into one regex. Each matches the end of a dotted key, or with `/` all of it."""
    anchored = [p[1:] if p.startswith("/") else p for p in patterns]
    ends = [f"*.{pattern}" for pattern in patterns if not pattern.startswith("/")]
    return re.compile("|".join(map(fnmatch.translate, anchored + ends)), re.IGNORECASE)
