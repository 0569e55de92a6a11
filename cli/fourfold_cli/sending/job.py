"""What `send` or `label` was asked to do, and which of the file's columns that takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import click

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.reader import family
from fourfold_cli.files.source import Source


@dataclass(frozen=True)
class SendJob:
    monitor: str
    file: str
    labels_only: bool
    columns: Mapping[str, str]
    """The columns that the user named, by role."""
    again: bool = False
    retract: bool = False
    shadow: bool = False
    replace: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: str | None = None
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        used = set(map(family, self.columns))
        declared = {"class": self.classes or None, "positive": self.positive}
        used |= {k for k, v in (declared | {"threshold": self.threshold}).items() if v is not None}
        used |= {"retract"} if self.retract else set()
        ranking = {"list", "item", "rank", "relevance", "event"}
        if used & ranking and not {"list", "item"} <= used:
            raise click.UsageError("ranked lists need both --list and --item")
        if self.ranked and (others := used - ranking - {"score", "time", "segment", "retract"}):
            raise click.UsageError(f"ranked lists take no --{min(others)}")
        for clash in ("rank score", "score class-score", "relevance event"):
            if set(clash.split()) <= used:
                raise click.UsageError("give --{} or --{}, not both".format(*clash.split()))
        if self.retract and (needless := used & {"label", "relevance", "event"}):
            raise click.UsageError(f"--retract takes no --{min(needless)}")
        if both := [key for key in self.tags if f"segment:{key}" in self.columns]:
            raise click.UsageError(f"{both[0]} is both a --tag and a --segment")
        if self.replace and not used & {"id", "list"}:
            raise click.UsageError("--replace needs --id, to find the rows that it replaces")

    def shadow_version(self, existing: pb.Monitor) -> str | None:
        """With --shadow, the version that a tag names."""
        if not self.shadow:
            return None
        key = existing.version_key if existing.HasField("version_key") else "version"
        if not key:
            raise click.UsageError(f"{self.monitor} has no version key, and so takes no --shadow")
        if not self.tags.get(key):
            raise click.UsageError(f"--shadow needs a version, such as --tag {key}=2")
        return self.tags[key]

    @property
    def ranked(self) -> bool:
        return "list" in self.columns

    @property
    def class_scores(self) -> list[str]:
        return [role.partition(":")[2] for role in self.columns if family(role) == "class-score"]

    def defaults(self) -> list[str]:
        """The roles that a column of the same name takes without an option."""
        if self.retract:
            roles = [] if self.ranked else ["id"]
        elif self.labels_only and self.ranked:
            roles = [] if "event" in self.columns else ["relevance"]
        elif self.labels_only:
            roles = ["id", "label"]
        elif self.ranked:
            roles = ["relevance"] if "rank" in self.columns else ["score", "relevance"]
        else:
            roles = ["label", "predicted"] if self.class_scores else ["score", "label", "predicted"]
        return [role for role in roles if role not in self.columns]

    def locate(self, source: Source) -> dict[str, int]:
        """The position of each role's column."""
        positions = {}
        for role, name in self.columns.items():
            if (position := source.find(name)) is None:
                raise source.lacks(f"there is no column {name!r} for --{family(role)}")
            positions[role] = position
        taken = {at for role, at in positions.items() if family(role) != "segment"}
        for role in self.defaults():
            if (position := source.find(role)) is not None and position not in taken:
                positions[role] = position
            elif self.labels_only:
                raise source.lacks(f"there is no column {role!r}; name one with --{role}")
        outputs = ["score", "rank"] if self.ranked else ["score", "predicted", "class-score"]
        if not self.labels_only and not set(outputs) & set(map(family, positions)):
            choices = " or ".join(f"--{role}" for role in outputs)
            raise source.lacks(f"there is no column 'score'; name one with {choices}")
        return dict(sorted(positions.items()))
