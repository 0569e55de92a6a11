"""The command on multi-label and regression monitors."""


def test_a_multilabel_monitor(fourfold, shared_client, name):
    fourfold("monitor", "apply", name, "--kind", "multilabel", "--class-threshold", "hate=0.2")
    shared_client.apply_monitor(name, class_costs={"hate": {"fp": 1, "fn": 9}})
    shared_client.monitor(name).send(
        class_scores={"hate": [0.3, 0.1, 0.25], "spam": [0.3, 0.9, 0.6]},
        labels=[["hate"], ["spam"], []],
        ids=["a", "b", "c"],
    )
    lines = [line.split() for line in fourfold("report", name).output.splitlines()]
    assert ["hate", "1", "0.5000", "1.0000"] in [line[:4] for line in lines]
    assert "0.3" in fourfold("threshold", name, "--class", "hate").output
    assert "ROC" in fourfold("curves", name, "--class", "spam", "--curve", "roc").output
    held = " ".join(fourfold("lookup", name, "c").output.split())
    assert "flagged hate, spam" in held and "label (empty)" in held
    assert "fn: 9" in fourfold("monitor", "show", name).output


def test_a_regression_monitor(fourfold, shared_client, name):
    fourfold("monitor", "apply", name, "--kind", "regression", "--cost-under", "3")
    shared_client.monitor(name).send([12.5, 30], [14.25, 28.5], ids=["a", "b"])
    assert fourfold.metrics(name)["cost"] == 3 * 1.75
    assert "mae 1.6250" in " ".join(fourfold("report", name).output.split())
    assert "14.25" in fourfold("lookup", name, "a").output
    assert "no threshold" in fourfold.error("threshold", name, "--cost-fp", "1")
