"""What a file says about its monitor's classes."""

import re
from collections import Counter
from itertools import islice

import pyarrow.compute as pc

from fourfold.classes import infer_classes, plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import to_name
from fourfold_cli.files.reader import Reader
from fourfold_cli.files.source import Unreadable
from fourfold_cli.files.text import MISSING, as_text
from fourfold_cli.sending.job import SendJob
from fourfold_server.classes import truth
from fourfold_server.limits import CLASSES
from fourfold_server.names import listed

# How numpy.savetxt writes 1.
EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
NUMBER = re.compile(r"[-+\d.,eE]+")


class ClassNames:
    """Reads NA and the like as no value, and 1.0e+00 as 1, unless a class has that very name."""

    def __init__(self, job: SendJob, existing: pb.Monitor) -> None:
        self.declared = {*job.classes, *job.class_scores, job.positive, *existing.classes}
        self.are_listed = bool(job.classes or job.class_scores)
        self.seen_missing: set[str] = set()

    def add_predicted(self, reader: Reader) -> None:
        """Takes NA for a class if the model predicts it, among others that are words."""
        if "predicted" in reader.positions:
            names: set[str] = set()
            for (column,) in reader.scan(["predicted"]):
                names.update(as_text(column.unique()).to_pylist())
                if len(names) > 4 * CLASSES:
                    return
            others = names - MISSING - {""}
            words = [name for name in others if truth(name) is None and not NUMBER.fullmatch(name)]
            # A model with one score has two classes, and NA can only be the second.
            has_room = len(others) < 2 or not {"score", "confidence"} & set(reader.positions)
            if words and has_room and not self.are_listed:
                self.declared |= names & {"NA", "N/A"}

    def __call__(self, name: str) -> str:
        if name in self.declared:
            return name
        if name in MISSING:
            self.seen_missing.add(name)
            return ""
        return to_name(float(name)) if EXPONENT.fullmatch(name) else name


def classes_to_declare(job: SendJob, reader: Reader, names: ClassNames, is_new: bool) -> list[str]:
    """The classes to declare for the monitor, or none if the server can tell them by itself.

    The answer does not depend on `is_new`, so that a second run sends the very same batches.
    """
    if job.label_type in ("number", "list"):
        return list(job.classes)
    if job.classes or job.class_scores or job.positive or job.ranked or job.labels_only:
        return list(job.classes)
    if {"score", "confidence"} & set(reader.positions):
        found = _survey(reader, names, whole_file=False) if is_new else []
        # One stray name among 0 and 1 is a bad row. Anything else would make a useless monitor.
        meanings = {truth(name) for name in found}
        if None in meanings and len(meanings) < 3:
            raise Unreadable(
                f"its classes are {listed(found)}; say which one the score is for with "
                "--positive, or give each class a --class-score"
            )
        return []
    found = _survey(reader, names, whole_file=True)
    if not infer_classes(map(plain, found)):
        return []
    return found


def _survey(reader: Reader, names: ClassNames, whole_file: bool) -> list[str]:
    """The classes, each in its commonest spelling."""
    roles = [role for role in ("label", "predicted") if role in reader.positions]
    rows = Counter[str]()
    for columns in islice(reader.scan(roles), None if whole_file else 1) if roles else ():
        for column in columns:
            values, counts = pc.value_counts(as_text(column)).flatten()
            rows.update(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
        if len(rows) > 4 * CLASSES:
            raise Unreadable(f"it has over {CLASSES:,} classes; are those the right columns?")
    spellings: dict[str, str] = {}
    for written, _ in rows.most_common():
        if name := names(written):
            spellings.setdefault(plain(name), name)
    return sorted(spellings.values(), key=lambda name: name.zfill(20) if name.isdigit() else name)
