"""Spreading a bucket's segments over shards."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fourfold_server.store import connect, counts


def test_a_shard_with_a_busy_and_a_quiet_segment_is_folded(
    store, server, client, clock, monkeypatch
):
    monkeypatch.setattr(counts, "_ENTRIES_PER_SHARD", 10)
    scores, now = np.random.default_rng(1).random(5_000), clock()
    client.apply_monitor("m", kind="binary", max_bins=16)
    shop = np.maximum(np.arange(5_000) % 1_000, 500)  # Half of the rows are of one shop.
    for rows in np.split(np.arange(5_000), 5):
        client.monitor("m").send(
            scores[rows], times=np.full(1_000, now), segments={"shop": shop[rows]}
        )
    clock.advance(3_600)
    server.run_upkeep()
    database = connect(store, read_only=True)
    with database.read() as transaction:
        (waiting,) = transaction.one("SELECT count(*) FROM journal")
        (last_shard,) = transaction.one("SELECT max(shard) FROM blocks")
    database.close()
    assert (waiting, last_shard) == (0, 32)


@pytest.mark.parametrize("max_bins", [64, 4_096])
def test_segments_add_up_over_shards_days_and_the_journal(
    server, client, clock, monkeypatch, max_bins
):
    monkeypatch.setattr(counts, "_ENTRIES_PER_SHARD", 100)
    random = np.random.default_rng(2)
    labels = random.random(12_000) < 0.3
    scores = 1 / (1 + np.exp(-random.normal(labels, 1)))
    shop = random.integers(0, np.repeat([20, 30, 40], 4_000))  # Each day brings new shops.
    client.apply_monitor("m", kind="binary", max_bins=max_bins)
    for rows in np.split(np.arange(12_000), 3):
        clock.advance(86_400)
        server.run_upkeep()
        times, segments = np.full(4_000, clock()), {"shop": shop[rows]}
        client.monitor("m").send(scores[rows], labels[rows], times=times, segments=segments)
    slices = client.monitor("m").report(by="shop").slices
    assert len(slices) == 40
    for part in slices:
        rows = shop == int(part.segments["shop"])
        assert (part.predictions, part["tp"]) == (
            rows.sum(),
            (labels & (scores >= 0.5))[rows].sum(),
        )
        truth = roc_auc_score(labels[rows], scores[rows])
        assert part["roc_auc"] == pytest.approx(truth, abs=0.02 if max_bins == 64 else 1e-12)
