"""The commands that ask: their answers, their exit codes and their tables."""

import json
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, recall_score, roc_auc_score

COSTS = ("--cost-fp", 1, "--cost-fn", 5)


@pytest.fixture
def rows(fourfold, name):
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"score": random.random(600), "version": ["v1", "v2"] * 300})
    frame["label"] = random.random(600) < np.where(frame.version == "v1", frame.score, 0.5)
    frame["time"] = pd.Timestamp.now("UTC") - pd.to_timedelta([0.01, 3, 10] * 200, unit="D")
    file = fourfold.file(frame.to_csv(index=False))
    fourfold("send", name, file, "--segment", "version", "--time", "time")
    return frame


def auc(frame):
    return pytest.approx(roc_auc_score(frame.label, frame.score))


def test_json_has_proto_names_and_keeps_zeros(fourfold, name):
    fourfold("send", name, fourfold.file("score,id\n0.5,a\n"), "--id", "id")
    report = fourfold.json("report", name)
    assert report["total"]["labelled"] == 0
    assert report["slices"] == []
    assert report["status"]["unmatched_labels"] == 0
    assert list(report["total"]["metrics"]["roc_auc"]) == ["undefined"]


def test_selections(fourfold, name, rows):
    assert fourfold.metrics(name, "--where", "version=v1")["roc_auc"] == auc(rows[::2])
    assert fourfold.metrics(name, "--since", "6h")["roc_auc"] == auc(rows[::3])
    assert fourfold.metrics(name, "--since", "5d", "--until", "2d")["roc_auc"] == auc(rows[1::3])
    assert fourfold.metrics(name, "--half-life", "1h")["roc_auc"] == auc(rows[::3])


def test_report_options_reach_the_server(fourfold, name, rows):
    flagged = rows.score >= 0.3
    mix = 0.25 * f1_score(rows.label, flagged) - 2 * recall_score(rows.label, flagged)
    asked = ["--threshold", 0.3, "--composite", "mix=0.25*f1 - 2*recall[1]"]
    metrics = fourfold.metrics(name, *asked, "--reference-where", "version=v1")
    assert metrics["mix"] == pytest.approx(mix)
    assert metrics["psi"] > 0
    seeded = [fourfold.total(name, "--seed", n, "--resamples", 200)["metrics"] for n in (1, 1, 2)]
    assert seeded[0]["f1"] == seeded[1]["f1"] != seeded[2]["f1"]


def test_the_table_has_the_monitors_composites(fourfold, name, rows):
    fourfold("monitor", "apply", name, "--composite", "double=2*roc_auc")
    lines = [line.split()[:2] for line in fourfold("report", name).stdout.splitlines()]
    assert ["double", f"{2 * roc_auc_score(rows.label, rows.score):.4f}"] in lines


def test_the_printed_threshold_does_what_the_table_says(fourfold, name, rows):
    def cost(threshold):
        flagged = rows.score >= threshold
        return (flagged & ~rows.label).sum() + 5 * (~flagged & rows.label).sum()

    output = fourfold(
        "threshold", name, "--pool-versions", *COSTS, "--by", "version", "--bootstrap"
    ).stdout
    printed = float(output.partition("score >= ")[2].split()[0])
    assert cost(printed) == min(map(cost, rows.score))
    saving = float(output.partition("should save ")[2].split()[0])
    assert 0.9 < saving / (cost(0.5) - cost(printed)) < 1


def test_constraints(fourfold, name, rows):
    best = fourfold.json("threshold", name, "--pool-versions", "--min-recall", 0.9)["best"]
    assert 0.9 <= recall_score(rows.label, rows.score >= best["threshold"]) < 0.91
    result = fourfold(
        "threshold", name, "--pool-versions", "--min-recall", 0.9, "--max-flag-rate", 0.1, exit=1
    )
    assert "No threshold fits" in result.stdout


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--gate", "roc_auc>=0.6", "--where", "version!=v2"], 0),
        (["--gate", "roc_auc>=0.6"], 1),  # One of the served versions fails.
        (["--gate", "roc_auc>=0.6", "--gate", "recall[1]>=0.99"], 1),
        (["--gate", "roc_auc>=0.6", "--by", "version"], 1),
        (["--gate", "roc_auc>=0.6", "--min-support", 601], 3),
        (["--gate", "roc_auc>=0.6", "--where", "version=v3"], 3),
        (["--gate", "rocauc>=0.6"], 2),
        ([], 2),
    ],
)
def test_check_exits_by_its_verdict(fourfold, name, rows, options, code):
    process = fourfold.start("check", name, *options)
    output, errors = process.communicate()
    assert process.returncode == code
    assert len(errors.splitlines()) == (code == 2)
    assert ("Verdict" in output) == (code != 2)


def test_compare(fourfold, name, rows):
    sides = ["--baseline-where", "version=v1", "--candidate-where", "version=v2"]
    (row,) = fourfold.json("compare", name, *sides, "--metric", "roc_auc")["differences"]
    assert (row["baseline"]["value"], row["candidate"]["value"]) == (
        auc(rows[::2]),
        auc(rows[1::2]),
    )
    assert f"{row['difference']['value']:.4f}" in fourfold("compare", name, *sides).stdout
    assert "same rows" in fourfold.error("compare", name)


