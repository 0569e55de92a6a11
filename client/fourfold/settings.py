"""Which of a monitor's settings a change names."""

from collections.abc import Iterable, Mapping
from typing import Any

from fourfold.v1 import metrics_pb2 as pb

SETTINGS_WITH_PARTS = ("costs", "cost_matrix", "ranking", "gauges")
"""Each part of these is a setting of its own. Any other setting is changed whole."""

ADDING = "+"
"""At the end of the path of a map or of a cost matrix's entries: keep those that are not given."""


def named_paths(settings: Mapping[str, Any]) -> list[str]:
    """The paths of the settings that are given. None gives none.

    >>> named_paths({"threshold": 0.3, "costs": {"fp": 4}, "gates": [], "silence": None})
    ['threshold', 'costs.fp', 'gates']
    """
    paths = []
    for name, value in settings.items():
        if name in SETTINGS_WITH_PARTS and isinstance(value, Mapping) and value:
            parts = [part for part in value if value[part] is not None]
            if name == "cost_matrix":  # Its cells may be given as {actual: {predicted: cost}}.
                cells = "entries" + ADDING * ("entries" not in parts)
                parts = [cells if isinstance(value[part], Mapping) else part for part in parts]
            paths += [f"{name}.{part}" for part in dict.fromkeys(parts)]
        elif value is not None:
            paths.append(name)
    return paths


def change_request(
    monitor: pb.Monitor, paths: Iterable[str], dry_run: bool, confirm: bool
) -> pb.ApplyMonitorRequest:
    """A request that changes only the settings at these paths, even if there are none."""
    request = pb.ApplyMonitorRequest(monitor=monitor, dry_run=dry_run, confirm=confirm)
    request.update_mask.SetInParent()
    request.update_mask.paths.extend(paths)
    return request
