"""The files that a command's paths stand for: each one named, and all those in a folder."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import click

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    """A file, and the columns that folders such as `country=DE` give all its rows."""

    path: str
    constants: Mapping[str, str] = {}

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else self.path


def expand(paths: Sequence[str]) -> list[Part]:
    """The files in order. One that is reached twice is taken once."""
    parts: dict[Path, Part] = {}
    for name in paths:
        is_folder = name != "-" and Path(name).is_dir()
        if not (found := list(_within(Path(name))) if is_folder else [Part(name)]):
            raise click.ClickException(f"{name}: the folder has no data files")
        for part in found:
            parts.setdefault(Path(part.path).resolve(), part)
    return list(parts.values())


def _within(folder: Path) -> Iterator[Part]:
    """Leaves out what Spark and others put beside the data: `_SUCCESS`, `.crc`, empty parts."""
    for path in sorted(folder.rglob("*")):
        steps = path.relative_to(folder).parts
        is_hidden = any(step.startswith((".", "_")) and "=" not in step for step in steps)
        if path.is_file() and path.stat().st_size and not is_hidden:
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            yield Part(str(path), {k: "" if v == HIVE_NULL else v for k, v in pairs})
