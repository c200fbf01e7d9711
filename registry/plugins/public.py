"""The public names of `registry.plugins`."""

from registry.base.locations import folded, path_parts
from registry.base.masking import masked
from registry.base.traits import Traits
from registry.curves.metrics import Direction
from registry.errors import FormatError
from registry.formats.documents import read_json, read_yaml
from registry.formats.tables import read_csv, read_json_lines, read_npz
from registry.formats.text import decode, read_head, searchable
from registry.formats.wandb import WandbLog, read_wandb_log
from registry.plugins.common import launches_from_logs, read_run
from registry.plugins.configs import named_parents, read_config
from registry.plugins.events import EventLog
from registry.plugins.files import Model, RunFiles
from registry.plugins.folder import Folder
from registry.plugins.ingestor import Ingestor, Ties
from registry.plugins.launches import Row, launches_from_rows
from registry.plugins.records import (
    Behavior,
    Checkpoint,
    Curve,
    Evaluation,
    File,
    History,
    Launch,
    Mark,
    OptimizerGroup,
    Origin,
    Provenance,
    Reference,
    Run,
    Status,
)
from registry.plugins.scoring import choose_score
from registry.plugins.tracking import saved_models

__all__ = [
    "Behavior",
    "Checkpoint",
    "Curve",
    "Direction",
    "Evaluation",
    "EventLog",
    "File",
    "Folder",
    "FormatError",
    "History",
    "Ingestor",
    "Launch",
    "Mark",
    "Model",
    "OptimizerGroup",
    "Origin",
    "Provenance",
    "Reference",
    "Row",
    "Run",
    "RunFiles",
    "Status",
    "Ties",
    "Traits",
    "WandbLog",
    "choose_score",
    "decode",
    "folded",
    "launches_from_logs",
    "launches_from_rows",
    "masked",
    "named_parents",
    "path_parts",
    "read_config",
    "read_csv",
    "read_head",
    "read_json",
    "read_json_lines",
    "read_npz",
    "read_run",
    "read_wandb_log",
    "read_yaml",
    "saved_models",
    "searchable",
]
