"""What `send`, `label` or `consume` was asked to do, and which of the file's columns that takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import click

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.formats import Trec, plain
from fourfold_cli.files.ids import IdType
from fourfold_cli.files.reader import NUMBERS, LabelType, Spelling, family
from fourfold_cli.files.source import Source
from fourfold_cli.files.text import MISSING, as_text
from fourfold_cli.files.vectors import split_index

CLASHES = ["rank score", "score class-score", "relevance event", "label value"]
CLASHES += ["score confidence", "class-score confidence", "label class-label", "class-label value"]
# By the column that a monitor takes its labels in.
LABEL_TYPES: dict[str, LabelType] = {"label_values": "number", "label_counts": "list"}
OUTPUTS = ("score", "predicted", "rank")


@dataclass(frozen=True)
class SendJob:
    monitor: str
    labels_only: bool
    columns: Mapping[str, str]
    """The columns that the user named, by role."""
    again: bool = False
    value: str | None = None
    """The label of every id."""
    format: Literal["trec"] | None = None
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
    label_type: LabelType | None = None
    empty_label: Literal["none", "unknown"] | None = None
    id_type: IdType | None = None

    def __post_init__(self) -> None:
        if self.format:
            if named := set(self.columns) - {"list", "item"}:
                raise click.UsageError(f"--format trec takes no --{family(min(named))}")
            object.__setattr__(self, "columns", {"list": "list", "item": "item"})
        used = set(map(family, self.columns))
        used |= set() if self.value is None else {"value"}
        declared = {"class": self.classes or None, "positive": self.positive}
        used |= {k for k, v in (declared | {"threshold": self.threshold}).items() if v is not None}
        used |= {"retract"} if self.retract else set()
        ranking = {"list", "item", "rank", "relevance", "event"}
        if used & ranking and not {"list", "item"} <= used:
            raise click.UsageError("ranked lists need both --list and --item")
        if self.ranked and (others := used - ranking - {"score", "time", "segment", "retract"}):
            raise click.UsageError(f"ranked lists take no --{min(others)}")
        if self.value is not None and not self.value.strip():
            raise click.UsageError("--value is empty; to take labels back, use --retract")
        for clash in CLASHES:
            if set(clash.split()) <= used:
                raise click.UsageError("give --{} or --{}, not both".format(*clash.split()))
        if self.retract and (
            needless := used & {"label", "relevance", "event", "value", "class-label"}
        ):
            raise click.UsageError(f"--retract takes no --{min(needless)}")
        if both := [key for key in self.tags if f"segment:{key}" in self.columns]:
            raise click.UsageError(f"{both[0]} is both a --tag and a --segment")
        if self.replace and not used & {"id", "list"}:
            raise click.UsageError("--replace needs --id, to find the rows that it replaces")

    def for_monitor(self, described: pb.GetMonitorResponse | None) -> SendJob:
        """The job with the type of label that its monitor takes, if that is known."""
        if self.label_type or not (described and described.monitor.kind):
            return self
        return replace(self, label_type=LABEL_TYPES.get(described.label_column, "class"))

    def spelling(self, existing: pb.Monitor) -> Spelling:
        classes = (*self.classes, *self.class_scores, *existing.classes)
        return Spelling(
            self.decimal,
            self.date_order,
            self.timezone,
            self.label_type,
            self.empty_label,
            classes,
            self.id_type,
        )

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

    @property
    def trec_columns(self) -> tuple[str, ...]:
        return () if not self.format else Trec.JUDGEMENTS if self.labels_only else Trec.RUN

    @property
    def wanted(self) -> list[str]:
        """The names to look for in a header."""
        named = [split_index(name)[0] for name in self.columns.values()]
        return [*named, *self.columns.values(), *self.defaults()]

    def defaults(self) -> list[str]:
        """The roles that a column of the same name takes without an option."""
        if self.retract or self.value:
            roles = [] if self.ranked else ["id"]
        elif self.labels_only and self.ranked:
            roles = [] if "event" in self.columns else ["relevance"]
        elif self.labels_only:
            roles = ["id", "label"]
        elif self.ranked:
            roles = ["relevance"] if "rank" in self.columns else ["score", "relevance"]
        else:
            is_scored = self.class_scores or "confidence" in self.columns
            roles = ["label", "predicted"] if is_scored else ["score", "label", "predicted"]
        given = {*self.columns, *["label"] * ("class-label" in map(family, self.columns))}
        given |= {"predicted"} if self.label_type in ("number", "list") else set()
        return [role for role in roles if role not in given]

    def locate(self, source: Source) -> tuple[dict[str, int], dict[str, int]]:
        """The position of each role's column, and the element for those named as `vector[1]`."""
        positions, elements = {}, {}
        for role, name in self.columns.items():
            vector, index = split_index(name)
            if (position := source.find(name)) is None and family(role) in NUMBERS:
                position, elements[role] = source.find(vector), index or 0
            if position is None:
                raise source.lacks(f"there is no column {name!r} for --{family(role)}")
            positions[role] = position
        taken = {at for role, at in positions.items() if family(role) != "segment"}

        def take(role: str) -> bool:
            if (position := source.find(role)) is not None and position not in taken:
                positions.setdefault(role, position)
            return role in positions

        for role in self.defaults():
            is_needed = self.labels_only or (role == "predicted" and "confidence" in positions)
            if not take(role) and is_needed:
                raise source.lacks(f"there is no column {role!r}; name one with --{role}")
        is_unscored = self.label_type == "number" and not (self.labels_only or "score" in positions)
        if is_unscored and take("predicted"):  # A predicted number is sent as a score.
            positions["score"] = positions.pop("predicted")
        # Beside a model's output, it is as likely to be the time of the prediction.
        has_outputs = set(OUTPUTS) & set(map(plain, source.names))
        if self.labels_only and "time" not in positions and not has_outputs:
            take("time")
        may_take_id = not self.ranked and "id" not in positions and source.find("id") is not None
        # Beside labels, it may be a row number that the next file repeats.
        if may_take_id and not _has_labels(source, positions):
            take("id")
        outputs = ["score", "rank"] if self.ranked else ["score", "predicted", "class-score"]
        if not self.labels_only and not set(outputs) & set(map(family, positions)):
            choices = " or ".join(f"--{role}" for role in outputs)
            raise source.lacks(f"there is no column 'score'; name one with {choices}")
        return dict(sorted(positions.items())), elements


def _has_labels(source: Source, positions: Mapping[str, int]) -> bool:
    labels = [at for role, at in positions.items() if family(role) in ("label", "class-label")]
    chunks = source.chunks(labels, lambda row, reason: None) if labels else ()
    columns = (as_text(column).unique() for chunk in chunks for column in chunk.columns)
    return any(set(column.to_pylist()) - MISSING - {""} for column in columns)
