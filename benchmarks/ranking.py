"""Ranked lists and grouped AUC."""

import numpy as np
import pytrec_eval
import torch
from sklearn.metrics import roc_auc_score
from torchmetrics import MetricCollection, retrieval

from benchmarks import data
from benchmarks.harness import (
    Row,
    duration,
    faster,
    median_time,
    memory,
    peak_megabytes,
    rate,
    serving,
    timed,
    verdict,
)

LISTS, LENGTH, CUTOFFS = 200_000, 20, (1, 3, 5, 10, 20)


def run():
    yield from _lists()
    yield from _groups()


def _lists():
    items, grades, scores = data.lists(LISTS, LENGTH)
    trec_rate, ndcg = _pytrec_eval(items, scores, grades)
    torch_rate = _torchmetrics(scores[:2_000], grades[:2_000])
    yield Row("Peer: torchmetrics retrieval, on 2,000 of the lists", "", rate(torch_rate))
    variants = {
        "200 k lists of 20 named items, and a report": ({}, 2),
        "The same, kept by list id for later clicks": ({"ids": data.uuids(LISTS)}, 2),
    }
    for measure, (columns, target) in variants.items():
        with serving() as (_, client):
            monitors = iter([client.monitor(f"feed-{number}") for number in range(3)])

            def once(monitors=monitors, columns=columns):
                feed = next(monitors)
                feed.send_lists(items, grades, scores=scores, **columns)
                assert abs(feed.report()["ndcg@10"] - ndcg) < 1e-6

            ours = LISTS / median_time(once, 3)
        yield faster(measure, ours, "pytrec_eval", max(trec_rate, torch_rate), target)


def _pytrec_eval(items, scores, grades):
    """Its dictionaries are built before the clock starts."""
    run, judged = {}, {}
    for number, names in enumerate(items.tolist()):
        run[str(number)] = dict(zip(names, scores[number].tolist(), strict=True))
        judged[str(number)] = dict(zip(names, grades[number].astype(int).tolist(), strict=True))
    depths = ",".join(map(str, CUTOFFS))
    measures = {f"{name}.{depths}" for name in ("ndcg_cut", "P", "recall", "success", "map_cut")}
    measures |= {"ndcg", "map", "recip_rank", "set_P", "set_recall"}
    results = {}
    seconds = timed(
        lambda: results.update(pytrec_eval.RelevanceEvaluator(judged, measures).evaluate(run))
    )
    return LISTS / seconds, np.mean([result["ndcg_cut_10"] for result in results.values()])


def _torchmetrics(scores, grades):
    binary = ("Precision", "Recall", "HitRate", "MAP")
    metrics = {
        f"{name}{depth}": getattr(retrieval, f"Retrieval{name}")(top_k=depth)
        for name in ("NormalizedDCG", *binary)
        for depth in (*CUTOFFS, None)
    }
    collection = MetricCollection({**metrics, "MRR": retrieval.RetrievalMRR()})
    tensors = torch.from_numpy(scores).ravel(), torch.from_numpy(grades > 0).ravel()
    indexes = torch.arange(len(scores)).repeat_interleave(LENGTH)
    return len(scores) / timed(lambda: (collection.update(*tensors, indexes), collection.compute()))


def exact_gauc(scores, labels, groups):
    """From ranks within each group; the simulated scores have no ties."""
    order = np.lexsort((scores, groups))
    labels, groups = labels[order], groups[order]
    sizes, positives = np.bincount(groups), np.bincount(groups, labels)
    ranks = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]
    wins = np.bincount(groups, ranks * labels) - positives * (positives - 1) / 2
    pairs = positives * (sizes - positives)
    return np.average(wins[pairs > 0] / pairs[pairs > 0], weights=sizes[pairs > 0])


def _groups():
    scores, labels = data.fraud(10_000_000, prevalence=0.2)
    groups = np.random.default_rng(0).integers(0, 1_000_000, len(scores))
    few = groups < 10_000
    columns = scores[few], labels[few], groups[few]
    rows = np.split(np.argsort(groups[few]), np.cumsum(np.bincount(groups[few]))[:-1])

    def loop():
        for group in rows:
            if 0 < columns[1][group].sum() < len(group):
                roc_auc_score(columns[1][group], columns[0][group])

    with serving() as (server, client):
        small, large = client.monitor("small"), client.monitor("large")
        ours = timed(lambda: (small.send(*columns[:2], groups=columns[2]), small.report()))
        assert abs(small.report()["gauc"] - exact_gauc(*columns)) < 1e-12
        measure = "gauc of 100 k rows in 10 k groups, sent and reported"
        yield faster(measure, ours, "a scikit-learn loop", timed(loop), 10, duration)
        seconds = timed(lambda: (large.send(scores, labels, groups=groups), large.report()))
        report, exact = large.report(), exact_gauc(scores, labels, groups)
        error, (low, high) = abs(report["gauc"] - exact), report.interval("gauc")
        yield Row(
            "gauc of 10 M rows in 1 M groups",
            f"error {error:.4f}, {duration(seconds)}",
            f"exact {exact:.4f}, interval {low:.4f} to {high:.4f}",
            "0.003, covered",
            verdict(error <= 0.003 and low <= exact <= high),
        )
        yield memory("Server memory for the same", peak_megabytes(server), 500)
