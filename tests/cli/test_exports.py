"""Files as warehouses, Spark, spreadsheets and logs leave them."""

import gzip
import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval
from sklearn.metrics import roc_auc_score

from fourfold import Unavailable, Upload

RANKED = ("--list", "query", "--item", "doc")


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def matrix(fourfold, name):
    return [row["counts"] for row in fourfold.total(name)["confusion"]["rows"]]


def test_ids_meet_across_formats_and_need_no_option(fourfold, name):
    ids = [uuid.UUID(int=2**127 + n, version=4) for n in range(2)]
    as_bytes = parquet(id=pa.array([one.bytes for one in ids], pa.binary(16)), score=[0.9, 0.1])
    as_floats = parquet(id=[101.0, 1.8e18, None], score=[0.8, 0.5, 0.5])
    result = fourfold(
        "send", name, fourfold.file(as_bytes), last := fourfold.file(as_floats), exit=1
    )
    assert f"{last}, row 2: the id has lost digits" in result.stderr
    fourfold("label", name, fourfold.file(f"{str(ids[0]).upper()}\n101.0\n"), "--value", 1)
    fourfold("label", name, fourfold.file(f"ID\n{ids[1]}\n"), "--value", 0)
    assert matrix(fourfold, name) == [[1, 0], [0, 2]]


