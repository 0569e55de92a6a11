"""Monitors declared in YAML or JSON."""

from typing import Any, BinaryIO

import click
import yaml
from google.protobuf.json_format import MessageToDict

from fourfold.messages import to_message
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import to_name


class _Loader(yaml.SafeLoader):
    """Keeps the spelling of names: YAML would read a class NO as false, and 007 as 7."""


def _as_written(loader: _Loader, node: yaml.ScalarNode) -> Any:
    value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    return value if to_name(value) == node.value else node.value


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _as_written)


def read_monitors(file: BinaryIO) -> tuple[list[pb.Monitor], list[tuple[str, str]]]:
    """Reads one monitor, a list of them, or several documents.

    Returns those that can be read, and the name of each other entry with what is wrong with it.
    """
    try:
        documents = [d for d in yaml.load_all(file, _Loader) if d is not None]
        entries = [e for d in documents for e in (d if isinstance(d, list) else [d])]
        if not all(isinstance(entry, dict) and "name" in entry for entry in entries):
            raise ValueError("each monitor must be a mapping with a name")
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise click.ClickException(f"{file.name}: {' '.join(str(error).split())}") from error
    monitors, faults = [], []
    for entry in entries:
        try:
            monitors.append(to_message(pb.Monitor, entry))
        except (ValueError, TypeError) as error:
            faults.append((str(entry["name"]), " ".join(str(error).split())))
    return monitors, faults


def write_monitor(monitor: pb.Monitor) -> str:
    settings = MessageToDict(monitor, preserving_proto_field_name=True)
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
