"""Stops at labels that could be read in two ways, before any row is sent."""

import pyarrow as pa
import pyarrow.compute as pc

from fourfold_cli.files.reader import Reader
from fourfold_cli.files.records import decode
from fourfold_cli.files.sets import is_bracketed
from fourfold_cli.files.source import Unreadable
from fourfold_cli.files.text import as_text
from fourfold_cli.sending.job import SendJob


def check_labels(job: SendJob, reader: Reader) -> None:
    if "label" not in reader.positions:
        return
    columns = (as_text(column).unique() for (column,) in reader.scan(["label"]))
    if job.label_type == "list" and not job.empty_label:
        has_empty = has_bare = False
        for cells in map(pa.Array.to_pylist, columns):
            has_empty |= "" in cells
            has_bare |= any(cell and not is_bracketed(cell) for cell in cells)
        if has_empty and has_bare:
            raise Unreadable(
                "an empty label could mean no class, or not yet known; "
                "add --empty-label none or --empty-label unknown"
            )
    elif job.label_type is None and (first := next(columns, None)) is not None:
        # The monitor is new, or the token may not read it.
        cells = [cell for cell in first[:100].to_pylist() if cell]
        if cells and all(is_bracketed(cell) for cell in cells) and _has_array(cells):
            raise Unreadable(
                "its labels are lists; declare the monitor with `fourfold monitor apply --kind "
                "multilabel`, and if your token cannot read it, add --label-type list"
            )
        grouped = pc.match_substring_regex(first, r"^-?[1-9]\d?\d?\.\d{3}$")
        if reader.has_decimal_commas and grouped.true_count:
            raise Unreadable(
                f"the label {first.filter(grouped)[0].as_py()!r} could be a number with thousands; "
                "add --label-type number or --label-type class"
            )


def _has_array(cells: list[str]) -> bool:
    """Whether some cell is plainly a list, and no class such as the band [0, 10]."""
    arrays = (decode(cell.replace("'", '"')) for cell in cells)
    return any(isinstance(array, list) and len(array) != 2 for array in arrays)
