"""Simulated rows for a monitor of each kind, with every setting that gives a gauge."""

import numpy as np

ROWS = 300


def declare_and_send(client):
    random = np.random.default_rng(0)
    segments = {"country": random.choice(["DE", "FR"], ROWS)}
    gauges = {"segments": ["country"], "max_series": 5_000}

    client.apply_monitor(
        "fraud",
        costs={"fp": 1, "fn": 5},
        composites=[{"name": "blend", "weights": {"f1": 0.3, "recall": 0.7}}],
        gates=[{"metric": "blend", "at_least": 0.5}],
        reference={"monitor": "test set"},
        gauges=gauges,
    )
    for name in ("test set", "fraud"):
        scores, ids = random.random(ROWS), [str(number) for number in range(ROWS)]
        groups = random.integers(0, 20, ROWS)
        client.monitor(name).send(scores, ids=ids, segments=segments, groups=groups)
        client.monitor(name).send_labels(ids, random.random(ROWS) < scores)

    classes = ["cat", "dog", "owl"]
    client.apply_monitor(
        "animals",
        classes=classes,
        cost_matrix={"default_mistake": 2},
        reference={"where": {"country": "DE"}},
        gauges=gauges,
    )
    client.monitor("animals").send(
        class_scores=dict(zip(classes, random.dirichlet([1, 1, 1], ROWS).T, strict=True)),
        labels=random.choice(classes, ROWS),
        segments=segments,
    )

    reference = {"where": {"country": "DE"}}
    client.apply_monitor(
        "tags", kind="multilabel", costs={"fp": 1, "fn": 5}, reference=reference, gauges=gauges
    )
    scores = random.random((ROWS, 2))
    client.monitor("tags").send(
        class_scores={"hate": scores[:, 0], "spam": scores[:, 1]},
        labels=random.random((ROWS, 2)) < scores,
        segments=segments,
    )

    client.apply_monitor(
        "eta", kind="regression", costs={"under": 2}, reference=reference, gauges=gauges
    )
    minutes = random.lognormal(3, 0.5, ROWS)
    client.monitor("eta").send(minutes + random.normal(size=ROWS), minutes, segments=segments)

    client.apply_monitor("search", ranking={"cutoffs": [1, 5]}, gauges=gauges)
    client.monitor("search").send_lists(
        relevance=random.integers(0, 2, (ROWS, 8)), segments=segments
    )
