"""Answers as DataFrames, as HTML and as CSV."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, roc_auc_score

from support import unique_name

NAMES = ["=1+1", "<script>x</script>", "a;@b"]


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"score": random.random(600), "metric": random.choice(NAMES, 600)})
    frame["label"] = (random.random(600) < frame.score) & (frame.metric != "a;@b")
    return frame


@pytest.fixture(scope="module")
def monitor(shared_client, rows):
    monitor = shared_client.monitor(unique_name())
    monitor.send(rows.score, rows.label, segments={"metric": rows.metric})
    return monitor


def test_a_report(monitor, rows):
    report = monitor.report(by="metric")
    aucs = report.to_pandas().query("metric == 'roc_auc'").set_index("segment.metric")
    for one in report.slices:
        name = one.segments["metric"]
        row, own = aucs.loc[name], rows[rows.metric == name]
        if own.label.any():
            assert row.value == pytest.approx(roc_auc_score(own.label, own.score))
            assert (row.ci_low, row.ci_high) == one.interval("roc_auc")
        else:
            assert np.isnan(row.value) and row.undefined == one.reason("roc_auc")
    assert len(aucs) == len(NAMES)
    assert str(aucs.start.dtype.tz) == "UTC"


def test_thresholds_curves_and_comparisons(shared_client, monitor, rows):
    answer = monitor.threshold(cost_fp=1, cost_fn=3, bootstrap={"resamples": 40}, by="metric")
    best = answer.to_pandas().iloc[0]
    assert best.precision == pytest.approx(
        precision_score(rows.label, rows.score >= best.threshold)
    )
    assert best.threshold_ci_low == answer.interval.low
    assert answer.to_pandas(curve=True).cost.min() == best.cost
    roc = monitor.curves(points=1000).to_pandas("roc")
    area = (roc.false_positive_rate.diff() * roc.recall.rolling(2).mean()).sum()
    assert area == pytest.approx(roc_auc_score(rows.label, rows.score))
    comparison = shared_client.compare(*(monitor.select(where={"metric": n}) for n in NAMES[:2]))
    auc = comparison.to_pandas().set_index("metric").loc["roc_auc"]
    assert auc.difference == pytest.approx(auc.candidate - auc.baseline)
    assert auc.difference_ci_low < auc.difference < auc.difference_ci_high


def test_names_stay_text_in_a_notebook(monitor):
    for answer in (
        monitor.report(by="metric", gates="f1>=0.1"),
        monitor.threshold(cost_fp=1, cost_fn=3, by="metric"),
        monitor.curves(by="metric", points=5),
    ):
        parser, texts = HTMLParser(), []
        parser.handle_data = texts.append
        parser.feed(answer._repr_html_())
        assert set(NAMES) <= set(texts)


@pytest.mark.parametrize(
    ("command", "exit"),
    [
        ("report", 0),
        ("check --gate f1>=0.99", 1),
        ("threshold --cost-fp 1 --cost-fn 3", 0),
        ("curves", 0),
    ],
)
def test_names_stay_text_in_a_spreadsheet(fourfold, monitor, command, exit):
    result = fourfold(*command.split(), monitor.name, "--by", "metric", "--csv", exit=exit)
    names = pd.read_csv(io.StringIO(result.stdout)).iloc[:, 0].dropna()
    assert set(names) == {"'=1+1", "<script>x</script>", "a;'@b"}


def test_csv_has_numbers_in_full(fourfold, shared_client, monitor):
    sides = ["--baseline-where", f"metric={NAMES[0]}", "--candidate-where", f"metric={NAMES[1]}"]
    text = fourfold("compare", monitor.name, *sides, "--csv").stdout
    printed = pd.read_csv(io.StringIO(text))
    expected = shared_client.compare(*(monitor.select(where={"metric": n}) for n in NAMES[:2]))
    np.testing.assert_allclose(printed.difference, expected.to_pandas().difference, rtol=1e-13)
    assert printed.difference.min() < 0
    assert "did you mean" in fourfold.error("report", monitor.name, "--csv", "--metric", "rocauc")
    assert "not both" in fourfold.error("report", monitor.name, "--csv", "--json")
