"""Files whose labels are sets of classes, or numbers."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score, hamming_loss, mean_absolute_error

SCORES = [(0.9, 0.8), (0.7, 0.1), (0.2, 0.6), (0.6, 0.3), (0.5, 0.5)]
TRUTH = [(1, 1), (1, 0), (0, 1), (0, 0)]  # The last row has no label.
SETS = [["hate", "spam"], ["hate"], ["spam"], [], None]
BY_CLASS = ["--class-score", "hate=h", "--class-score", "spam=s"]
MARKS = ["--class-label", "hate=is_h", "--class-label", "spam=is_s"]


def table(header, cells):
    rows = (
        f"{n}\t{h}\t{s}\t{c}\n" for n, ((h, s), c) in enumerate(zip(SCORES, cells, strict=True))
    )
    return f"id\th\ts\t{header}\n" + "".join(rows)


def parquet():
    h, s = zip(*SCORES, strict=True)
    pq.write_table(pa.table({"id": range(5), "h": h, "s": s, "label": SETS}), out := io.BytesIO())
    return out.getvalue()


ROWS = [{"id": n, "h": h, "s": s, "label": SETS[n]} for n, (h, s) in enumerate(SCORES)]
FORMS = {
    "python": (table("label", ["" if s is None else repr(s) for s in SETS]), []),
    "postgres": (table("label", ["{hate,spam}", "{hate}", "{SPAM}", "{}", ""]), []),
    "bars": (table("label", ["hate|spam", "hate", "spam", "[]", "NA"]), []),
    "json": ("".join(json.dumps(row) + "\n" for row in ROWS), []),
    "parquet": (parquet(), []),
    "marks": (table("is_h\tis_s", ["1\t1.0", "TRUE\tno", "0\tYes", "0\t0", "\tNA"]), MARKS),
}


@pytest.fixture
def tags(fourfold, name):
    fourfold("monitor", "apply", name, "--kind", "multilabel")
    return name


def assert_right(metrics):
    flagged = [[score >= 0.5 for score in row] for row in SCORES[:-1]]
    assert metrics["hamming_loss"] == hamming_loss(TRUTH, flagged)
    assert metrics["f1_macro"] == pytest.approx(f1_score(TRUTH, flagged, average="macro"))


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_sets_of_classes(fourfold, tags, form, is_late):
    content, options = FORMS[form]
    if is_late:
        fourfold("send", tags, fourfold.file(table("note", "aaaaa")), *BY_CLASS)
        fourfold("label", tags, fourfold.file(content), *options)
    else:
        fourfold("send", tags, fourfold.file(content), *BY_CLASS, *options)
    assert fourfold.total(tags)["labelled"] == 4
    assert_right(fourfold.metrics(tags))


def test_an_empty_cell_that_could_mean_either(fourfold, tags):
    bare = fourfold.file(table("label", ["hate;spam", "hate", "spam", "", ""]))
    assert "--empty-label" in fourfold.error("send", tags, bare, *BY_CLASS)
    fourfold("send", tags, bare, *BY_CLASS, "--empty-label", "none")
    assert fourfold.total(tags)["labelled"] == 5
    sparse = fourfold.file(table("is_h\tis_s", ["1\t1", "1\t", "-1\t1", "0\t0", "\t"]))
    errors = fourfold("send", tags, sparse, *BY_CLASS, *MARKS, exit=1).stderr
    assert "row 3: only some classes" in errors
    assert "row 4: is_h '-1' is not 0 or 1" in errors


def test_lists_for_a_monitor_that_was_not_declared(fourfold, name):
    assert "--kind multilabel" in fourfold.error("send", name, fourfold.file(parquet()), *BY_CLASS)


@pytest.mark.parametrize(
    "content",
    [
        "id,score,label\na,1200.5,1234\nb,-3,0.25\nc,7,NA\n",
        "id;predicted;label\na;1.200,5;1.234\nb;-3;0,25 €\nc;7;\n",
    ],
)
def test_numbers(fourfold, name, content):
    fourfold("monitor", "apply", name, "--kind", "regression")
    fourfold("send", name, fourfold.file(content), "--id", "id")
    assert fourfold.metrics(name)["mae"] == mean_absolute_error([1234, 0.25], [1200.5, -3])
    late = fourfold.file("id;label;time\nc;8,5;2024-01-01\nd;;\ne;much;2024-01-01\n")
    assert "Rejected 1 row:\n  row 4: label 'much'" in fourfold("label", name, late, exit=1).stderr
    assert fourfold.metrics(name)["mae"] == mean_absolute_error([1234, 0.25, 8.5], [1200.5, -3, 7])
