"""Spreading a bucket's segments over shards."""

import numpy as np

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
