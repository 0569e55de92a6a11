"""Paired comparison of versions, on simulated rows, against the tests as textbooks give them."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.answers.formulas import Formulas
from fourfold_server.answers.options import declared_options
from fourfold_server.answers.paired import PairedComparison
from fourfold_server.metrics import paired
from fourfold_server.query.shared_ids import SharedIds
from fourfold_server.store import connect
from fourfold_server.store import counts as stored
from fourfold_server.store_format import PAIR_BITS, PAIRS_SHARD
from fourfold_server.tally import pairs
from fourfold_server.tally.table import Table
from fourfold_server.tasks.ranking.statistics import JUDGED
from fourfold_server.tasks.registry import completed
from support import unique_name

HOUR, DAY = 3_600, 86_400
COSTS = {"fp": 1, "fn": 5}
approx = pytest.approx


def simulated(random, count, skills=(1.4, 1.5), prevalence=0.3):
    """Labels, and the scores of some models that make much the same mistakes."""
    truth, noise = random.random(count) < prevalence, random.normal(size=count)
    logits = [skill * truth + noise + random.normal(size=count) / 3 - 1 for skill in skills]
    return truth, 1 / (1 + np.exp(-np.array(logits)))


def delong(truth, scores):
    """The p-value, from every pair of a positive and a negative."""
    wins = np.sign(scores[:, truth, None] - scores[:, None, ~truth]) / 2 + 0.5
    covariance = np.cov(wins.mean(axis=2)) / truth.sum() + np.cov(wins.mean(axis=1)) / sum(~truth)
    contrast = np.array([-1, 1])
    z = contrast @ wins.mean(axis=(1, 2)) / np.sqrt(contrast @ covariance @ contrast)
    return 2 * stats.norm.sf(abs(z))


def mcnemar(right):
    return stats.chisquare([sum(right[0] & ~right[1]), sum(right[1] & ~right[0])]).pvalue


def send(monitor, scores, labels=None, versions="abc", segments=(), **columns):
    columns.setdefault("ids", np.arange(len(scores[0])))
    for version, own in zip(versions, scores, strict=False):
        monitor.send(own, labels, segments={"version": version, **dict(segments)}, **columns)


def compare(client, monitor, metrics=("roc_auc", "accuracy"), versions="ab", where=(), **rows):
    filters = [dict(where, **({"version": version} if version else {})) for version in versions]
    sides = [monitor.select(where=each, **rows) for each in filters]
    return client.compare(*sides, metrics)


def assert_exact(comparison, truth, scores):
    right, pairing = (scores >= 0.5) == truth, comparison.message.pairing
    auc, accuracy = comparison["roc_auc"], comparison["accuracy"]
    assert (auc.test, accuracy.test) == ("delong", "mcnemar")
    assert auc.p_value == approx(delong(truth, scores), rel=1e-8)
    assert accuracy.p_value == approx(mcnemar(right), rel=1e-8)
    before, after = (roc_auc_score(truth, own) for own in scores)
    found = auc.baseline.value, auc.candidate.value, auc.difference.value
    assert found == approx((before, after, after - before))
    assert pairing.labelled == len(truth)
    assert pairing.only_baseline_right == sum(right[0] & ~right[1])
    assert pairing.only_candidate_right == sum(right[1] & ~right[0])


def declared(client, **settings):
    client.apply_monitor(name := unique_name(), **settings)
    return client.monitor(name)


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.mark.parametrize("digits", [1, 15], ids=["ties", "no ties"])
def test_p_values_equal_delongs_and_mcnemars_on_unbinned_scores(shared_client, random, digits):
    truth, scores = simulated(random, 1_500)
    scores = scores.round(digits)
    monitor = declared(shared_client, kind="binary", max_bins=16)
    send(monitor, scores, truth)
    send(monitor, [1 - scores[0]], truth, ids=np.arange(1_500) + 1_500)  # Of one version only.
    names = ["roc_auc", "gini", "accuracy", "error_rate", "recall", "specificity", "flag_rate"]
    found = compare(shared_client, monitor, [*names, "false_positive_rate", "tp"])
    assert_exact(found, truth, scores)
    flagged = scores >= 0.5
    for name, counted in {
        "error_rate": flagged != truth,
        "recall": flagged[:, truth],
        "specificity": ~flagged[:, ~truth],
        "false_positive_rate": flagged[:, ~truth],
        "flag_rate": flagged,
    }.items():
        assert found[name].p_value == approx(mcnemar(counted))
        assert found[name].difference.value == approx(counted[1].mean() - counted[0].mean())
    assert found["gini"].difference.ci_low == approx(2 * found["roc_auc"].difference.ci_low)
    assert "count" in found["tp"].untested
    assert found.message.pairing.shared == found.message.pairing.used == 1_500
    assert "on the 1,500 ids" in found.message.assumption


def test_tangos_interval_is_the_published_one():
    """The 21 children of Bentur et al. (2009), as in Fagerland, Lydersen and Laake (2014)."""
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [1, 1, 7, 12], axis=1) == 1
    assert paired.mcnemar(second, first, np.ones(21)).interval == approx((-0.517, -0.026), abs=5e-4)


@pytest.mark.parametrize("freedom", [1, 2, 19, 99])
def test_students_tails_equal_scipys(freedom):
    for t in (0, 0.3, 2, 9, 40):
        assert paired.student_tails(t, freedom) == approx(2 * stats.t.sf(t, freedom), 1e-9, 0)


def test_every_metric_that_can_be_paired_is_and_has_the_reports_value(shared_client, random):
    truth, scores = simulated(random, 2_000)
    composites = [{"name": "ship", "weights": {"roc_auc": 2, "expected_cost": -1}}]
    costs = {"fp": 1, "fn_share": 0.5}
    monitor = declared(shared_client, kind="binary", costs=costs, composites=composites)
    weights, amounts = random.choice([0, 0.5, 3], 2_000), random.exponential(10, 2_000)
    send(monitor, scores, truth, weights=weights, amounts=amounts, groups=np.arange(2_000) % 50)
    found = compare(shared_client, monitor, None, half_life="1d")
    reports = [monitor.report(where={"version": v}, half_life="1d").message for v in "ab"]
    assert [name for name in found if found[name].test == "independent"] == ["gauc"]
    assert {"ship", "average_precision", "expected_cost", "ks", "f1"} < set(found)
    for name in found:
        entry, (before, after) = found[name], (r.metrics[name].value for r in reports)
        assert (entry.baseline.value, entry.candidate.value) == approx((before, after))
        assert entry.difference.value == approx(after - before, abs=1e-9)
        assert (entry.p_value < 0.05) == (entry.difference.ci_low * entry.difference.ci_high > 0)
    sides = [monitor.select(where={"version": version}) for version in "ab"]
    resampled = shared_client.compare(*sides, ["ks"], bootstrap={"resamples": 40})["ks"]
    assert resampled.baseline.HasField("ci_low") and not found["ks"].baseline.HasField("ci_low")
    # With weights, McNemar's statistic is the sum of the differences over the root of its squares.
    gains = np.diff(weights * ((scores >= 0.5) == truth), axis=0)
    z = gains.sum() / np.linalg.norm(gains)
    assert found["accuracy"].p_value == approx(2 * stats.norm.sf(abs(z)))


def test_classes_are_paired_each_against_the_rest(shared_client, random):
    truth = random.integers(3, size=600)
    logits = np.eye(3)[truth] + random.normal(size=(600, 3)) + random.normal(size=(2, 600, 3)) / 3
    scores = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    monitor = declared(shared_client, classes=["0", "1", "2"], cost_matrix={"default_mistake": 2})
    for version, own in zip("abc", [*scores, None], strict=True):
        rows = {"predicted": truth} if own is None else {"class_scores": dict(enumerate(own.T))}
        monitor.send(labels=truth, ids=np.arange(600), segments={"version": version}, **rows)
    names = ["roc_auc[2]", "accuracy", "accuracy[1]", "roc_auc_macro", "cheapest_cost"]
    found, decided = compare(shared_client, monitor, names), scores.argmax(axis=2)
    assert found["roc_auc[2]"].p_value == approx(delong(truth == 2, scores[..., 2]))
    assert found["accuracy"].p_value == approx(mcnemar(decided == truth))
    assert found["accuracy[1]"].p_value == approx(mcnemar((decided == 1) == (truth == 1)))
    before, after = (roc_auc_score(truth, own, multi_class="ovr") for own in scores)
    assert found["roc_auc_macro"].difference.value == approx(after - before)
    assert found["cheapest_cost"].candidate.value == 2 * sum(decided[1] != truth)
    assert found["cheapest_cost"].test == found["roc_auc_macro"].test == "jackknife"
    unscored = compare(shared_client, monitor, names, versions="ac")
    assert unscored.message.pairing.only_candidate_right == sum(decided[0] != truth)
    assert "in the candidate" in unscored["roc_auc[2]"].difference.undefined


def test_lists_are_paired_whenever_their_judgements_come(shared_client, random):
    count = 1_500
    grades = random.integers(1, 3, (count, 6)) * (random.random((count, 6)) < 0.2)
    scores = grades + random.normal(size=(count, 6)) + random.normal(size=(2, count, 6)) / 3
    monitor, ids = declared(shared_client, ranking={"cutoffs": [3]}), np.arange(count)
    lists, items = np.nonzero(grades)
    for half, version in enumerate("ab"):
        monitor.send_lists(np.argsort(-scores[half]), ids=ids, segments={"version": version})
        monitor.send_judgements(lists[half::2], items[half::2], grades[lists, items][half::2])
    found = compare(shared_client, monitor, ["ndcg@3", "hit_rate@3"])
    ndcg, pairing = found["ndcg@3"], found.message.pairing
    assert ndcg.candidate.value == approx(ndcg_score(grades, scores[1], k=3))
    report = monitor.report(where={"version": "b"}).message.metrics["ndcg@3"]
    assert ndcg.candidate.ci_low == approx(report.ci_low)
    hits = np.array([np.take_along_axis(grades, np.argsort(-s)[:, :3], 1).any(1) for s in scores])
    expected = stats.ttest_rel(hits[1] * 1.0, hits[0] * 1.0).confidence_interval()
    change = found["hit_rate@3"].difference
    assert change.value == approx(np.mean(expected))
    assert change.ci_high - change.ci_low == approx(expected.high - expected.low, rel=0.4)
    assert (pairing.used, pairing.HasField("only_baseline_right")) == (count, False)


def test_every_order_of_arrival_gives_one_answer(shared_client, random):
    truth, scores = simulated(random, 24 * 20, skills=(1.4, 1.5, 2))
    monitor, orders = declared(shared_client, kind="binary"), np.array([*permutations(range(4))])
    for step in np.tile(orders, (20, 1)).T:
        for event, version in enumerate("abc"):
            ids = np.flatnonzero(step == event)
            send(monitor, [scores[event, ids]], versions=version, ids=ids)
        monitor.send_labels(ids := np.flatnonzero(step == 3), truth[ids])
    assert_exact(compare(shared_client, monitor), truth, scores[:2])
    assert_exact(compare(shared_client, monitor, versions="cb"), truth, scores[:0:-1])
    assert_exact(compare(shared_client, monitor, versions=["", "c"]), truth, scores[::2])


def test_corrections_roll_ups_and_expiry_leave_the_pairs_exact(store, clock, random):
    truth, scores = simulated(random, 900)
    ids, times = np.arange(900), clock() - random.random(900) ** 4 * 9 * DAY
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        monitor = declared(client, kind="binary", id_retention="30d")
        send(monitor, [scores[0, :600], 1 - scores[1, :600]], ~truth[:600], times=times[:600])
        clock.advance(4 * HOUR)
        server.run_upkeep()
        monitor.send_labels(ids[:600], truth[:600])
        mended = pb.Predictions(ids=map(str, ids[:600]), scores=scores[1, :600], replace=True)
        declaration = pb.Declaration(version="b")
        batch = pb.Batch(monitor=monitor.name, declaration=declaration, predictions=mended)
        client.call("Send", pb.SendRequest(batch=batch))
        monitor.retract_labels(ids[:100])
        assert_exact(compare(client, monitor), truth[100:600], scores[:, 100:600])
        clock.advance(40 * DAY)
        server.run_upkeep()
        send(monitor, scores[:, 600:], truth[600:])  # These use the first ids again.
        clock.advance(40 * DAY)
        server.run_upkeep()
        found = compare(client, monitor)
        assert_exact(found, truth[100:], scores[:, 100:])
        assert found.message.pairing.used == 900
    database = connect(store, read_only=True)
    with database.read() as transaction:
        (monitor_id,) = transaction.one("SELECT id FROM monitors")
        for block in stored.list_blocks(transaction, monitor_id):
            parts = stored.read_block(transaction, monitor_id, block).parts
            assert ("pairs" in parts) == (block.shard == PAIRS_SHARD)
    database.close()


def test_ranges_filters_and_silence_choose_the_pairs(server, client, clock, random):
    truth, scores = simulated(random, 1_200)
    shop, old = random.integers(2, size=1_200), random.random(1_200) < 0.7
    monitor = declared(
        client, classes=["0", "1"], silence={"label": "0", "after": "2d"}, unobserved="none"
    )
    send(monitor, scores, times=clock() - 5 * DAY * old, segments={"shop": shop})
    monitor.send_labels(np.flatnonzero(truth), truth[truth])
    for _ in ("from the journal", "from blocks"):
        found = compare(client, monitor, where={"shop": 1}, until=clock() - 3 * DAY)
        assert_exact(found, truth[old & (shop == 1)], scores[:, old & (shop == 1)])
        assert_exact(compare(client, monitor), truth[old], scores[:, old])
        early = compare(client, monitor, early=True)
        assert_exact(early, truth[old | truth], scores[:, old | truth])
        clock.advance(HOUR)
        server.run_upkeep()


def test_rows_from_before_their_threshold_are_decided_by_it(shared_client, random):
    truth, scores = simulated(random, 500)
    monitor = declared(shared_client, kind="binary")
    send(monitor, 100 * scores, truth)
    assert not compare(shared_client, monitor).message.pairing.HasField("only_baseline_right")
    shared_client.apply_monitor(monitor.name, kind="binary", threshold=50)
    assert_exact(compare(shared_client, monitor), truth, scores)


def test_served_rows_of_two_scales_have_no_paired_auc(shared_client, random):
    truth, scores = simulated(random, 2_000)
    monitor = declared(shared_client, kind="binary")
    for version, first, factor in (("a", 0, 1), ("b", 1_000, 1_000)):
        ids = first + np.arange(1_000)
        send(monitor, [factor * scores[0, ids]], truth[ids], versions=version, ids=ids)
    send(monitor, scores[1:], versions="c")
    found = compare(shared_client, monitor, versions=["", "c"])
    assert found.message.pairing.used == 2_000
    assert "in the baseline" in found["roc_auc"].difference.undefined


def test_sides_that_share_few_ids_or_a_version_stay_independent(shared_client, random):
    truth, scores = simulated(random, 500)
    monitor = declared(shared_client, kind="binary")
    for version, first in zip("abc", (0, 460, 2_000), strict=True):
        send(monitor, scores, versions=version, ids=first + np.arange(500))
        monitor.send_labels(first + np.arange(500), truth)
    for versions in ("ab", "ac", "aa", ["", ""]):
        found = compare(shared_client, monitor, versions=versions)
        assert not found.message.HasField("pairing")
        assert found["roc_auc"].test == "independent"
        assert ("share only 40 ids" in found.message.assumption) == (versions == "ab")


def test_a_single_id_or_a_copy_of_a_model_shows_no_difference(shared_client, random):
    truth, scores = simulated(random, 300)
    for count in (1, 300):
        monitor = declared(shared_client, kind="binary")
        send(monitor, scores[[0, 0], :count], truth[:count])
        found = compare(shared_client, monitor, None).message
        assert found.pairing.used == count
        assert {entry.difference.value for entry in found.differences} == {0}
        assert {entry.p_value for entry in found.differences if entry.HasField("p_value")} == {1}


def test_a_sample_keeps_rare_positives_and_its_rate_under_a_filter(
    server, client, clock, random, monkeypatch
):
    monkeypatch.setattr(pairs, "MAX_ENTRIES", 10_000)
    truth, scores = simulated(random, 30_000, prevalence=0.01)
    shop = np.minimum(np.arange(30_000) % 50, 1)
    monitor = declared(client, kind="binary")
    send(monitor, scores, segments={"shop": shop}, times=np.full(30_000, clock()))
    for step in ("before the labels", "after them"):
        if step == "after them":
            monitor.send_labels(np.arange(30_000), truth)
        clock.advance(HOUR)
        server.run_upkeep()
    found = compare(client, monitor, ["recall", "prevalence"], where={"shop": 1})
    assert found["recall"].p_value == approx(mcnemar(scores[:, truth & (shop == 1)] >= 0.5))
    assert found["prevalence"].baseline.value == approx(truth[shop == 1].mean(), rel=0.15)
    assert found.message.pairing.shared == approx(shop.sum(), rel=0.15)
    assert found.message.pairing.used <= 5_000
    narrow = compare(client, monitor, where={"shop": 0}).message
    assert "the stored sample" in narrow.assumption
    assert not narrow.HasField("pairing")


# Below the server, where the ids' hashes can be seeded and a run takes a millisecond.


def shared_ids(random, values, **of_each_id):
    """The sample of ids for which each of two versions has a vector of values."""
    _, count, width = values.shape
    of_each_id["id"] = random.integers(1 << PAIR_BITS, size=count)
    columns = {name: np.tile(column, 2) for name, column in of_each_id.items()}
    entries = Table(2 * count, **columns, values=values.reshape(-1, width))
    entries = entries.replace(combination=np.repeat([0, 1], count))
    if "actual" in entries:
        entries = entries.replace(decided=(values.ravel() >= 0.5) * 1)
    return SharedIds.of(pairs.PairSample().plus(entries))


def sampled(random, truth, scores):
    return shared_ids(random, scores[..., None], actual=truth * 1, stratum=truth * 1)


def as_the_server_tests(ids, names, **settings):
    formulas = Formulas(completed(pb.Monitor(name="m", **settings)))
    options, metrics = declared_options(formulas.task), formulas.metrics_for(names)
    comparison = PairedComparison(formulas.monitor, (options, options), ids, metrics)
    return comparison.tests({name: formulas.find(name) for name in names})


def columns_of(ids):
    scores = np.array([side["values"][:, 0] for side in (ids.baseline, ids.candidate)])
    return ids.baseline["actual"] == 1, scores, ids.baseline["weight"]


def replicates_of(ids):
    """The differences in cost and average precision without each group, by their definitions."""
    truth, scores, weights = columns_of(ids)
    group = ids.baseline["id"] % 100
    weights = weights * (group != np.r_[-1, np.unique(group)][:, None])  # At first, without none.
    sides = []
    for own in scores:
        spent = np.where(truth, COSTS["fn"] * (own < 0.5), COSTS["fp"] * (own >= 0.5))
        order = np.argsort(-own)
        flagged, found = (
            weights[:, order].cumsum(1)[:, truth[order]],
            weights[:, order[truth[order]]],
        )
        precision = (found * found.cumsum(1) / np.maximum(flagged, 1)).sum(1) / found.sum(1)
        sides.append([(weights * spent).sum(1) / weights.sum(1), precision])
    return dict(zip(["expected_cost", "average_precision"], np.diff(sides, axis=0)[0], strict=True))


def test_the_jackknife_leaves_out_each_group_of_a_weighed_sample(random, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_ENTRIES", 1_500)
    ids = sampled(random, *simulated(random, 3_000, prevalence=0.05))
    expected = replicates_of(ids)
    tests = as_the_server_tests(ids, expected, costs=COSTS)
    for name, (whole, *replicates) in expected.items():
        count = len(replicates)
        pseudovalues = whole + (count - 1) * (np.mean(replicates) - np.array(replicates))
        assert tests[name].p_value == approx(stats.ttest_1samp(pseudovalues, 0).pvalue)
    truth, scores, weights = columns_of(ids)
    before, after = (average_precision_score(truth, s, sample_weight=weights) for s in scores)
    assert tests["average_precision"].difference == approx(after - before)


@pytest.mark.parametrize(
    ("count", "prevalence"), [(600, 0.3), (2_400, 0.08)], ids=["all", "sampled"]
)
def test_equal_models_differ_one_time_in_twenty(random, count, prevalence, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_ENTRIES", 1_600)
    p_values = []
    for _ in range(1_000):
        ids = sampled(random, *simulated(random, count, (1.5, 1.5), prevalence))
        assert ids.is_sampled == (count > 800)
        truth, scores, weights = columns_of(ids)
        tests = [
            paired.delong(truth, scores, np.array([weights, weights])),
            paired.mcnemar(*((scores >= 0.5) == truth), weights),
            *(paired.jackknife(0, each[0], each[1:]) for each in replicates_of(ids).values()),
        ]
        p_values.append([test.p_value for test in tests])
    assert (np.array(p_values) < 0.05).mean(axis=0).tolist() == approx([0.05] * 4, abs=0.02)


@pytest.mark.parametrize("count", [800, 2_400], ids=["all", "sampled"])
def test_equal_rankers_differ_one_time_in_twenty(random, count, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_ENTRIES", 1_600)
    p_values = []
    for _ in range(1_000):
        clicked = random.random(count) < 0.2
        ranks = random.geometric(0.4, count) + random.integers(2, size=(2, count))
        ndcg = clicked / np.log2(ranks + 1)  # The first of a list's statistics.
        ids = shared_ids(random, ndcg[..., None], stratum=clicked * 1)
        _, (before, after), weights = columns_of(ids)
        _, group = np.unique(ids.baseline["id"] % 100, return_inverse=True)
        gained, weight = (np.bincount(group, weights * each) for each in (after - before, 1))
        replicates = (gained.sum() - gained) / (weight.sum() - weight)
        p_values.append(paired.jackknife(0, gained.sum() / weight.sum(), replicates).p_value)
    assert np.mean(np.array(p_values) < 0.05) == approx(0.05, abs=0.02)
    ids = ids._replace(
        baseline=ids.baseline.replace(actual=JUDGED), candidate=ids.candidate.replace(actual=JUDGED)
    )
    (tested,) = as_the_server_tests(ids, ["ndcg@100"], ranking={"cutoffs": [100]}).values()
    assert (tested.p_value, ids.is_sampled) == (approx(p_values[-1]), count > 800)