def test_curves(fourfold, name, rows):
    top = rows.nlargest(60, "score")
    assert f"{top.label.mean():.4f}" in fourfold("curves", name, "--pool-versions").stdout
    assert (
        len(fourfold.json("curves", name, "--pool-versions", "--points", 20)["total"]["roc"]) <= 20
    )


def test_watch_prints_a_line_for_each_change(fourfold, name, rows):
    process = fourfold.start("report", name, "--watch", "--json", "--interval", "0.1s")
    try:
        assert json.loads(process.stdout.readline())["total"]["predictions"] == 600
        fourfold("send", name, fourfold.file("score,label\n0.5,1\n"))
        while json.loads(process.stdout.readline())["total"]["predictions"] != 601:
            pass
    finally:
        process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == ""
    assert process.returncode == 130


def test_report_loads_nothing_heavy(fourfold, name, rows):
    code = "import sys; from fourfold_cli.main import main; main(standalone_mode=False); "
    arguments = ["report", name, "--server", fourfold.env["FOURFOLD_SERVER"]]
    command = [sys.executable, "-c", code + "print(*sys.modules)", *arguments]
    modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "rich" in modules
    assert not {"numpy", "pyarrow", "fourfold_server"} & set(modules)


def test_errors_are_one_line(fourfold, name):
    assert name in fourfold.error("report", name)
    assert "soon" in fourfold.error("report", name, "--since", "soon")
    assert "KEY=VALUE" in fourfold.error("report", name, "--where", "v1")
    assert "does not exist" in fourfold.error("send", name, fourfold.folder / "absent.csv")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in fourfold.error("report", name, "--server", address)


def test_the_servers_certificate_is_not_the_clients(fourfold, name, rows):
    fourfold("report", name, FOURFOLD_TLS_CERT="server.pem", FOURFOLD_TLS_KEY="server.key")


def test_users_text_stays_text(fourfold, name):
    lines = [
        "label,predicted,s",
        "[/b],[red]x,:smile:",
        "[red]x,\u202eevil,[/]",
        "[/b],[/b],\x1b[2J",
    ]
    fourfold("send", name, fourfold.file("\n".join(lines)), "--segment", "s", exit=1)
    output = fourfold("report", name, "--by", "s").output + fourfold("monitor", "show", name).output
    for shown in ("[/b]", "[red]x", ":smile:", "\\u202eevil"):
        assert shown in output
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("width", [80, 120])
def test_a_thousand_classes_or_slices_stay_readable(fourfold, name, width):
    classes = "".join(f"class-{n % 1000},class-{n % 997}\n" for n in range(3000))
    fourfold("send", name, fourfold.file("label,predicted\n" + classes))
    shops = "".join(f"{n % 7 / 7},{n % 3 % 2},shop-{n % 1000}\n" for n in range(3000))
    fourfold("send", f"{name}-2", fourfold.file("score,label,shop\n" + shops), "--segment", "shop")
    for arguments in ([name], [f"{name}-2", "--by", "shop"]):
        output = fourfold("report", *arguments, COLUMNS=str(width)).stdout
        assert "of 1,000; --all shows the rest" in output
        assert len(output.splitlines()) < 90
        assert max(map(len, output.splitlines())) <= width


def test_compare_gives_each_reason_once_and_check_counts_its_slices(fourfold, name):
    file = fourfold.file("score,label\n" + "0.9,1\n0.1,0\n" * 40)
    fourfold("send", name, file, "--tag", "v=1")
    sides = ("--baseline-where", "v=1", "--candidate-where", "v=2")
    compared = fourfold("compare", name, *sides, "--metric", "accuracy", "--metric", "f1_macro")
    assert "* accuracy, f1_macro: in the candidate" in compared.stdout
    assert "passes in 1 slice" in fourfold("check", name, "--by", "v", "--gate", "f1>=0.9").stdout


def test_check_names_the_version_that_fails_and_says_why_it_cannot_pass(fourfold, name, rows):
    assert (
        "version=v2: roc_auc >= 0.6"
        in fourfold("check", name, "--gate", "roc_auc>=0.6", exit=1).stdout
    )
    fourfold("monitor", "apply", name, "--label-delay", "30d")
    gate = "--gate", "roc_auc>=0.6", "--where", "version!=v2"
    assert "labels are still due" in " ".join(fourfold("check", name, *gate, exit=3).stdout.split())
    assert fourfold.metrics(name, "--early", *gate)["roc_auc"] == auc(rows[rows.version == "v1"])


def test_a_report_says_once_why_outcomes_are_hidden(fourfold, name):
    fourfold("send", name, fourfold.file("score,label\n" + "0.9,1\n0.8,0\n0.1,\n" * 100))
    assert " ".join(fourfold("report", name).stdout.split()).count("of flagged rows have") == 1
