"""Several versions of one id, repeats that differ, and labels that come in any order."""

import numpy as np
import pytest

import fourfold
import support
from store import wire

MONDAY, TUESDAY, DAY = 1_700_000_000, 1_700_086_400, 86_400


class Rows:
    """A binary monitor. `right` is the share of its labelled rows that it got right."""

    def __init__(self, stub, client):
        self.stub, self.name = stub, support.unique_name()
        self.monitor = client.monitor(self.name)

    def predict(self, guesses, labels=None, replace=False, when=None, **declaration):
        """`guesses` and `labels` map ids to 0 or 1."""
        common = {"ids": list(guesses), "replace": replace, "times": when and [when] * len(guesses)}
        labels = [(labels or {}).get(id_) for id_ in guesses]
        rows = self.batch(common, list(guesses.values()), labels)
        return wire.send(self.stub, self.name, declaration, **rows)

    def batch(self, common, guesses, labels):
        scores = [0.9 if guess else 0.1 for guess in guesses]
        return {"predictions": common | {"scores": scores, "labels": wire.text(labels)}}

    def label(self, id_, label, time=None, retract=False):
        labels = {"retract": True} if retract else {"labels": wire.text([label])}
        labels |= {"ids": [id_], "times": wire.times([time])}
        return wire.send(self.stub, self.name, labels=labels)

    def right(self, part=None):
        return (part or self.monitor.report())["accuracy"]

    def by_version(self):
        slices = self.monitor.report(by="version").slices
        return {part.segments["version"]: self.right(part) for part in slices}


class Lists(Rows):
    """A ranking monitor of the items 0 and 1. A guess goes first, and a label is a click."""

    def batch(self, common, guesses, labels):
        items = [(guess, 1 - guess) for guess in guesses]
        grades = [i == label for pair, label in zip(items, labels, strict=True) for i in pair]
        columns = {"items": wire.text(np.ravel(items)), "relevance": map(float, grades)}
        return {"lists": common | columns | {"lengths": [2] * len(guesses)}}

    def label(self, id_, label, time=None, retract=False):
        judgements = {"retract": True} if retract else {"relevance": [1]}
        judgements |= {"ids": [id_], "items": wire.text([label]), "times": wire.times([time])}
        return wire.send(self.stub, self.name, judgements=judgements)

    def right(self, part=None):
        return {0: None, 0.5: 0, 1: 1}[(part or self.monitor.report())["mrr"]]


@pytest.fixture(params=[Rows, Lists])
def model(request, stub, client):
    return request.param(stub, client)


def test_two_versions_have_their_own_auc_and_the_total_counts_each_id_once(stub, client):
    for version, scores in {"1": [0.9, 0.1], "2": [0.2, 0.7]}.items():
        rows = {"ids": ["a", "b"], "scores": scores}
        ack = wire.send(stub, "m", {"version": version}, predictions=rows)
        assert (ack.accepted, ack.duplicates) == (2, 0)
    client.monitor("m").send_labels(["a", "b"], [1, 0])
    report = client.monitor("m").report(by="version")
    assert [part["roc_auc"] for part in report.slices] == [1, 0]
    total = client.monitor("m").report()
    assert (total.predictions, total["roc_auc"]) == (2, 1)


def test_one_label_serves_versions_that_come_before_and_after_it(model):
    model.predict({"a": 0}, version="challenger", shadow=True)
    assert model.monitor.report().predictions == 0
    model.label("a", 1)
    model.predict({"a": 1}, version="champion")
    model.predict({"a": 0}, version="next")
    assert model.by_version() == {"challenger": 0, "champion": 1, "next": 0}
    assert (model.monitor.report().predictions, model.right()) == (1, 1)


def test_a_shadow_needs_a_version(model):
    ack = model.predict({"a": 1}, shadow=True)
    assert (ack.rejected, ack.errors[0].reason) == (1, "a shadow prediction needs a version")


def test_a_resent_batch_of_shadows_gets_the_ack_that_was_lost(stub):
    rows = {"scores": [0.9] * 2, "segments": wire.segments(version=["2", ""])}
    batch = {"predictions": rows, "producer": "p", "sequence": 1}
    acks = [wire.send(stub, "m", {"shadow": True}, **batch) for _ in range(2)]
    assert [(ack.resent, ack.accepted, ack.rejected) for ack in acks] == [(0, 1, 1), (1, 1, 1)]


def test_a_replay_does_not_undo_a_correction(model):
    model.predict({"a": 1}, {"a": 0})
    assert model.label("a", 0, retract=True).labels_changed == 1
    assert model.predict({"a": 1}, {"a": 0}).duplicates == 1
    assert model.right() is None
    model.label("a", 1)
    model.predict({"a": 1}, {"a": 0})
    assert model.right() == 1


