"""Names the groups of a ranking by what sets them apart, for tables and figures."""

from collections.abc import Sequence
from typing import Any

from registry.base.wording import list_some, short_keys, short_value

#: With more settings that vary, a label would be longer than the names of its runs.
_MOST_SETTINGS = 6


def varying_names(groups: Sequence[Any]) -> dict[str, str]:
    """Map each key whose value differs between these groups to its shortest name."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return short_keys(k for k in keys if len({group.settings.get(k) for group in groups}) > 1)


def group_columns(groups: Sequence[Any]) -> dict[str, list[str]]:
    """Return the columns that tell groups apart: settings and parent, or else their runs."""
    columns = {
        name: [short_value(group.settings.get(key)) for group in groups]
        for key, name in varying_names(groups).items()
    }
    if len(columns) > _MOST_SETTINGS:
        columns = {}
    if len({group.parent for group in groups}) > 1:
        columns["parent"] = [group.parent or "none known" for group in groups]
    if len(set(zip(*columns.values(), strict=True))) < len(groups):
        columns["runs"] = [list_some([each.ref for each in group.measured], 1) for group in groups]
    return columns


def group_labels(groups: Sequence[Any]) -> list[str]:
    """Return a label for each group, such as "lr=0.1, wd=0.01"."""
    columns = group_columns(groups)
    return [
        ", ".join(
            cells[at] if name == "runs" else f"{name}={cells[at]}"
            for name, cells in columns.items()
        )
        for at in range(len(groups))
    ]


def scale_label(row: Any) -> str:
    """Name what the runs of a `Group` or an `Effect` share, beside their metric."""
    parts = (row.project, row.framework, row.behavior, row.task, row.objective)
    return ", ".join(filter(None, parts))
