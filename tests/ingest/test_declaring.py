import pytest

import fourfold


def counts(monitor):
    report = monitor.report()
    return [report[name] for name in ("tp", "fp", "fn", "tn")]


@pytest.mark.parametrize("labels", [[1, 0], [1, -1], [True, False], ["Yes", " no"], ["1.0", "0.0"]])
def test_the_usual_spellings_need_no_positive_class(client, labels):
    client.monitor("m").send([0.9, 0.1], labels)
    assert counts(client.monitor("m")) == [1, 0, 0, 1]


def test_other_names_are_rejected_until_the_positive_one_is_given(client):
    result = client.monitor("m").send([0.9, 0.1], ["spam", "ham"])
    assert result.rejected == 2
    assert "say which is `positive`" in result.errors[0].reason
    named = client.monitor("m", positive="spam")
    named.send([0.9, 0.1], ["spam", "ham"])
    assert named.send([0.2, 0.3], ["HAM", "eggs"]).rejected == 1
    assert counts(named) == [1, 0, 0, 2]


def test_the_negative_class_is_never_guessed(client):
    fraud = client.monitor("m", positive="fraud")
    with pytest.raises(fourfold.Error, match="cannot all be the negative one"):
        fraud.send([0.1, 0.2], ["ok", "unsure"])
    assert fraud.send([0.9], [1]).rejected == 1


def test_classes_can_be_named_after_unlabelled_predictions(client):
    client.monitor("m").send([0.9, 0.1], ids=["a", "b"])
    client.apply_monitor("m", classes=["fraud", "ok"], positive="fraud")
    client.monitor("m").send_labels(["a", "b"], ["fraud", "ok"])
    assert counts(client.monitor("m")) == [1, 0, 0, 1]


def test_a_producers_own_threshold_decides_its_rows(client):
    client.monitor("m", threshold=600).send([650], [1])
    client.monitor("m", threshold=700).send([650], [1])
    assert counts(client.monitor("m")) == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "change",
    [{"positive": "ok"}, {"classes": ["a", "b", "c"]}, {"max_bins": 99}, {"kind": "ranking"}],
)
def test_what_the_counts_depend_on_cannot_change(client, change):
    client.monitor("m", positive="fraud").send([0.9, 0.1], ["fraud", "ok"])
    with pytest.raises(fourfold.Error, match=r"cannot change|two classes"):
        client.apply_monitor("m", **change)
    kept = client.apply_monitor("m", threshold=0.3)
    assert (list(kept.classes), kept.threshold) == (["ok", "fraud"], 0.3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["a", "a"]}, "different names"),
        ({"classes": ["a", "b"], "kind": "binary"}, "say which"),
        ({"classes": ["a", "b"], "positive": "c"}, "`positive` is 'c'"),
        ({"classes": ["a", "b", "c"], "threshold": 0.5}, "has no `threshold`"),
        ({"classes": list(map(str, range(2_001)))}, "number of classes"),
        ({"threshold": float("nan")}, "finite"),
        ({"kind": "binary", "silence": {"after": "1d", "label": "x"}}, "unknown class 'x'"),
        ({"gauges": {"windows": ["soon"]}}, "not like 15m"),
        ({"ranking": {"cutoffs": [0]}}, "a cutoff must be from 1"),
        ({"max_segments": 1_000_000}, "max_segments"),
    ],
)
def test_bad_settings_are_named_and_create_nothing(client, settings, cause):
    with pytest.raises(fourfold.Error, match=cause):
        client.apply_monitor("m", **settings)
    assert client.list_monitors() == []


def test_a_declaration_can_be_applied_again_as_it_came_back(client):
    client.monitor("m", positive="fraud").send([0.9], ["fraud"])
    settings = client.get_monitor("m").monitor
    request = fourfold.v1.metrics_pb2.ApplyMonitorRequest(monitor=settings)
    assert client.call("ApplyMonitor", request).monitor == settings
