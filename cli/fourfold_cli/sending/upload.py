"""Sends files so that running the command again counts nothing twice."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import xxhash
from rich.progress import Progress

from fourfold import Client, Error, Monitor, Refused, SendResult, Unavailable
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.formats import Delimited
from fourfold_cli.files.lists import gather
from fourfold_cli.files.paths import expand
from fourfold_cli.files.reader import ParsedRows, Reader
from fourfold_cli.files.rejections import ROWS_PER_FILE, Rejections, RowNumbers
from fourfold_cli.files.source import Source, Unreadable, naming, open_source, open_text
from fourfold_cli.files.vectors import holds_pairs
from fourfold_cli.output import Exit
from fourfold_cli.sending import calls
from fourfold_cli.sending.classes import ClassNames, classes_to_declare
from fourfold_cli.sending.confidence import CONFIDENCE_ADVICE, looks_like_confidence, positive_class
from fourfold_cli.sending.growth import History, shortened
from fourfold_cli.sending.job import SendJob
from fourfold_cli.sending.labels import check_labels
from fourfold_cli.sending.summary import notes, print_summary
from fourfold_cli.terminal import console, text
from fourfold_server.classes import truth


class File(NamedTuple):
    """A file that has been checked, with all that was settled about it."""

    reader: Reader
    names: ClassNames
    classes: list[str]
    base: int
    """What is added to its rows' numbers, to tell them from those of other files."""
    copy: int
    """How many of the command's earlier files have the same content. Parts can, by chance."""


def send_files(client: Client, job: SendJob, paths: Sequence[str]) -> Exit:
    """Checks every file before it sends any."""
    before = calls.describe(client, job.monitor)
    existing, parts = before.monitor if before else pb.Monitor(), expand(paths)
    job = job.for_monitor(before)
    with TemporaryDirectory(prefix="fourfold-") as folder:
        files, copies = [], Counter[str]()
        for place, part in enumerate(parts):
            with naming(part):
                source = open_source(part, Path(folder), job.wanted, job.encoding, job.trec_columns)
                content = f"{source.digest}{part.constants}"
                files.append(_check(job, existing, source, place * ROWS_PER_FILE, copies[content]))
                copies[content] += 1
                _refuse_if_edited(client, job, files[-1])
        total = sum(file.reader.source.rows for file in files)
        with _advice_on_failure(job), _progress(total) as advance:
            sender = _Sender(client, job, existing, Path(folder), advance)
            if job.ranked and not job.labels_only:
                sender.send_lists(files, total)
            else:
                for file in files:
                    sender.send_rows(file)
        after = calls.describe(client, job.monitor) if job.labels_only else before
        found = [note for file in files for note in notes(job, file.reader, file.names, after)]
    result, rejections = sender.result, sender.rejections
    print_summary(job, result, rejections, sender.notes + found, list(map(str, parts)))
    return Exit.FAILED if rejections.count or result.rejected else Exit.OK


def _check(job: SendJob, existing: pb.Monitor, source: Source, base: int, copy: int) -> File:
    lacks_header = job.wanted == ["id"] and source.find("id") is None
    if lacks_header and isinstance(source.format, Delimited) and len(source.format.names) == 1:
        source.format.take_as_headless("id")
    reader = Reader(source, *job.locate(source), job.spelling(existing), job.labels_only)
    check_labels(job, reader)
    if "score" not in job.columns and looks_like_confidence(reader):
        name = reader.converter.names["score"]
        raise Unreadable(f"{CONFIDENCE_ADVICE}. If it is not, say so with --score {name}")
    positive = job.positive or existing.positive
    if positive and not truth(positive) and _scores_are_pairs(reader):
        name = reader.converter.names["score"]
        raise Unreadable(
            f"each score has two numbers; say which is for {positive!r}, as --score '{name}[0]'"
        )
    names = ClassNames(job, existing)
    names.add_predicted(reader)
    classes = classes_to_declare(job, reader, names, is_new=not existing.kind)
    return File(reader, names, classes, base, copy)


def _history(client: Client, job: SendJob, file: File) -> History | None:
    """What has been sent of a text file of predictions, unless all of it is to count anyway."""
    source = file.reader.source
    if not source.text or job.ranked or job.labels_only or job.again or job.replace:
        return None
    how = [job.columns, job.tags, job.timezone, source.part.constants, file.copy]
    return History(client.monitor(job.monitor), source.text, source.digest, source.part.path, how)


def _refuse_if_edited(client: Client, job: SendJob, file: File) -> None:
    history = None if "id" in file.reader.positions else _history(client, job, file)
    if history and history.is_edited():
        raise Unreadable(
            "it has been shortened or edited since it was sent, and has no ids, so rows would "
            "count twice; send only the new or mended rows, or add --again to count them all"
        )


def _scores_are_pairs(reader: Reader) -> bool:
    if "score" not in reader.positions or "score" in reader.converter.elements:
        return False
    return any(map(holds_pairs, next(reader.scan(["score"]), [])))


