"""However a file was saved, it gives the clean file's result or a message that names the cause."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

HEADER = ("id", "score", "label", "time", "city", "amount")
ROWS = [
    ("007", 0.875, 1, datetime(2024, 1, 2, 15, 4, 5, tzinfo=UTC), "Köln", 1234.5),
    ("7", 0.25, 1, datetime(2024, 1, 25, 0, 30, 0, tzinfo=UTC), "Köln", 2500.25),
    ("8", 0.5, 0, datetime(2024, 2, 1, 23, 59, 59, tzinfo=UTC), "Oslo", 12.0),
    ("9", 0.125, 0, datetime(2024, 2, 1, 12, 0, 0, tzinfo=UTC), "Oslo", 7.0),
    ("10", 0.75, None, datetime(2024, 3, 9, 8, 0, 0, tzinfo=UTC), "Oslo", 3.0),
]
OPTIONS = ("--id", "id", "--time", "time", "--segment", "city", "--amount", "amount")


def text(separator=",", header=HEADER, number=str, labels=("0", "1", ""), time=datetime.isoformat):
    lines = [header] + [
        (id_, number(score), labels[-1 if label is None else label], time(at), city, number(amount))
        for id_, score, label, at, city, amount in ROWS
    ]
    return "".join(separator.join(line) + "\n" for line in lines)


def times(layout):
    return text("\t", time=lambda at: at.strftime(layout))


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def json_lines():
    records = [dict(zip(HEADER, row, strict=True)) for row in reversed(ROWS)]
    del records[0]["label"]
    records[1] |= {"id": 9, "label": False, "score": "0.125"}
    return "".join(json.dumps(record, default=str) + "\n\n" for record in records)


def parquet(**changes):
    columns = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))
    table = pa.table(columns | {name: change(columns[name]) for name, change in changes.items()})
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


CLEAN = text()
SAME = {
    "clean": CLEAN,
    "tabs": text("\t"),
    "pipes": text("|"),
    "spaces after commas": text(", "),
    "decimal commas": text(";", number=german),
    "quoted decimal commas": text(number=lambda n: f'"{german(n)}"'),
    "semicolons with points": text(";"),
    "currency": text("\t", number=lambda n: f"${n:,}" if n > 1 else f"{n:.1%}"),
    "exponents": text(number="{:E}".format),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": text("\t").encode("utf-16"),
    "no last newline": CLEAN.rstrip(),
    "title": "Score, by payment\nExported 2024-04-01,,,,,\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + text(";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "header twice": CLEAN + ",".join(HEADER) + "\n",
    "headers spelled loosely": text(header=[f" {name.upper()} " for name in HEADER]),
    "TRUE": text(labels=("FALSE", "TRUE", "")),
    "Yes": text(labels=("No", "Yes", " ")),
    "1.0": text(labels=("0.0", "1.0", "NaN")),
    "numpy.savetxt": text(labels=("0.000e+00", "1.000e+00", "nan")),
    "R's NA": text(labels=("0", "1", "NA")),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": json_lines(),
    "json lines, gzip": gzip.compress(json_lines().encode()),
    "parquet": parquet(),
    "parquet, other types": parquet(
        id=lambda v: pa.array(v, pa.large_string()),
        score=lambda v: pa.array(v, pa.float32()),
        label=lambda v: [float("nan") if x is None else float(x) for x in v],
        time=lambda v: pa.array(v, pa.timestamp("ms")),
        city=lambda v: pa.array(v).dictionary_encode(),
        amount=lambda v: [Decimal(str(x)) for x in v],
    ),
    "offset": text(time=lambda at: str(at.astimezone(timezone(-timedelta(hours=5, minutes=30))))),
    "postgres": times("%Y-%m-%d %H:%M:%S.%f+00"),
    "bigquery": times("%Y-%m-%d %H:%M:%S UTC"),
    "no zone": times("%Y-%m-%d %H:%M"),
    "compact": times("%Y%m%d%H%M%S"),
    "day first": times("%d.%m.%Y %H:%M:%S"),
    "month first": times("%m/%d/%Y %I:%M %p"),
    "month names": times("%B %d, %Y %H:%M"),
    "http": text("\t", time=lambda at: f"{at + timedelta(hours=2):%a, %d %b %Y %H:%M:%S} +0200"),
    "unix seconds": text(time=lambda at: f"{at.timestamp():.0f}"),
    "unix milliseconds": text(time=lambda at: f"{at.timestamp() * 1000:.0f}"),
}


def assert_as_clean(fourfold, name):
    report = fourfold.json("report", name, "--by", "city", "--every", "1d", "--cost-fn-share", 1)
    labelled = [row for row in ROWS if row[2] is not None]
    auc = roc_auc_score([row[2] for row in labelled], [row[1] for row in labelled])
    assert report["total"]["metrics"]["roc_auc"]["value"] == auc
    assert [row["counts"] for row in report["total"]["confusion"]["rows"]] == [[1, 1], [1, 1]]
    assert [(s["start"][:10], s["segments"]["city"], s["labelled"]) for s in report["slices"]] == [
        ("2024-01-02", "Köln", 1),
        ("2024-01-25", "Köln", 1),
        ("2024-02-01", "Oslo", 2),
        ("2024-03-09", "Oslo", 0),
    ]
    assert fourfold.json("threshold", name, "--cost-fn-share", 1)["current"]["cost"] == 2500.25


@pytest.mark.parametrize("variant", SAME)
def test_gives_the_clean_result(fourfold, name, variant):
    fourfold("send", name, fourfold.file(SAME[variant]), *OPTIONS)
    assert_as_clean(fourfold, name)


def test_options_settle_what_a_file_leaves_open(fourfold, name):
    tokyo = text(";", number=german, time=lambda at: f"{at + timedelta(hours=9):%d/%m/%y %H:%M}")
    settled = ["--encoding", "cp1252", "--date-order", "dmy", "--timezone", "Asia/Tokyo"]
    fourfold("send", name, fourfold.file(tokyo.encode("cp1252")), *OPTIONS, *settled)
    assert_as_clean(fourfold, name)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", [], "is empty"),
        ("Title\np,y\n0.5,1\n", [], "Columns found: 'p', 'y'"),
        ("score,label\n0.5,1\n", ["--id", "key"], "no column 'key' for --id"),
        ("score,score,label\n0.5,0.1,1\n", [], "2 columns are named 'score'"),
        ("score,t\n0.5,01/02/2024\n", ["--time", "t"], "'01/02/2024' is ambiguous"),
        ("score,t\n0.5,13/02/2024\n0.5,02/13/2024\n", ["--time", "t"], "another order"),
        ("score;label\n1,234;1\n", [], "--decimal"),
        ("score;label\n1.234;1\n", [], "--decimal"),
        ("score,label\n0.9,spam\n0.1,ham\n", [], "--positive"),
        ("score,city\n0.5,Köln\n".encode("cp1252"), [], "line 2 is not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-20], [], "runcated"),
        (parquet()[:-20], [], "Parquet"),
        (b"PK\x03\x04", [], "workbook"),
        ('[{"score": 0.5}]', [], "one object on each line"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusal_names_its_cause_and_sends_nothing(fourfold, name, content, options, cause):
    assert cause in fourfold.error("send", name, fourfold.file(content), *options)
    assert name in fourfold.error("report", name)


def test_rejected_rows_are_named_as_a_spreadsheet_numbers_them(fourfold, name):
    lines = [
        "A title",
        "score,label,time",
        "0.9,1,2024-01-01",
        "",
        "high,1,2024-01-01",
        "0.5,1",
        "0.4,maybe,2024-01-01",
        "0.3,0,yesterday",
        "0.3,0,",
        "NaN,0,2024-01-01",
        "0.1,0,2024-01-01",
    ]
    result = fourfold("send", name, fourfold.file("\n".join(lines)), "--time", "time", exit=1)
    for expected in [
        "Rejected 6 rows",
        "row 5: score 'high' is not a finite number",
        "row 6: the header has 3 fields, and this row has 2",
        "row 7: unknown class 'maybe'",
        "row 8: time 'yesterday' is not a time",
        "row 9: time is empty",
        "row 10: score 'NaN'",
    ]:
        assert expected in result.stderr
    assert fourfold.total(name)["predictions"] == 2


def test_an_open_quote_hides_no_rows(fourfold, name):
    file = fourfold.file('score,label,note\n0.9,1,x\n0.8,1,x\n0.1,0,"oops\n0.2,0,fine\n')
    assert "row 4: a quote is left open" in fourfold("send", name, file, exit=1).stderr


def test_a_json_key_may_first_appear_on_the_last_line(fourfold, name):
    fourfold("send", name, fourfold.file('{"score":0.5}\n' * 100_000 + '{"score":0.5, "Label" :1}'))
    assert fourfold.total(name)["labelled"] == 1


def test_rows_keep_their_numbers_across_chunks(fourfold, name):
    lines = ["score,label"] + ["0.123456789012345,1"] * 300_000
    lines[9], lines[149_999], lines[249_999], lines[299_999] = "", "0.5", "x,1", "0.5,maybe"
    result = fourfold("send", name, fourfold.file("\n".join(lines)), exit=1)
    named = [line.split(":")[0].strip() for line in result.stderr.splitlines()[1:]]
    assert named == ["row 150000", "row 250000", "row 300000"]


@pytest.mark.parametrize(
    "labels",
    [
        "id,label\n007,1\n7,0\n123456789012345678901,1\n8,\n",
        "\ufeffLabels\r\n\r\n ID ; Label\r\n007;Yes\r\n7;No\r\n;\r\n123456789012345678901;YES\r\n",
        '{"id":"007","label":true}\n{"id":7,"label":0}\n{"id":123456789012345678901,"label":1.0}',
    ],
)
def test_ids_stay_text(fourfold, name, labels):
    predictions = "id,score\n007,0.9\n7,0.1\n8,0.2\n123456789012345678901,0.8\n"
    fourfold("send", name, fourfold.file(predictions), "--id", "id")
    fourfold("label", name, fourfold.file(labels))
    assert [row["counts"] for row in fourfold.total(name)["confusion"]["rows"]] == [[1, 0], [0, 2]]


def test_classes_come_from_the_whole_file(fourfold, name):
    frame = pd.DataFrame({"label": [1, 2, None] * 200_000 + [3], "predicted": 1})
    fourfold("send", name, fourfold.file(frame.to_csv(index=False)))
    total = fourfold.total(name)
    assert [row["counts"] for row in total["confusion"]["rows"]] == [
        [200_000, 0, 0],
        [200_000, 0, 0],
        [1, 0, 0],
    ]


def test_class_names_stay_text(fourfold, name):
    file = fourfold.file("label,predicted\n007,7\nNA,7\n7,7\n")
    fourfold("send", name, file, "--class", "007", "--class", "7", "--class", "NA")
    rows = fourfold.total(name)["confusion"]["rows"]
    assert [row["counts"] for row in rows] == [[0, 1, 0], [0, 1, 0], [0, 1, 0]]