def test_the_label_with_the_latest_time_wins(stub, client):
    model = Rows(stub, client)
    model.predict({"a": 1})
    model.label("a", 0, TUESDAY)
    assert (model.label("a", 1, MONDAY).labels_changed, model.right()) == (0, 0)
    assert (model.label("a", 1, TUESDAY + 1).labels_changed, model.right()) == (1, 1)


def test_a_retraction_takes_back_a_label_that_has_yet_to_arrive(model):
    model.label("a", 1, TUESDAY, retract=True)
    model.predict({"a": 1})
    for time in (MONDAY, TUESDAY):
        model.label("a", 1, time)
        assert model.right() is None
    model.label("a", 1, TUESDAY + 1)
    assert model.right() == 1


def test_a_repeat_that_differs_is_a_conflict_unless_it_replaces(model):
    model.predict({"a": 1}, {"a": 1})
    ack = model.predict({"b": 1, "a": 0}, {"a": 0, "b": 1})
    assert (ack.accepted, ack.rejected, ack.conflicts, ack.duplicates) == (1, 1, 1, 0)
    assert (ack.errors[0].row, "`replace`" in ack.errors[0].reason) == (1, True)
    assert (model.right(), model.monitor.report().status.conflicts) == (1, 1)
    ack = model.predict({"a": 0, "b": 0}, replace=True)
    assert (ack.accepted, model.right(), model.monitor.report().predictions) == (2, 0, 2)


def test_a_new_version_has_its_own_slice_when_old_ones_fill_the_segments(model, client, clock):
    client.apply_monitor(model.name, max_segments=20)
    for number in range(20):
        model.predict({f"old-{number}": 1}, when=clock() - 400 * DAY, version=f"old-{number}")
    model.predict({"a": 1}, {"a": 1}, version="new")
    slices = model.by_version()
    assert (len(slices), slices["new"]) == (21, 1)


def test_ids_keep_their_versions_when_the_version_key_changes(model, client):
    for version, guess in {"1": 1, "2": 0, "3": 0}.items():
        model.predict({"a": guess}, version=version)
    client.apply_monitor(model.name, version_key="model")
    model.label("a", 1)
    client.apply_monitor(model.name, reset="version_key")
    assert model.by_version() == {"1": 1, "2": 0, "3": 0}
    assert (model.monitor.report().predictions, model.right()) == (1, 1)


def test_a_label_that_waited_for_the_classes_is_not_changed_by_its_repeat(stub, client):
    model = Rows(stub, client)
    model.label("a", 1)
    model.predict({"b": 1})
    assert [model.label("a", label).labels_changed for label in (1, 0)] == [0, 1]


def timed_events(kind, random):
    """Simulated events, each as its batch's content and options, and its own columns."""
    names = {"binary": ["0", "1"], "multi": ["cat", "ant", "bee"], "lists": ["u", "v", "w"]}[kind]
    for id_ in map(str, range(40)):
        for version in random.permutation(["1", "2", "3"])[: random.integers(4)]:
            row = {"ids": [id_], "times": [MONDAY]}
            if kind == "lists":
                row |= {"lengths": [3], "items": random.permutation(names).tolist()}
            elif kind == "multi":
                row |= {"predicted": [random.choice(names)]}
            else:
                row |= {"scores": [random.integers(10) / 10]}
            content = "lists" if kind == "lists" else "predictions"
            yield from [((content, str(version), False), row)] * random.integers(1, 3)
        for _ in range(random.integers(7)):
            retract = bool(random.random() < 0.25)
            row = {"ids": [id_], "times": [MONDAY + DAY * random.integers(2)]}
            if kind == "lists":
                row |= {"items": [random.choice(names)]}
                row |= {} if retract else {"relevance": [random.integers(1, 4)]}
            elif not retract:
                row |= {"labels": [random.choice(names)]}
            yield ("judgements" if kind == "lists" else "labels", "", retract), row