class _Sender:
    """Uploads files, and adds up what became of their rows."""

    def __init__(
        self,
        client: Client,
        job: SendJob,
        existing: pb.Monitor,
        scratch: Path,
        advance: Callable[[int], None],
    ) -> None:
        self.result, self.rejections, self.notes = SendResult(), Rejections(), list[str]()
        self._client, self._job, self._existing = client, job, existing
        self._scratch, self._advance = scratch, advance

    def send_lists(self, files: Sequence[File], lines: int) -> None:
        """As one upload, since a list's lines may lie in several files."""

        def chunks() -> Iterator[ParsedRows]:
            for file in files:
                with naming(file.reader.source.part):
                    if file.reader.positions.keys() != files[0].reader.positions.keys():
                        raise Unreadable(f"it has other columns than {files[0].reader.source.part}")
                    yield from file.reader.read(self.rejections, file.names, file.base)

        job, gathered = self._job, gather(chunks(), lines, self.rejections, self._advance)
        key = "".join(_key(job, file) for file in files)
        key = key if len(files) == 1 else _hashed(key)
        self._upload(self._monitor([]), key, (calls.of_lists(job, lists) for lists in gathered))

    def send_rows(self, file: File) -> int:
        """Returns the number of the file's last row that was sent."""
        job, source = self._job, file.reader.source
        history, after = _history(self._client, job, file), 0
        has_ids = "id" in file.reader.positions
        if history:
            after = self._rows_sent_before(file, history)
            history.begin(after)
        last_row = after

        def each_call() -> Iterator[calls.Call]:
            nonlocal last_row
            with naming(source.part):
                first = 0 if has_ids else after
                for rows in file.reader.read(self.rejections, file.names, file.base, first):
                    self._advance(len(rows.numbers))
                    if has_ids and after:  # The server tells whether it still holds those with ids.
                        is_named = np.asarray(pc.not_equal(rows.columns["id"], ""))
                        rows = rows.only(is_named | (rows.numbers > file.base + after))
                    call = calls.of_rows(job, self._existing, rows, self.rejections)
                    if len(call.numbers):
                        last_row = max(last_row, int(call.numbers[-1]) - file.base)
                        yield call

        result = self._upload(self._monitor(file.classes), _key(job, file, after), each_call())
        if history and result.accepted:  # One that was rejected whole may be tried again.
            history.end(after, last_row)
        return last_row

    def _rows_sent_before(self, file: File, history: History) -> int:
        """The last row that the file had before it grew. Ends an upload that was cut short."""
        source = file.reader.source
        if (start := history.own_start()) is not None:
            return self._note_growth(file, start)
        if source.text is None or (earlier := history.earlier()) is None:
            return 0
        if earlier.is_cut:
            self.notes.append(
                f"The last line of {source.part} was half-written when it was sent before. Unless "
                "it was rejected, it counts as it then stood."
            )
        if earlier.last_row is None:
            with naming(source.part):
                head = shortened(source.text, earlier.size, self._scratch)
                shorter = open_text(source.part, head, self._job.wanted, ())
                checked = _check(self._job, self._existing, shorter, file.base, file.copy)
            return self.send_rows(checked)
        return self._note_growth(file, earlier.last_row)

    def _note_growth(self, file: File, last_row: int) -> int:
        if last_row and "id" not in file.reader.positions:
            self.notes.append(
                f"{file.reader.source.part} has grown since it was sent, so its rows up to row "
                f"{last_row} were left out, even any that have been removed since. To bring "
                "those back, send them in a file of their own."
            )
        return last_row

    def _monitor(self, classes: Sequence[str]) -> Monitor:
        job = self._job
        return self._client.monitor(
            job.monitor,
            classes=classes,
            positive=positive_class(job, self._existing),
            threshold=job.threshold,
            version=job.shadow_version(self._existing),
            shadow=job.shadow,
            more_classes=bool(classes) and not job.classes,
        )

    def _upload(self, monitor: Monitor, key: str, each_call: Iterable[calls.Call]) -> SendResult:
        numbers = RowNumbers()
        with monitor.upload(key) as upload:
            for call in each_call:
                numbers.extend(call.numbers)
                call.on(upload)
        self.rejections.explain((numbers[row], reason) for row, reason in upload.result.errors)
        for name in (field.name for field in fields(SendResult) if field.name != "errors"):
            setattr(self.result, name, getattr(self.result, name) + getattr(upload.result, name))
        return upload.result


def _key(job: SendJob, file: File, after: int = 0) -> str:
    """The upload's key, from the file's content and how it is read, but not from its name."""
    if job.again or job.replace:  # Replacing counts nothing twice, and may undo a later file.
        return uuid.uuid4().hex
    reader, converter = file.reader, file.reader.converter
    how = [job.labels_only, job.retract, job.tags, job.timezone]
    how += [reader.positions, converter.marks, converter.spelling.date_order]
    rarer = [job.value, converter.elements, reader.source.part.constants, file.copy, after]
    rarer += [job.empty_label, any(converter.id_marks.values())]
    how += rarer if any(rarer) else []
    return _hashed(json.dumps([reader.source.digest, how], sort_keys=True))


def _hashed(identity: str) -> str:
    return "file-" + xxhash.xxh3_128_hexdigest(identity.encode())


@contextmanager
def _progress(rows: int) -> Iterator[Callable[[int], None]]:
    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("Sending", total=rows)
        yield lambda done: progress.advance(task, done)


@contextmanager
def _advice_on_failure(job: SendJob) -> Iterator[None]:
    advice = "" if job.again else "Run the same command again to send the rest."
    try:
        yield
    except KeyboardInterrupt:
        console(stderr=True).print(text(f"Interrupted. {advice}"))
        raise
    except Unavailable as error:
        raise Error(f"{error}. {advice}") from error
    except Refused as error:
        if "already used sequence" not in str(error):
            raise
        raise Error(
            f"this file has already been sent to {job.monitor}, with another --class, --positive, "
            "--shadow or --threshold; repeat those to finish it, or add --again to count it twice. "
            "To see its rows at another threshold, use `fourfold report --threshold`"
        ) from error