def test_ids_that_a_spreadsheet_formatted_or_that_are_missing(fourfold, name):
    file = fourfold.file("id;score\n1.000;0,9\n1;0,1\nNULL;0,5\nNULL;0,6\n")
    fourfold("send", name, file, "--id-type", "number")
    fourfold("label", name, fourfold.file("id,label\n1000.000,1\n1.000,0\n"), "--id-type", "number")
    assert (fourfold.total(name)["predictions"], matrix(fourfold, name)) == (4, [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("ids", "id_type", "meant"),
    [
        (["12.345", "12345", "1.100", "11.00", "11"], None, None),
        (["12.345", "12.346"], "text", None),
        (["12.345", "12.346"], "number", ["12345", "12346"]),
        (["1", "1.001"], "text", None),
        (["11.00", "12.00"], "number", ["11", "12"]),
        (["999", "1,000", "1,000,001"], None, ["999", "1000", "1000001"]),
        (["999", "1 000"], None, ["999", "1000"]),
        (["101,0", "1002,0"], None, ["101", "1002"]),
        (["007", "1,000"], None, None),
    ],
)
def test_an_id_column_is_read_as_a_whole(fourfold, shared_client, name, ids, id_type, meant):
    command = "send", name, fourfold.file("id;score\n" + "".join(f"{id_};0,5\n" for id_ in ids))
    if id_type:
        assert "--id-type" in fourfold.error(*command)
    fourfold(*command, *["--id-type", id_type] * bool(id_type))
    shared_client.monitor(name).send_labels(meant or ids, [1] * len(ids))
    assert fourfold.total(name)["labelled"] == len(ids)


def test_ids_that_are_typed_as_decimals(fourfold, name):
    fourfold("send", name, fourfold.file(parquet(id=[Decimal("101.00")], score=[0.9])))
    fourfold("label", name, fourfold.file("101\n"), "--value", 1)
    assert fourfold.total(name)["labelled"] == 1


def test_an_id_column_beside_labels_may_be_a_row_number(fourfold, name):
    fourfold("send", name, *(fourfold.file(f"id,score,label\n1,0.{n},1\n") for n in (8, 9)))
    assert fourfold.total(name)["predictions"] == 2


def test_labels_are_dated_by_a_column_named_time(fourfold, name):
    fourfold("send", name, fourfold.file("id,score,label\na,0.9,\n"))
    fourfold("label", name, fourfold.file("id,label,time\na,1,2024-02-02\na,0,2024-02-01\n"))
    assert matrix(fourfold, name) == [[0, 0], [0, 1]]


def test_a_folder_of_parts(fourfold, name, tmp_path):
    def write(path, content):
        (path := tmp_path / "out" / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    part = parquet(score=[0.9], label=[1])
    for path in ("country=DE/part-0.parquet", "country=DE/part-1.parquet", "country=A%2FB/0"):
        write(path, part)
    write("_SUCCESS", b"{}")
    write("country=DE/.part-0.parquet.crc", b"crc")
    fourfold("send", name, tmp_path / "out", tmp_path / "out", "--segment", "country")
    write("country=DE/part-2.parquet", parquet(score=[0.1], label=[0]))
    fourfold("send", name, tmp_path / "out", "--segment", "country")
    write("country=DE/a.parquet", parquet(score=[0.2], label=[0]))
    write("z.csv", b"p\n0.5\n")
    assert "z.csv" in fourfold.error("send", name, tmp_path / "out", "--segment", "country")
    slices = fourfold.json("report", name, "--by", "country")["slices"]
    assert {s["segments"]["country"]: s["predictions"] for s in slices} == {"A/B": 1, "DE": 3}


DENSE = [{"type": 1, "size": None, "indices": None, "values": [1 - p, p]} for p in (0.75, 0.0)]
SPARSE = [DENSE[0], {"type": 0, "size": 2, "indices": [0], "values": [1.0]}]
NESTED = [{"model": {"p": p}, "label": label} for p, label in ((0.75, 1), (0.0, 0))]


@pytest.mark.parametrize(
    ("content", "score"),
    [
        (parquet(p=DENSE, label=[1, 0]), "p"),
        (parquet(p=SPARSE, label=[1, 0]), "p[1]"),
        (parquet(p=[[0.25, 0.75], [1.0, 0.0]], label=[1, 0]), "p"),
        ('p,label\n"[0.25,0.75]",1\n"(2,[0],[1.0])",0\n', "p"),
        ("".join(json.dumps({"p": p, "label": p["type"]}) + "\n" for p in SPARSE), "p"),
        ("".join(json.dumps(row) + "\n" for row in NESTED), "model.p"),
        (parquet(model=[row["model"] for row in NESTED], label=[1, 0]), "model.p"),
    ],
    ids=range(7),
)
def test_vectors_and_nested_fields(fourfold, name, content, score):
    assert not fourfold("send", name, fourfold.file(content), "--score", score).stderr
    assert fourfold.metrics(name)["brier"] == 0.25**2 / 2


@pytest.mark.parametrize("levels", [101, 5_000, 300_000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_a_line_that_is_nested_too_deeply_costs_no_other(fourfold, name, levels, opening, closing):
    extras = (opening * (n - 1) + "1" + closing * (n - 1) for n in (1, levels, 100))
    file = fourfold.file("".join(f'{{"score": 0.5, "label": 1, "x": {x}}}\n' for x in extras))
    said = fourfold("send", name, file, exit=1).stderr
    assert "row 2: the line is not one JSON object of at most 100 levels" in said
    assert fourfold.metrics(name)["tp"] == 2


def test_a_vector_needs_an_index_if_class_1_is_not_positive(fourfold, name):
    file = fourfold.file(parquet(score=DENSE, label=[1, 0]))
    assert "'score[0]'" in fourfold.error("send", name, file, "--positive", 0)


def test_serial_and_compact_dates(fourfold, name):
    file = fourfold.file("score;t\n0.5;45292\n0.5;45292,75\n0.5;20240103\n")
    fourfold("send", name, file, "--time", "t", "--timezone", "America/Lima")
    slices = fourfold.json("report", name, "--every", "1d")["slices"]
    days = {s["start"][:10]: s["predictions"] for s in slices}
    assert days == {"2024-01-01": 2, "2024-01-03": 1}


def test_a_total_is_left_out_and_named(fourfold, name):
    file = fourfold.file("city,score,label\nOslo,0.9,1\nKöln,0.1,0\nTotal,1.0,1\n,,\n")
    assert "Left out row 4" in fourfold("send", name, file).stderr
    fourfold("send", name, fourfold.file("loss,score,label\ntotal,0.9,1\ntotal,0.8,1\n"))
    assert matrix(fourfold, name) == [[1, 0], [0, 3]]


def test_confidence(fourfold, name):
    rows = "truth,predicted,score\n" + "1,1,0.8\n0,0,0.9\n1,1,0.95\n0,0,0.6\n" * 1000
    command = "send", name, fourfold.file(rows), "--label", "truth"
    assert "--confidence" in fourfold.error(*command)
    fourfold(*command, "--confidence", "score")
    assert fourfold.metrics(name)["roc_auc"] == 1


def test_confidence_in_named_classes(fourfold, name):
    random = np.random.default_rng(0)
    p = random.random(200)
    frame = pd.DataFrame({"label": np.where(random.random(200) < p, "spam", "ham")})
    frame["predicted"], frame["sure"] = np.where(p > 0.5, "spam", "ham"), np.maximum(p, 1 - p)
    command = "send", name, fourfold.file(frame.to_csv(index=False)), "--confidence", "sure"
    assert "--positive" in fourfold.error(*command)
    fourfold(*command, "--positive", "spam")
    assert fourfold.metrics(name)["roc_auc"] == pytest.approx(roc_auc_score(frame.label, p))


def test_na_is_a_class_if_it_is_predicted(fourfold, name):
    fourfold("send", name, fourfold.file("predicted,label\nNA,NA\nEU,EU\nAPAC,EU\n"))
    assert matrix(fourfold, name) == [[0, 0, 0], [1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("docs", ["abc", "cba", "bac"])
def test_equal_ranks_do_not_go_by_the_order_of_lines(fourfold, name, docs):
    header = "query,doc,rank,relevance\n"
    lines = [
        f"{query},{d},0,{int(d == 'a')}\n" for query, d in zip(("1", "1.0", "1"), docs, strict=True)
    ]
    files = [fourfold.file(header + line) for line in lines]
    assert "Sent 1 list " in fourfold("send", name, *files, *RANKED, "--rank", "rank").stdout
    assert fourfold.metrics(name)["mrr"] == pytest.approx(1 / 3)


def test_a_list_with_only_empty_grades_is_not_judged(fourfold, name):
    lines = "query,doc,score,relevance\nq,a,2,\nq,b,1,1\nr,a,1,0\ns,a,2,\ns,b,1,NA\n"
    fourfold("send", name, fourfold.file(lines), *RANKED)
    total = fourfold.total(name)
    assert (total["predictions"], total["labelled"]) == (3, 2)


def test_trec_files(fourfold, name):
    run = "7 Q0 a 1 2.0 mine\n7\tQ0  b 2 2.0 mine\n7 Q0 c 3 2.5 mine\n8 Q0 a 1 1.0 mine\n"
    qrels = "7 0 a 2\n7 0 b 0\n7 0 z 1\n8 0 a 1\n"
    assert "--format trec" in fourfold.error("send", name, fourfold.file(run))
    assert "--format trec" in fourfold.error("label", name, fourfold.file(qrels), *RANKED)
    fourfold("send", name, fourfold.file(run + "\n"), "--format", "trec")
    fourfold("label", name, fourfold.file(qrels), "--format", "trec")
    oracle = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels.splitlines()), {"ndcg"})
    each = oracle.evaluate(pytrec_eval.parse_run(run.splitlines())).values()
    assert fourfold.metrics(name)["ndcg"] == pytest.approx(np.mean([one["ndcg"] for one in each]))


def log(lines):
    return "score,label\n" + "".join(f"{(n + 2) ** -0.5},{n % 2}\n" for n in range(lines))


def test_a_file_that_has_grown_counts_only_its_new_rows(fourfold, name):
    for content, total in [
        (log(20).rstrip(), 20),
        (log(30), 30),
        (log(30), 30),
        (log(25), 35),  # Shorter than a file that was sent, so taken for a growth of the first.
        (log(30), 35),
        (gzip.compress(log(40).encode()), 45),
        (log(41).replace("0.7", "0.8"), 86),
    ]:
        fourfold("send", name, fourfold.file(content))
        assert fourfold.total(name)["predictions"] == total


@pytest.mark.parametrize(
    "content", [log(60), log(90), log(120).replace(f"{99**-0.5}", "0.5")], ids=len
)
def test_a_file_that_was_shortened_or_edited_is_refused(fourfold, name, content):
    fourfold("send", name, file := fourfold.file(log(80)))
    file.write_text(log(100))
    fourfold("send", name, file)
    file.write_text(content)
    assert "shortened or edited" in fourfold.error("send", name, fourfold.file(log(1)), file)
    assert fourfold.total(name)["predictions"] == 100
    fourfold("send", name, file, "--again")
    assert fourfold.total(name)["predictions"] == 99 + content.count("\n")


def test_rows_that_were_removed_from_a_grown_file_come_back_in_a_file_of_their_own(fourfold, name):
    fourfold("send", name, file := fourfold.file(log(60)))
    fourfold("remove", name, "--since", "1h", "--yes")
    file.write_text(log(70))
    assert "a file of their own" in fourfold("send", name, file).stderr
    assert fourfold.total(name)["predictions"] == 10
    fourfold("send", name, fourfold.file(log(60)))
    assert fourfold.total(name)["predictions"] == 70


def test_another_file_may_start_alike_by_chance(fourfold, name):
    start = "predicted,label\n0,0\n1,1\n"
    fourfold("send", name, monday := fourfold.file(start))
    for _ in range(2):
        fourfold("send", name, fourfold.file(start + "0,1\n"))
        assert fourfold.total(name)["predictions"] == 5
    monday.write_text(start + "1,0\n")
    fourfold("send", name, monday)
    assert fourfold.total(name)["predictions"] == 6


@pytest.mark.parametrize(
    ("start", "more"), [("a,0.9,\n,0.8,\n", ",0.7,\n"), ("a,0.9,\nb,0.8,\n", "c,0.7,1\n")]
)
def test_a_file_with_ids_that_has_grown(fourfold, name, start, more):
    """Some rows have no id, or the first label makes the column `id` a possible row number."""
    fourfold("send", name, file := fourfold.file("id,score,label\n" + start))
    file.write_text(file.read_text() + more)
    for _ in range(2):
        fourfold("send", name, file)
        assert fourfold.total(name)["predictions"] == 3


def test_a_line_that_was_sent_half_written_is_named(fourfold, name):
    fourfold("send", name, file := fourfold.file("label,score\n0,0.1\n1,0.8"))
    file.write_text("label,score\n0,0.1\n1,0.85\n0,0.2\n")
    assert "half-written" in fourfold("send", name, file).stderr


def test_a_file_that_grew_after_its_upload_was_cut_short(fourfold, name, monkeypatch):
    def lose_the_end(upload, finish=Upload.finish):
        finish(upload)
        raise Unavailable("gone")

    with monkeypatch.context() as patch:
        patch.setattr(Upload, "finish", lose_the_end)
        fourfold.error("send", name, fourfold.file(log(20)))
    fourfold("send", name, fourfold.file(log(30)))
    assert fourfold.total(name)["predictions"] == 30