@pytest.mark.parametrize("kind", ["binary", "multi", "lists"])
def test_shuffling_and_rebatching_timed_events_changes_no_answer(kind, stub, client):
    random = np.random.default_rng(0)
    events = list(timed_events(kind, random))

    def answers(batch_count, labels_first):
        batches, name = {}, support.unique_name()
        for number in random.permutation(len(events)):
            options, row = events[number]
            batch = batches.setdefault((options, random.integers(batch_count)), {})
            for column, values in row.items():
                batch.setdefault(column, []).extend(values)
        order = sorted(batches, key=lambda key: labels_first and key[0][1] != "")
        for key in order:
            (content, version, retract), _ = key
            texts = batches[key].keys() & {"items", "labels", "predicted"}
            columns = batches[key] | {column: wire.text(batches[key][column]) for column in texts}
            declaration = {"version": version, "shadow": version > "1"}
            if kind == "multi" and version:  # Until then, labels wait by name.
                declaration["classes"] = ["cat", "ant", "bee"]
            columns |= {"retract": True} if retract else {}
            assert not wire.send(stub, name, declaration, **{content: columns}).rejected
        metrics = {"binary": ["tp", "fp", "roc_auc"], "multi": ["f1_macro"], "lists": ["ndcg"]}
        total, slices = (client.monitor(name).report(by=by) for by in (None, "version"))
        assert 0 < total.labelled <= total.predictions < 40
        parts = [total, *sorted(slices.slices, key=lambda part: part.segments["version"])]
        values = [part[metric] for part in parts for metric in metrics[kind]]
        status = total.status
        return [*values, total.labelled, status.waiting, status.unmatched_labels, status.duplicates]

    first, *others = (answers(count, early) for count in (1, 3, 8) for early in (False, True))
    assert others == [pytest.approx(first)] * len(others)


@pytest.mark.parametrize("order", [1, -1])
def test_a_challenger_without_amounts_or_weights_is_judged_on_the_served_ones(client, order):
    client.apply_monitor("m", threshold=0.5, costs={"fn_share": 1})
    champion = client.monitor("m", version="1")
    challenger = client.monitor("m", version="2", shadow=True)
    stakes = {"amounts": [100, 30], "weights": [2, 1]}
    for monitor, columns in [(champion, stakes), (challenger, {})][::order]:
        monitor.send([0.1, 0.2], labels=[1, 1], ids=["a", "b"], **columns)
    assert champion.report()["cost"] == challenger.report()["cost"] == 230


def test_a_comparison_with_an_unknown_version_names_those_there_are(client):
    champion = client.monitor("m", version="1")
    champion.send([0.1, 0.9], labels=[0, 1])
    with pytest.raises(fourfold.InvalidInput, match="no version 'v1'; it has '1'"):
        client.compare(champion, client.monitor("m", version="v1"))


@pytest.mark.parametrize("own_threshold", [None, 500])
def test_decisions_on_two_scales_are_compared_only_at_their_own_thresholds(client, own_threshold):
    client.apply_monitor("m", threshold=0.5)
    champion = client.monitor("m", version="1")
    challenger = client.monitor("m", version="2", shadow=True, threshold=own_threshold)
    scores = np.arange(1, 2000, 2) / 2000
    rows = {"labels": scores > 0.4, "ids": [str(number) for number in range(1000)]}
    champion.send(scores, **rows)
    challenger.send(1000 * scores, **rows)
    comparison = client.compare(champion, challenger)
    assert comparison["roc_auc"].difference.value == pytest.approx(0, abs=1e-3)
    accuracy = comparison["accuracy"].difference
    if own_threshold:
        assert (accuracy.value, accuracy.undefined) == (0, "")
    else:
        assert not accuracy.HasField("value")
        assert "a `threshold` of its own" in accuracy.undefined


def test_a_replacement_without_a_time_keeps_its_rows(client, clock):
    monitor, then = client.monitor("m"), int(clock()) - 3 * DAY
    monitor.send([0.1, 0.1, 0.1], [0, 0, 0], ids=list("abc"), times=[then] * 3)
    result = monitor.send([0.9] * 2, [1, 0], ids=list("ab"), times=[None, then + 9], replace=True)
    monitor.log(0.9, id="c", replace=True)
    client.flush()
    found = [monitor.lookup(id_).predictions[0] for id_ in "abc"]
    assert [(p.score, p.time.seconds - then) for p in found] == [(0.9, 0), (0.9, 9), (0.9, 0)]
    assert (monitor.report(since="1d").predictions, result.labels_changed) == (0, 1)


def test_a_replaced_row_leaves_neither_its_score_nor_its_slice_behind(client):
    monitor = client.monitor("m")
    monitor.send([90, 0.5], [1, 0], ids=list("ab"), segments={"country": ["XX", "DE"]})
    assert monitor.report(by="country")["brier"] is None  # And the sums are cached.
    monitor.send([0.9], ids=["a"], segments={"country": "DE"}, replace=True)
    report = monitor.report(by="country")
    assert [part.segments["country"] for part in report.slices] == ["DE"]
    assert report["brier"] == pytest.approx((0.1**2 + 0.5**2) / 2)
