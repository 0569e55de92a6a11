"""Monitors declared in YAML or JSON."""

from pathlib import Path

import click
import yaml

from fourfold.messages import to_message
from fourfold.v1 import metrics_pb2 as pb


def read_monitors(path: Path) -> list[pb.Monitor]:
    """Reads one monitor, a list of them, or several documents."""
    try:
        documents = [d for d in yaml.safe_load_all(path.read_bytes()) if d is not None]
        entries = [e for d in documents for e in (d if isinstance(d, list) else [d])]
        return [to_message(pb.Monitor, entry) for entry in entries]
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise click.ClickException(f"{path}: {' '.join(str(error).split())}") from error
